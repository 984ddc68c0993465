/** The library's boundary, where errors, notes and warnings come to name options and not flags. */
import { withOptionNames } from "../config/option-names.js";
import { messageBeforeAdvice, setMessage } from "../train/failure.js";
import { UserError } from "../util/errors.js";
import type { Hooks, ProgressEvent } from "../util/events.js";

/** The paths and other texts in a call's options. Rows lie deeper, and messages quote what they show of them. */
function textsIn(value: unknown, depth = 2): string[] {
  if (typeof value === "string") return [value];
  if (typeof value !== "object" || value === null || depth === 0) return [];
  return Object.values(value).flatMap((inner) => textsIn(inner, depth - 1));
}

/** What the user's code, a library or the system said, which our message repeats. */
function foreignTextOf(error: unknown): string {
  if (!(error instanceof Error)) return typeof error === "string" ? error : "";
  if (!(error instanceof UserError)) return messageBeforeAdvice(error);
  return error.code === "REWARD_FAILED" && error.cause instanceof Error
    ? error.cause.message
    : foreignTextOf(error.cause);
}

/** Wraps a function whose last argument, at `hooksAt`, is its hooks. A rejection keeps its identity, class and fields. */
export function forPrograms<F extends (...values: never[]) => Promise<unknown>>(run: F, hooksAt = 1): F {
  const wrapped = async (...values: unknown[]): Promise<unknown> => {
    const [inputs, hooks] = [Array.from({ length: hooksAt }, (_, i) => values[i]), (values[hooksAt] ?? {}) as Hooks];
    const reword = (message: string, ...others: string[]): string =>
      message.includes("--")
        ? withOptionNames(message, [process.cwd(), ...inputs.flatMap((input) => textsIn(input)), ...others])
        : message;
    const reworded: Hooks = {
      onProgress: (event: ProgressEvent) =>
        hooks.onProgress?.("message" in event ? { ...event, message: reword(event.message) } : event),
      onMetrics: hooks.onMetrics?.bind(hooks),
      signal: hooks.signal,
    };
    try {
      return await run(...([...inputs, reworded] as never[]));
    } catch (error) {
      if (error instanceof Error && error !== hooks.signal?.reason) {
        setMessage(error, reword(error.message, foreignTextOf(error)));
      }
      throw error;
    }
  };
  return Object.defineProperty(wrapped, "name", { value: run.name }) as unknown as F;
}
