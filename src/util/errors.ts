import { type Phrase, phrase, type Wording } from "./phrase.js";

/** What kind of thing went wrong. Unlike a message, a code stays the same from release to release. */
export type ErrorCode =
  | "BAD_OPTION"
  | "BAD_TASK"
  | "BAD_DATA"
  | "BAD_MODEL"
  | "REWARD_FAILED"
  | "REWARD_TIMEOUT"
  | "OUT_EXISTS"
  | "CANNOT_RESUME"
  | "OUT_OF_MEMORY"
  | "DISK_FULL"
  | "HUB_UNREACHABLE"
  | "DISPOSED"
  | "OTHER";

/** A mistake in the input or the environment. Its message is complete, so it is shown with no stack trace. */
export class UserError extends Error {
  override name = "UserError";
  code: ErrorCode;
  /** The options that the message names, such as "maxSteps". */
  readonly options: string[];

  /** With no code of its own, an error has its cause's. */
  constructor(message: Wording = "", details?: { cause?: unknown; code?: ErrorCode }) {
    super(String(message), details);
    this.code = details?.code ?? (details?.cause instanceof UserError ? details.cause.code : "OTHER");
    this.options = [...new Set(phrase`${message}`.options.map(({ key }) => key))];
    wordings.set(this, { own: message });
  }
}

/** The phrases behind errors' messages. They stand beside the errors, since an error may be of the user's own class. */
const wordings = new WeakMap<Error, { own: Wording; advice?: Wording }>();

/** An error's message with its options still as data, for the command to print or for another message to quote. */
export function phraseOf(error: unknown): Phrase {
  const { own = messageOf(error), advice } = (error instanceof Error && wordings.get(error)) || {};
  return advice ? phrase`${own}\n${advice}` : phrase`${own}`;
}

/**
 * Adds a last line to an error's message, in place of any earlier advice. The error keeps its identity, class and
 * fields, by which callers tell errors apart. Returns false for a value that cannot take the line.
 */
export function addAdvice(error: unknown, advice: Wording): boolean {
  if (!(error instanceof Error) || Object.isFrozen(error)) return false;
  wordings.set(error, { own: wordings.get(error)?.own ?? error.message, advice });
  const [before, message] = [error.message, String(phraseOf(error))];
  const stack = error.stack?.replace(`${before}\n`, () => `${message}\n`);
  for (const [key, value] of Object.entries({ message, stack }))
    Reflect.defineProperty(error, key, { value, writable: true, configurable: true });
  return true;
}

/** Runs one stage of a command, such as reading the rows, and gives `code` to its errors that have none yet. */
export async function withCode<T>(code: ErrorCode, work: () => T | Promise<T>): Promise<T> {
  try {
    return await work();
  } catch (error) {
    if (error instanceof UserError && error.code === "OTHER") error.code = code;
    throw error;
  }
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** Runs `work`, and reports any failure as the user's, at `place`. */
export function blame<T>(place: Wording, work: () => T): T {
  try {
    return work();
  } catch (error) {
    throw new UserError(phrase`${place}: ${phraseOf(error)}`, { cause: error });
  }
}

export async function blameAsync<T>(place: Wording, work: () => T | Promise<T>): Promise<T> {
  try {
    return await work();
  } catch (error) {
    throw new UserError(phrase`${place}: ${phraseOf(error)}`, { cause: error });
  }
}

/** A value that the code's own invariants guarantee. */
export function must<T>(value: T | undefined | null): T {
  if (value === undefined || value === null) throw new Error("Internal error: a required value is missing.");
  return value;
}
