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

  /** With no code of its own, an error has its cause's. */
  constructor(message?: string, options?: { cause?: unknown; code?: ErrorCode }) {
    super(message, options);
    this.code = options?.code ?? (options?.cause instanceof UserError ? options.cause.code : "OTHER");
  }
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
export function blame<T>(place: string, work: () => T): T {
  try {
    return work();
  } catch (error) {
    throw new UserError(`${place}: ${messageOf(error)}`, { cause: error });
  }
}

export async function blameAsync<T>(place: string, work: () => T | Promise<T>): Promise<T> {
  try {
    return await work();
  } catch (error) {
    throw new UserError(`${place}: ${messageOf(error)}`, { cause: error });
  }
}

/** A value that the code's own invariants guarantee. */
export function must<T>(value: T | undefined | null): T {
  if (value === undefined || value === null) throw new Error("Internal error: a required value is missing.");
  return value;
}
