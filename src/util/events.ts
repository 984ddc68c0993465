import { guardingProcess } from "./crashes.js";
import { yieldToEventLoop } from "./event-loop.js";
import { Phrase, type Wording } from "./phrase.js";

/**
 * What a long operation tells its caller. The command prints these on standard error. A message that names
 * options has them as data in `phrase`.
 */
export type ProgressEvent =
  | { type: "note" | "warning"; message: string; phrase?: Phrase }
  | { type: "progress"; label: string; done: number; total: number; detail?: string };

function eventOf(type: "note" | "warning", wording: Wording): ProgressEvent {
  const hasOptions = wording instanceof Phrase && wording.options.length > 0;
  return { type, message: String(wording), ...(hasOptions && { phrase: wording }) };
}

export const note = (wording: Wording): ProgressEvent => eventOf("note", wording);
export const warning = (wording: Wording): ProgressEvent => eventOf("warning", wording);

export type Notify = (event: ProgressEvent) => void;

export interface Hooks {
  onProgress?: Notify;
  /** Gets each line of metrics.jsonl ("train") and of eval.jsonl ("eval") once it is written. The run waits for it. */
  onMetrics?(line: Record<string, number>, log: "train" | "eval"): void | Promise<void>;
  /** Stops the work, which then rejects with the signal's reason. A run first saves its last whole step. */
  signal?: AbortSignal;
}

/** The hooks as a command gets them. */
export type WatchedHooks = Hooks & { onProgress: Notify };

export const silent: Notify = () => {};

const hookFailures = new WeakSet<object>();

/** Whether an abort's reason is a failure of the user's code, and not the caller's wish. */
export const isHookFailure = (reason: unknown): boolean => reason instanceof Object && hookFailures.has(reason);

/**
 * Runs a command's work. A failure that nothing waits for aborts it: an async `onProgress` that rejects, an uncaught error,
 * or a call of `process.exit`.
 */
export async function withHooks<T>(hooks: Hooks, work: (hooks: WatchedHooks) => Promise<T>): Promise<T> {
  const failure = new AbortController();
  const fail = (error: unknown): void => {
    if (error instanceof Object) hookFailures.add(error);
    failure.abort(error);
  };
  return guardingProcess(fail, async () => {
    const result = await work({
      onProgress: (event) => void Promise.resolve(hooks.onProgress?.(event)).catch(fail),
      onMetrics: hooks.onMetrics?.bind(hooks),
      signal: AbortSignal.any([failure.signal, ...(hooks.signal ? [hooks.signal] : [])]),
    });
    await yieldToEventLoop(failure.signal);
    return result;
  });
}
