import type { Message } from "../chat/chat.js";

export type { Message };

/** A row as it stands in the data file. */
// biome-ignore lint/suspicious/noExplicitAny: a task that declares no row type reads fields freely
export type AnyRow = Record<string, any>;

/** One response to one row. */
export interface Sample<Row = AnyRow> {
  row: Row;
  /** The thought, without its tags, trimmed. */
  thought: string;
  /** What the last answer tag holds, trimmed; with no such tag, all that follows the thought. */
  answer: string;
  /** The whole response, with its tags and without the end-of-turn token. */
  completion: string;
}

/** `true` and `false` count as 1 and 0; `null` abstains. */
export type RewardValue = number | boolean | null;
export type Reward<Row = AnyRow> = (sample: Sample<Row>) => RewardValue | Promise<RewardValue>;

export interface Score {
  /** Null if every reward abstained. */
  reward: number | null;
  rewards: Record<string, number | null>;
}

export interface Task<Row = AnyRow> {
  /** The user's message, or the whole conversation so far. */
  prompt(row: Row): string | Message[];
  /** The one named `accuracy` is what evaluation and pass@k report; with none, they report the total. */
  rewards: Record<string, Reward<Row>>;
  /** Rewards that take all of a step's samples at once, and return a value for each. */
  batchRewards?: Record<string, (samples: Sample<Row>[]) => RewardValue[] | Promise<RewardValue[]>>;
  /** By reward; the default is 1. */
  weights?: Record<string, number>;
  /** Gives the total in place of the weighted sum. */
  combine?(rewards: Score["rewards"]): number | null;
  system?: string;
  /** The response's tags, in order. The tree splits where the first closes. Default: ["think", "answer"]. */
  sections?: string[];
  /** Checks each row before the model loads, and returns it as the task wants it. A Zod schema fits. */
  schema?: { parse(row: unknown): Row };
  /** More figures for an evaluation. */
  metrics?(samples: (Sample<Row> & Score)[]): Record<string, number>;
  /** The response that `sft` teaches for a row with no `completion` of its own. */
  demonstration?(row: Row): string;
  /** Makes the rows when no data file is given. No test row may be among any seed's training rows. */
  generate?(split: "train" | "test", seed: number): AnyRow[];
}

export interface TaskOptions {
  think: boolean;
  unsafeNoSandbox: boolean;
}

/** One of our own tasks, which the run's settings shape. `prepare` checks that its rewards can run here. */
export type BuiltIn<Row = AnyRow> = (options: TaskOptions) => Task<Row> & { prepare?(): Promise<void> };

/** Returns the task as it is; it only adds types. */
export function defineTask<Row = AnyRow>(task: Task<Row>): Task<Row> {
  return task;
}
