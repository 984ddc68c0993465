/** A mistake in the input or the environment. Its message is complete, so it is shown with no stack trace. */
export class UserError extends Error {
  override name = "UserError";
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
