/** What a run that ends early tells its caller. */
import { newestCheckpoint } from "../run/checkpoints.js";
import type { RunFolder } from "../run/run-folder.js";
import { UserError } from "../util/errors.js";

/** An error object may be thrown more than once, and must not gather the advice of each time. */
const originals = new WeakMap<Error, string>();

export const messageBeforeAdvice = (error: Error): string => originals.get(error) ?? error.message;

/** Changes the error in place, since callers tell errors apart by their identity, class and fields. False if it is frozen. */
export function setMessage(error: Error, text: string): boolean {
  const { message, stack } = error;
  if (text === message) return true;
  const set = (key: string, value: unknown): boolean =>
    Reflect.defineProperty(error, key, { value, writable: true, configurable: true });
  set(
    "stack",
    stack?.replace(`${message}\n`, () => `${text}\n`),
  );
  return set("message", text);
}

/** Adds a line to the error's own message. Returns false for what has no message to add to. */
export function addAdvice(error: unknown, advice: string): boolean {
  if (!(error instanceof Error)) return false;
  originals.set(error, messageBeforeAdvice(error));
  return setMessage(error, `${originals.get(error)}\n${advice}`);
}

export function whatIsKept(run: RunFolder): string {
  const whole = run.config() && newestCheckpoint(run.path);
  return whole ? `${whole.folder} is whole` : "There is no checkpoint yet";
}

export function isDiskFull(error: unknown): boolean {
  if (!(error instanceof Error)) return false;
  return ["ENOSPC", "EDQUOT"].includes((error as NodeJS.ErrnoException).code ?? "") || isDiskFull(error.cause);
}

export function diskFull(run: RunFolder, cause: unknown): UserError {
  const advice = `${whatIsKept(run)}; free some space and pass --resume.`;
  return new UserError(`The disk that holds ${run.path} is full. ${advice}`, { cause, code: "DISK_FULL" });
}
