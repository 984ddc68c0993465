import { nextTurn } from "./turns.js";

/** What a long operation tells its caller. The command prints these on standard error. */
export type ProgressEvent =
  | { type: "note" | "warning"; message: string }
  | { type: "progress"; label: string; done: number; total: number; detail?: string };

export type Notify = (event: ProgressEvent) => void;

export interface Hooks {
  onProgress?: Notify;
  /** Gets each line of metrics.jsonl ("train") and of eval.jsonl ("eval") once it is written. The run waits for it. */
  onMetrics?(line: Record<string, number>, log: "train" | "eval"): void | Promise<void>;
  /** Stops the work, which then rejects with the signal's reason. A run first saves its last whole step. */
  signal?: AbortSignal;
}

export const silent: Notify = () => {};

const hookFailures = new WeakSet<object>();

/** Whether an abort's reason is the failure of an `onProgress`, and not the caller's wish. */
export const isHookFailure = (reason: unknown): boolean => reason instanceof Object && hookFailures.has(reason);

/** Nothing waits for an async `onProgress`, so when one rejects, this aborts the work with that error. */
export async function withHooks<T>(hooks: Hooks, work: (hooks: Hooks) => Promise<T>): Promise<T> {
  const failure = new AbortController();
  const fail = (error: unknown): void => {
    if (error instanceof Object) hookFailures.add(error);
    failure.abort(error);
  };
  const result = await work({
    onProgress: (event) => void Promise.resolve(hooks.onProgress?.(event)).catch(fail),
    onMetrics: hooks.onMetrics?.bind(hooks),
    signal: AbortSignal.any([failure.signal, ...(hooks.signal ? [hooks.signal] : [])]),
  });
  await nextTurn(failure.signal);
  return result;
}
