/** What a run that ends early tells its caller. */
import { newestCheckpoint } from "../run/checkpoints.js";
import type { RunFolder } from "../run/run-folder.js";
import { UserError } from "../util/errors.js";

/** An error object may be thrown more than once, and must not gather the advice of each time. */
const originals = new WeakMap<Error, string>();

/**
 * Adds a line to the error's own message, since callers tell errors apart by their identity, class and fields.
 * Returns false for what has no message to add to.
 */
export function addAdvice(error: unknown, advice: string): boolean {
  if (!(error instanceof Error)) return false;
  const { message, stack } = error;
  if (!originals.has(error)) originals.set(error, message);
  const advised = `${originals.get(error)}\n${advice}`;
  const set = (key: string, value: unknown): boolean =>
    Reflect.defineProperty(error, key, { value, writable: true, configurable: true });
  set(
    "stack",
    stack?.replace(`${message}\n`, () => `${advised}\n`),
  );
  return set("message", advised);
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
  return new UserError(`The disk that holds ${run.path} is full. ${advice}`, { cause });
}
