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
