/** The stored formats of a run folder. docs/run-folder.md describes them. */
import { z } from "zod";
import { sum } from "../util/numbers.js";

export const FORMAT_VERSION = 1;
export const CONFIG_FILE = "config.json";
export const STATE_FILE = "state.json";
export const BEST_FILE = "best.json";
export const OPTIMIZER_FILE = "optimizer.safetensors";
export const REFERENCE_FILE = "reference_adapter.safetensors";
export const TRACKERS_FILE = "trackers.json";
export const LOCK_FILE = ".lock";
export const LOGS = ["metrics", "eval", "rollouts", "examples"] as const;
export type Log = (typeof LOGS)[number];

const formatVersion = z.literal(FORMAT_VERSION, "this folder is of another format; upgrade grpo-ma to open it");
const count = z.int().min(0);

/** A run's config.json, which also holds the resolved settings. */
export const runConfig = z.looseObject({
  formatVersion,
  command: z.enum(["train", "sft"]),
  /** SHA-256 of the rows, so that resuming can tell moved data from changed data. */
  digests: z.object({
    data: z.string(),
    evalData: z.string().optional(),
    fromRun: z.string().optional(),
    predictions: z.string().optional(),
  }),
  /** The local time, with no zone, that a chat template sees throughout the run. */
  startedAt: z.iso.datetime({ local: true }).optional(),
  /** Whether the system message that the prompts share is made from the rows, in which case an export leaves it out. */
  systemPromptIsFromRows: z.boolean().optional(),
  /** Set if the task's responses have no tags or only one, so that `think` is false whatever the user gave. */
  hasOneSection: z.boolean().optional(),
  /** The names of the task's tools. The list is empty if only the rows have tools. */
  toolNames: z.array(z.string()).optional(),
  /** How many of the evaluation rows the model has been trained on. row-record.ts has the rows themselves. */
  rows: z.object({
    /** SHA-256 of the numbers of the rows that were chosen to train on. */
    training: z.string(),
    evaluation: z.array(z.object({ set: z.string(), count, trained: count })),
    /** False if the model comes from a run whose training rows cannot be found. */
    isComplete: z.boolean(),
  }),
  /** Set if the rewards' code was edited when the run stood at this step. Scores up to it are not ranked with later ones. */
  rewardsEditedAt: count.optional(),
  /** SHA-256 of each file of reward code, and of a local model's weights. */
  origins: z.object({ code: z.record(z.string(), z.string()), weights: z.string().optional() }),
});
export type RunConfig = z.output<typeof runConfig>;

export const HELD_OUT = "held-out rows";

/**
 * What to call the evaluation set with this index, or by default all sets together. Rows are called held out only if
 * the model is known to have been trained on none of them.
 */
export function nameOfRows({ evaluation, isComplete }: RunConfig["rows"], set?: number): string {
  const sets = evaluation.filter((_, i) => i === (set ?? i));
  const [count, trained] = [sum(sets.map((one) => one.count)), sum(sets.map((one) => one.trained))];
  if (trained === 0) return isComplete ? HELD_OUT : "evaluation rows (not known to be held out)";
  return trained === count ? "training rows" : `evaluation rows (${trained} of them training rows)`;
}

export const checkpointState = z.object({
  formatVersion,
  step: count,
  optimizerUpdates: count,
  /** The length of each log when the checkpoint was taken. */
  logBytes: z.object({ metrics: count, eval: count, rollouts: count, examples: count }),
  /** The size of every other file of the checkpoint. */
  files: z.record(z.string(), count),
  /** The SHA-256 of those files, where it is known. */
  checksums: z.record(z.string(), z.string()),
  /** Set if only `saveMinutes` asked for the checkpoint, so that later ones replace it. */
  byClock: z.boolean().optional(),
  /** What the training method carries from step to step. */
  progress: z.record(z.string(), z.unknown()),
});
export type CheckpointState = z.output<typeof checkpointState>;

/** A line of metrics.jsonl or eval.jsonl. */
export const metricsLine = z.object({ step: count }).catchall(z.number().nullable());
export type MetricsLine = z.output<typeof metricsLine>;

export const bestCheckpoint = z.object({
  checkpoint: z.string().regex(/^checkpoint-\d+$/),
  step: count,
  metric: z.string(),
  value: z.number(),
});
export type BestCheckpoint = z.output<typeof bestCheckpoint>;

export const mark = z.object({
  shape: z.enum(["box", "points", "path", "outline"]),
  points: z.array(z.tuple([z.number(), z.number()])),
  role: z.enum(["truth", "answer", "success", "failure"]),
});

/** A message of an episode. */
export const turnMessage = z.looseObject({
  role: z.string(),
  content: z.string(),
  tool_calls: z.array(z.looseObject({ function: z.looseObject({}).optional() })).optional(),
  name: z.string().optional(),
  is_error: z.boolean().optional(),
});
export type TurnMessage = z.output<typeof turnMessage>;

/** An image's original size, in which marks are measured, and a small JPEG of it in base64. */
export const storedImage = z.object({ width: count, height: count, jpeg: z.base64() });
export type StoredImage = z.output<typeof storedImage>;

/** A line of examples.jsonl: one tree of a step, with all that it takes to show it without the data or the model. */
export const exampleLine = z.object({
  step: count,
  row: count,
  /** The row's fields, among which is its gold answer. */
  data: z.record(z.string(), z.unknown()).optional(),
  messages: z.array(z.object({ role: z.string(), content: z.string() })),
  images: z.array(storedImage),
  truth: z.array(mark),
  /** The marks of each leaf of the tree, depth first. */
  marks: z.array(z.array(mark)),
  /** The tree as in rollouts.jsonl, without tokens and log-probabilities. */
  tree: z.object({ children: z.array(z.looseObject({})) }),
});
export type ExampleLine = z.output<typeof exampleLine>;
