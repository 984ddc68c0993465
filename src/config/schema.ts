/** Every setting, once. The library's options, recipe files, the flags and their help all come from here. */
import { z } from "zod";

const text = z.string().min(1);
const whole = (least: number) => z.int().min(least);
const positive = z.number().positive();
const fromZero = z.number().min(0);
const fraction = z.number().min(0).lt(1);
const scaling = z.enum(["group", "none"]).default("group");

const source = {
  model: text.describe("Hub id, model folder, checkpoint or run folder"),
  revision: text.optional().describe("Branch, tag or commit of a Hub model (default: main)"),
  adapter: text.optional().describe("PEFT LoRA adapter, checkpoint or run folder to start from"),
};

const machine = {
  device: z
    .string()
    .regex(/^(auto|cpu|cuda(:\d+)?)$/, "expected auto, cpu, cuda or cuda:N")
    .default("auto")
    .describe("cpu, cuda or cuda:N; auto takes a GPU if there is one"),
  dtype: z.enum(["auto", "float32", "bfloat16"]).default("auto").describe("Arithmetic; auto is bfloat16 on a GPU only"),
  threads: whole(1).max(1024).optional().describe("CPU threads (default: one for each physical core)"),
  memoryGb: positive.optional().describe("Memory budget in GB (default: 80% of the device's memory)"),
};

const responses = {
  task: text.describe("math, arithmetic, or the path of a .ts or .mjs module"),
  data: text.optional().describe("JSON Lines file of rows; a generated task needs none"),
  seed: whole(0).default(0).describe("Seed of every random choice"),
  algorithm: z
    .enum(["grpo-ma", "grpo"])
    .default("grpo-ma")
    .describe("grpo does not split a response after its thought"),
  tags: z.enum(["free", "guided"]).default("free").describe("guided writes the opening tags and closes a cut thought"),
  maxPromptTokens: whole(1).optional().describe("Longest prompt (default: what the model's context leaves)"),
  longPrompts: z.enum(["refuse", "skip"]).default("refuse").describe("What to do with a prompt over the limit"),
  maxThoughtTokens: whole(1).default(768).describe("Most tokens sampled for a thought"),
  maxAnswerTokens: whole(1).default(256).describe("Most tokens sampled for an answer"),
};

const sampling = {
  temperature: positive.default(1).describe("Sampling temperature"),
  topK: whole(0).default(0).describe("Sample from the k likeliest tokens; 0 is off"),
  topP: positive.max(1).default(1).describe("Sample from the likeliest tokens that reach this probability"),
};

const evalRows = whole(1).optional().describe("Evaluate on the first N rows only");

const fitting = {
  out: text.describe("Run folder to create"),
  resume: z.boolean().default(false).describe("Go on from the newest whole checkpoint in the run folder, if any"),
  promptsPerStep: whole(1).default(1).describe("Prompts in a step"),
  maxSteps: whole(1).optional().describe("Steps in all (default: as many as the epochs take)"),
  numTrainEpochs: positive.default(1).describe("Passes over the data, when no number of steps is given"),
  learningRate: fromZero.default(1e-5).describe("AdamW's peak learning rate"),
  lrSchedulerType: z.enum(["constant", "linear", "cosine"]).default("constant").describe("Rate after the warm-up"),
  warmupSteps: whole(0).default(0).describe("Steps over which the rate rises from 0"),
  adamBeta1: fraction.default(0.9).describe("AdamW's first-moment decay"),
  adamBeta2: fraction.default(0.999).describe("AdamW's second-moment decay"),
  adamEpsilon: positive.default(1e-8).describe("AdamW's epsilon"),
  weightDecay: fromZero.default(0).describe("Decoupled decay of matrices; norms and biases have none"),
  maxGradNorm: fromZero.default(1).describe("Norm that gradients are clipped to; 0 is off"),
  usePeft: z.boolean().default(true).describe("Train a LoRA adapter; when off, every weight is trained"),
  loraR: whole(1).optional().describe("LoRA rank (default: 64, or the adapter's)"),
  loraAlpha: positive.optional().describe("LoRA alpha (default: twice the rank, or the adapter's)"),
  loraDropout: fraction.default(0).describe("Dropout on LoRA's input"),
  loraTargetModules: z.array(text).min(1).optional().describe("Layers that get LoRA, such as q_proj (default: all)"),
  microBatchTokens: whole(1).default(4096).describe("Most tokens in one forward and backward pass"),
  evalData: text.optional().describe("JSON Lines file to evaluate on, at step 0 and at the end"),
  evalSteps: whole(1).optional().describe("Also evaluate every N steps"),
  evalRows,
  metricForBestModel: text.default("accuracy").describe("Evaluation metric that marks the best checkpoint"),
  greaterIsBetter: z.boolean().default(true).describe("Whether a higher value of that metric is better"),
  saveSteps: whole(1).default(500).describe("Save a checkpoint every N steps"),
  saveTotalLimit: whole(1).optional().describe("Keep only the newest N checkpoints, and the best"),
};

const objective = {
  thoughts: whole(1).default(4).describe("K: thoughts for each prompt, or responses with grpo"),
  answers: whole(1).default(4).describe("M: answers under each thought; grpo does not use it"),
  beta: fromZero.default(0.04).describe("Weight of the KL term; 0 skips the reference pass"),
  epsilon: fraction.default(0.2).describe("Lower clipping range of the ratio"),
  epsilonHigh: fromZero.default(0.28).describe("Upper clipping range of the ratio"),
  numIterations: whole(1).default(1).describe("Steps taken on each rollout"),
  scaleRewards: scaling.describe("Whether answers' advantages are divided by the deviation"),
  scaleThoughts: scaling.describe("Whether thoughts' advantages are divided by the deviation"),
};

export const schemas = {
  train: z.object({ ...source, ...responses, ...objective, ...sampling, ...fitting, ...machine }),
  sft: z.object({ ...source, ...responses, ...fitting, ...machine }),
  eval: z.object({
    ...source,
    ...responses,
    evalRows,
    passAt: z.array(whole(1)).default([]).describe("Each k for which to report pass@k"),
    samples: whole(1).optional().describe("Samples of each row for pass@k (default: the largest k)"),
    ...sampling,
    ...machine,
  }),
  generate: z.object({
    ...source,
    prompt: text.optional().describe("One user message, in place of a task's rows"),
    ...responses,
    task: responses.task.optional().describe("Task whose rows to answer"),
    evalRows,
    samples: whole(1).default(1).describe("Responses to each prompt"),
    ...sampling,
    temperature: fromZero.default(1).describe("Sampling temperature; 0 is greedy"),
    ...machine,
  }),
  export: z.object({
    ...source,
    out: text.describe("Model folder to create"),
    saveDtype: z
      .enum(["float32", "bfloat16"])
      .default("float32")
      .describe("Type of the saved weights; bfloat16 rounds small changes away"),
  }),
};

export type Command = keyof typeof schemas;
export type Settings<C extends Command> = z.output<(typeof schemas)[C]>;
export type SettingsInput<C extends Command> = z.input<(typeof schemas)[C]>;

type Group<Shape extends z.ZodRawShape> = z.output<z.ZodObject<Shape>>;
export type SourceSettings = Group<typeof source>;
export type MachineSettings = Group<typeof machine>;
export type ResponseSettings = Omit<Group<typeof responses>, "task">;
export type SamplingSettings = Group<typeof sampling>;
export type ObjectiveSettings = Group<typeof objective>;
