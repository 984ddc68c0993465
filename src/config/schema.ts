/** The settings of each command. The library's options, recipe files, the flags and their help all come from here. */
import { z } from "zod";
import {
  imageTasks,
  pixels,
  predictions,
  prompts,
  rowChoice,
  rows,
  split,
  taughtPredictions,
} from "./settings/data-settings.js";
import { machine, microBatches, ranks, vllmServer, vllmTraining } from "./settings/machine-settings.js";
import { exporting, lora, source } from "./settings/model-settings.js";
import { episodes, form, responses, rewards, sampling, siblings } from "./settings/response-settings.js";
import { evalCommand, evalRows, evaluation, fromRun, run } from "./settings/run-settings.js";
import { listening } from "./settings/serve-settings.js";
import { fromZero, off, oneOrMore, positive, setting, text, whole } from "./settings/setting.js";
import { MOST_SAMPLES, objective, optimizer, shape } from "./settings/training-settings.js";

/** group-size.ts turns this into `thoughts` and `answers`, and a run stores only those. */
const numGenerations = setting(
  whole(1).max(MOST_SAMPLES).optional(),
  "Responses to each prompt, sampled whole unless other settings ask for a tree",
);

/** The settings by topic, in the order in which --help shows them. */
export const TOPICS: Record<string, z.ZodRawShape> = {
  "Model and LoRA": { ...source, ...lora },
  "Data and prompts": { ...rows, ...rowChoice, ...prompts },
  Responses: { ...form, ...responses, ...sampling, ...siblings },
  Rewards: rewards,
  "Trees and loss": { numGenerations, ...shape, ...objective },
  Optimizer: optimizer,
  "Steps, evaluation and checkpoints": { ...run, ...evaluation },
  Images: { ...pixels, ...imageTasks },
  Machine: { ...machine, ...microBatches, ...ranks },
  vLLM: { ...vllmServer, ...vllmTraining },
};

const taskRows = { ...rows, ...form, ...imageTasks };
const responding = { ...taskRows, ...responses, ...prompts, ...pixels };
const fitting = { ...run, ...optimizer, ...lora, ...microBatches, ...rowChoice, ...evaluation };
const sampleCount = whole(1).max(MOST_SAMPLES);
const passAt = setting(z.array(sampleCount).default([]), "Each k for which to report pass@k");

export const rewardSettings = z.object(rewards);
export const machineSettings = z.object(machine);
export const taskSettings = z.object({ ...form, ...imageTasks });

const train = z.object({
  ...source,
  ...responding,
  ...rewards,
  numGenerations,
  ...shape,
  ...objective,
  ...sampling,
  ...siblings,
  ...fitting,
  ...machine,
  ...ranks,
  ...vllmServer,
  ...vllmTraining,
});

const generate = z.object({
  ...source,
  prompt: setting(text.optional(), "One user message, in place of a task's rows"),
  image: setting(oneOrMore.optional(), "Image file that goes with --prompt; repeat for several", { flag: "repeated" }),
  ...responding,
  split,
  evalRows,
  samples: setting(sampleCount.default(1), "Responses to each prompt"),
  ...sampling,
  ...siblings,
  temperature: setting(fromZero.default(1), "Sampling temperature; 0 is greedy"),
  ...machine,
  ...vllmServer,
});

const loadModel = generate.omit({
  prompt: true,
  image: true,
  data: true,
  columns: true,
  where: true,
  badRows: true,
  split: true,
  evalRows: true,
  samples: true,
});

const keysOf = <Shape extends object>(shape: Shape): Record<keyof Shape, true> =>
  Object.fromEntries(Object.keys(shape).map((key) => [key, true])) as Record<keyof Shape, true>;

export const schemas = {
  train,
  inspect: train.partial({ out: true }),
  plan: train.partial({ out: true }).extend({
    trees: setting(sampleCount.min(2).default(32), "Trees in the pilot"),
    covarianceTrees: setting(
      whole(0).max(MOST_SAMPLES).default(4),
      "Trees with ten times the answers, for the covariance diagnostics",
    ),
    stepSeconds: setting(
      positive.optional(),
      "Time budget of a step (default: whatever gives the most for each second)",
    ),
  }),
  compare: train
    .omit({ seed: true })
    .partial()
    .extend({
      out: setting(text, "Folder of the comparison; given again, the comparison goes on"),
      seeds: setting(z.array(whole(0)).min(1).default([0, 1, 2]), "Seeds to run each arm with"),
      arms: setting(z.record(z.string(), z.unknown()), "What each arm changes, by its name", { flag: "none" }),
      metric: setting(text.optional(), "Evaluation metric that is the score (default: --metric-for-best-model)"),
    }),
  report: z.object({
    folder: setting(text, "Folder of a run or a comparison", { flag: "none" }),
    out: setting(text.optional(), "HTML file to write (default: report.html in the folder)"),
  }),
  sft: z.object({
    ...source,
    ...responding,
    fromRun,
    predictions: taughtPredictions,
    ...rewards,
    ...fitting,
    ...machine,
    ...ranks,
  }),
  eval: z.object({
    ...source,
    ...responding,
    ...rewards,
    ...evalCommand,
    passAt,
    samples: setting(sampleCount.optional(), "Samples of each row for pass@k (default: the largest k)"),
    ...sampling,
    ...machine,
    ...ranks,
    ...vllmServer,
  }),
  generate,
  loadModel,
  serve: loadModel
    .omit({ ...keysOf(episodes), ...keysOf(siblings), ...keysOf(vllmServer), seed: true, longPrompts: true })
    .extend(listening),
  score: z.object({
    ...taskRows,
    split,
    seed: responses.seed,
    predictions: setting(predictions, 'JSON Lines of {"row": 0, "completion": "…"}'),
    withText: setting(off, "Add each sample's completion, thought and answer to the result"),
    ...rewards,
    passAt,
  }),
  doctor: machineSettings,
  export: z.object({ ...source, ...exporting, chatTemplateKwargs: prompts.chatTemplateKwargs }),
};

export type Command = keyof typeof schemas;
export type Settings<C extends Command> = z.output<(typeof schemas)[C]>;
export type SettingsInput<C extends Command> = z.input<(typeof schemas)[C]>;

type Group<Shape extends z.ZodRawShape> = z.output<z.ZodObject<Shape>>;
export type SourceSettings = Group<typeof source>;
export type MachineSettings = Group<typeof machine>;
export type ResponseSettings = Group<typeof form & typeof responses & typeof prompts & typeof pixels>;
export type RewardSettings = Group<typeof rewards>;
export type SamplingSettings = Group<typeof sampling> & Partial<Group<typeof siblings>>;
export type ObjectiveSettings = Group<typeof shape & typeof objective>;
export type OptimizerSettings = Group<typeof optimizer>;
export type TaskSettings = z.output<typeof taskSettings>;
