export type Outcome = "finished" | "failed" | "stopped";

/** A line of metrics.jsonl or of eval.jsonl. */
export type FigureLine = Readonly<Record<string, number | null>>;

/** Something beside the run folder that gets a run's figures. It never holds a step up, and its failures are warnings. */
export interface Tracker {
  /** Called once the line is in its log. */
  add(log: "train" | "eval", line: FigureLine): void;
  close(outcome: Outcome): Promise<void>;
}

/** One line's figures that are defined, each named as `train/NAME` or `eval/NAME`. */
export interface Point {
  log: "train" | "eval";
  step: number;
  values: Record<string, number>;
}

/** A tracking service. Its calls come one at a time, and may fail. After a failure, `connect` comes first again. */
export interface Service {
  readonly title: string;
  /** How long the end of a run waits for any one call. */
  readonly patienceSeconds: number;
  /** Goes on with the tracked run `id` if there is one, and otherwise creates a run. */
  connect(id: string | undefined, signal: AbortSignal): Promise<{ id: string; url?: string }>;
  send(points: readonly Point[], signal: AbortSignal): Promise<void>;
  finish(outcome: Outcome, signal: AbortSignal): Promise<void>;
  disconnect?(): void;
}

/** What a service is told about a run when it creates it. */
export interface RunDescription {
  folder: string;
  name: string;
  settings: Record<string, unknown>;
}
