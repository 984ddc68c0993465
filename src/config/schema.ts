/** The settings of each command. The library's options, recipe files, the flags and their help all come from here. */
import { z } from "zod";
import { rowArray, rowChoice, rows } from "./settings/data-settings.js";
import { exporting } from "./settings/export-settings.js";
import { fromZero, positive, sources, text, whole } from "./settings/fields.js";
import { builtInTasks, pixels } from "./settings/image-settings.js";
import { machine, microBatches, ranks } from "./settings/machine-settings.js";
import { lora, source } from "./settings/model-settings.js";
import { MOST_SAMPLES, objective, shape } from "./settings/objective-settings.js";
import { optimizer } from "./settings/optimizer-settings.js";
import { messages, prompts } from "./settings/prompt-settings.js";
import { form, responses, sampling, siblings } from "./settings/response-settings.js";
import { rewards } from "./settings/reward-settings.js";
import { evalCommand, evalRows, evaluation, run } from "./settings/run-settings.js";
import { vllmServer, vllmTraining } from "./settings/vllm-settings.js";

/** The settings by topic, in the order in which --help shows them. */
export const TOPICS: Record<string, z.ZodRawShape> = {
  "Model and LoRA": { ...source, ...lora },
  "Data and prompts": { ...rows, ...rowChoice, ...messages, ...prompts },
  Responses: { ...form, ...responses, ...sampling, ...siblings },
  Rewards: rewards,
  "Trees and loss": { ...shape, ...objective },
  Optimizer: optimizer,
  "Steps, evaluation and checkpoints": { ...run, ...evaluation },
  Images: { ...pixels, ...builtInTasks },
  Machine: { ...machine, ...microBatches, ...ranks },
  vLLM: { ...vllmServer, ...vllmTraining },
};

const taskRows = { ...rows, ...messages, ...form, ...builtInTasks };
const responding = { ...taskRows, ...responses, ...prompts, ...pixels };
const fitting = { ...run, ...optimizer, ...lora, ...microBatches, ...rowChoice, ...evaluation };
const passAt = z.array(whole(1).max(MOST_SAMPLES)).default([]).describe("Each k for which to report pass@k");

export const rewardSettings = z.object(rewards);
export const taskSettings = z.object({ ...form, ...builtInTasks });
const train = z.object({
  ...source,
  ...responding,
  ...rewards,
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

export const schemas = {
  train,
  inspect: train.partial({ out: true }),
  plan: train.partial({ out: true }).extend({
    trees: whole(2).max(MOST_SAMPLES).default(32).describe("Trees in the pilot"),
    covarianceTrees: whole(0)
      .max(MOST_SAMPLES)
      .default(4)
      .describe("Trees with ten times the answers, for the covariance diagnostics"),
    stepSeconds: positive
      .optional()
      .describe("Time budget of a step (default: whatever gives the most for each second)"),
  }),
  compare: train
    .omit({ seed: true })
    .partial()
    .extend({
      out: text.describe("Folder of the comparison; given again, the comparison goes on"),
      seeds: z.array(whole(0)).min(1).default([0, 1, 2]).describe("Seeds to run each arm with"),
      arms: z.record(z.string(), z.unknown()).meta({ flag: "none" }),
      metric: text.optional().describe("Evaluation metric that is the score (default: --metric-for-best-model)"),
    }),
  report: z.object({
    folder: text.meta({ flag: "none" }),
    out: text.optional().describe("HTML file to write (default: report.html in the folder)"),
  }),
  sft: z.object({
    ...source,
    ...responding,
    fromRun: text.optional().describe("Learn from the successful responses of this run"),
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
    samples: whole(1).max(MOST_SAMPLES).optional().describe("Samples of each row for pass@k (default: the largest k)"),
    pictures: text
      .optional()
      .describe("Folder to create, of each row's image with the truth and the answers drawn on it"),
    ...sampling,
    ...machine,
    ...ranks,
    ...vllmServer,
  }),
  generate: z.object({
    ...source,
    prompt: text.optional().describe("One user message, in place of a task's rows"),
    image: sources
      .optional()
      .meta({ flag: "repeated", description: "Image file that goes with --prompt; repeat for several" }),
    ...responding,
    evalRows,
    samples: whole(1).max(MOST_SAMPLES).default(1).describe("Responses to each prompt"),
    ...sampling,
    ...siblings,
    temperature: fromZero.default(1).describe("Sampling temperature; 0 is greedy"),
    ...machine,
    ...vllmServer,
  }),
  score: z.object({
    ...taskRows,
    seed: responses.seed,
    predictions: z
      .union([text, rowArray])
      .meta({ type: "string", description: 'JSON Lines of {"row": 0, "completion": "…"}' }),
    withText: z.boolean().default(false).describe("Add each sample's completion, thought and answer to the result"),
    ...rewards,
    passAt,
  }),
  doctor: z.object(machine),
  export: z.object({ ...source, ...exporting }),
};

export type Command = keyof typeof schemas;
export type Settings<C extends Command> = z.output<(typeof schemas)[C]>;
export type SettingsInput<C extends Command> = z.input<(typeof schemas)[C]>;

type Group<Shape extends z.ZodRawShape> = z.output<z.ZodObject<Shape>>;
export type SourceSettings = Group<typeof source>;
export type MachineSettings = Group<typeof machine>;
export type ResponseSettings = Group<typeof responding>;
export type RewardSettings = Group<typeof rewards>;
export type SamplingSettings = Group<typeof sampling> & Partial<Group<typeof siblings>>;
export type ObjectiveSettings = Group<typeof shape & typeof objective>;
export type TaskSettings = z.output<typeof taskSettings>;
