/** What the benchmark runs, and the least time that it could take. */
import { readFileSync } from "node:fs";
import type { TrainOptions } from "../dist/commands/train.js";
import type { Architecture } from "../dist/model/architecture.js";
import { importTask } from "../dist/scoring/module.js";
import { must } from "../dist/util/errors.js";
import { sum } from "../dist/util/numbers.js";

/** What one arm's process does. The first step warms it up, and the median of the later ones counts. */
export interface Job {
  trainer: "ours" | "peer";
  /** A pretrained model on the Hub, or a shape that make_model.py fills with random weights. */
  model: string;
  steps: number;
  /** LoRA's rank. */
  rank: number;
  prompts: number;
  /** The tokens of a prompt's text, and of the one square image in it. */
  promptTokens: number;
  imageTokens?: number;
  thoughts: number;
  answers: number;
  thoughtTokens: number;
  answerTokens: number;
  /** Real problems. Without them, prompts and rewards are random, and every response has exactly the stated lengths. */
  rows?: { question: string; answer: string }[];
  /** Whether the model may call calculator_tool.py once. */
  hasTool?: boolean;
  /** Only samples, from the model with no adapter. */
  onlySamples?: boolean;
  /** Further options of our `train`. */
  options?: Partial<TrainOptions>;
  /** The peer's sequences in one pass, and further fields of TRL's `GRPOConfig`. */
  microBatch?: number;
  config?: Record<string, unknown>;
  env?: Record<string, string>;
}

export interface Place {
  device: string;
  threads: number;
}

export interface Result {
  /** The seconds of each step, by phase. */
  steps: { total: number; sample: number; reference?: number }[];
  peakBytes: number;
  /** What our memory plan expected of the peak. */
  estimatedBytes?: number;
  /** The mean tokens of a response, where that is not fixed. */
  meanLength?: number;
  version?: string;
}

export const RANK = 64;
export const PRETRAINED = "HuggingFaceTB/SmolLM2-135M-Instruct";

export const REFERENCE: Job = {
  trainer: "ours",
  model: "smollm2-135m",
  steps: 4,
  rank: RANK,
  prompts: 1,
  promptTokens: 256,
  thoughts: 4,
  answers: 4,
  thoughtTokens: 128,
  answerTokens: 16,
};

type Arms = Record<string, Partial<Job>>;

/** Gives every arm the settings that a workload's arms share. */
const all = (shared: Partial<Job>, arms: Arms): Arms =>
  Object.fromEntries(Object.entries(arms).map(([name, arm]) => [name, { ...shared, ...arm }]));

/** Freed memory stays in glibc's heap, as it does in our engine. Large tensors get huge pages. */
const FAST_HEAP = {
  GLIBC_TUNABLES: "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=68719476736:glibc.malloc.hugetlb=1",
};

/** The peer's first step is tiny, since a whole one takes minutes. */
function trl(generations: number, microBatch: number, config = {}): Partial<Job> {
  return { trainer: "peer", thoughts: generations, answers: 1, microBatch, config, steps: 2, env: FAST_HEAP };
}

const STATIC_CACHE = { cache_implementation: "static" };
const TREES: Arms = { t4a4: {}, t4a1: { answers: 1 }, t16a1: { thoughts: 16, answers: 1 } };
const LARGE = { model: "qwen2.5-3b", promptTokens: 1024, thoughtTokens: 512, steps: 2 };
/** Attention is nearly all of this model's work, so it shows what a real model's weights would hide. */
const TINY = { model: "test/fixtures/llama/model", thoughtTokens: 64, answerTokens: 8, steps: 2 };
const STOCK = { GRPO_MA_KERNELS: "0" };

function gsm8kRows(): Job["rows"] {
  const path = process.env.GSM8K;
  if (!path) throw new Error("Set GSM8K to a file of that data set's JSON Lines.");
  const rows = readFileSync(path, "utf8").split("\n", 8);
  return rows
    .map((line) => JSON.parse(line))
    .map(({ question, answer }) => ({ question, answer: answer.split("#### ")[1] }));
}

async function calculatorRows(): Promise<Job["rows"]> {
  const { question, answer } = must((await importTask("examples/calculator.ts")).generate?.("train", 0)?.[0]);
  return [{ question: String(question), answer: String(answer) }];
}

/** Each workload's arms, as changes to the reference job. The others are compared with the first. */
export const WORKLOADS: Record<string, () => Arms | Promise<Arms>> = {
  reference: () => ({
    t4a4: {},
    "t4a4-bf16": { options: { dtype: "bfloat16" } },
    "trl-16": trl(16, 2, STATIC_CACHE),
    "trl-16-bf16": trl(16, 2, { ...STATIC_CACHE, bf16: true }),
    "trl-4-bf16": trl(4, 2, { ...STATIC_CACHE, bf16: true }),
  }),
  shapes: () => TREES,
  /** Finds TRL's fastest setting on a machine. */
  "trl-settings": () => ({
    ...Object.fromEntries([1, 2, 4, 16].map((size) => [`micro-batch-${size}`, trl(16, size)])),
    "default-heap": { ...trl(16, 2), env: {} },
    "static-cache": trl(16, 2, STATIC_CACHE),
    bf16: trl(16, 2, { bf16: true }),
  }),
  "low-memory": () => ({
    t4a4: { options: { memoryGb: 1.3 } },
    "trl-16": { ...trl(16, 1, { gradient_checkpointing: true }), env: {} },
  }),
  quantised: () =>
    all(
      {
        model: "HuggingFaceTB/SmolLM2-1.7B-Instruct",
        rank: 16,
        promptTokens: 64,
        thoughtTokens: 16,
        answerTokens: 4,
        steps: 2,
      },
      { dense: {}, "4-bit": { options: { loadIn4bit: true } }, "8-bit": { options: { loadIn8bit: true } } },
    ),
  "long-prompt": () => all({ promptTokens: 1024, steps: 2 }, { ...TREES, "trl-16": trl(16, 2), "trl-4": trl(4, 2) }),
  "eight-prompts": () => all({ prompts: 8, steps: 2 }, { t4a4: {}, "trl-4": trl(4, 2) }),
  "long-thoughts": () => ({ t4a4: { thoughtTokens: 1280, steps: 2 } }),
  vision: () => all({ model: "smollm2-135m-vl", imageTokens: 1024, steps: 2 }, { t4a4: {}, "trl-16": trl(16, 2) }),
  gsm8k: () =>
    all(
      { model: PRETRAINED, rows: gsm8kRows(), prompts: 8, thoughtTokens: 0, answerTokens: 192, steps: 2 },
      { t4a1: { answers: 1, options: { think: false } }, "trl-4-bf16": trl(4, 2, { ...STATIC_CACHE, bf16: true }) },
    ),
  tools: async () =>
    all(
      {
        model: "ibm-granite/granite-4.0-350m",
        rows: await calculatorRows(),
        hasTool: true,
        rank: 16,
        thoughtTokens: 0,
        answerTokens: 48,
      },
      {
        "4-turns-by-2": { answers: 2, options: { branchAfter: ["result"] } },
        "8-episodes": { thoughts: 8, answers: 1 },
        // TRL has one limit for a whole episode. This one has room for two turns and a usual result.
        "trl-8": { ...trl(8, 2), answerTokens: 112 },
      },
    ),
  ranks: () =>
    all(
      { options: { threads: 1 } },
      {
        "one-rank": {},
        "two-ranks": { env: { RANKS: "2" } },
        "two-ranks-two-prompts": { env: { RANKS: "2" }, prompts: 2 },
      },
    ),
  "cut-prompt": () =>
    all(
      { ...TINY, promptTokens: 4900 },
      Object.fromEntries(
        [8192, 4096, 512].map((tokens) => [`micro-batch-${tokens}`, { options: { microBatchTokens: tokens } }]),
      ),
    ),
  "stock-sampling": () =>
    all({ ...TINY, onlySamples: true, env: STOCK }, { "12-prompts": { prompts: 12 }, "120-prompts": { prompts: 120 } }),
  "3b-in-16gb": () => ({ t4a4: { ...LARGE, options: { memoryGb: 16 } } }),
  "3b-gpu": () => all(LARGE, { t4a4: { steps: 3 }, "trl-16": trl(16, 4), t16a1: must(TREES.t16a1) }),
  tiny: () =>
    all(
      { model: "tiny", promptTokens: 16, thoughtTokens: 8, answerTokens: 4, steps: 2 },
      { t4a4: {}, "trl-16": trl(16, 4) },
    ),
};

/** A machine's best matrix rate, and its memory's bandwidth in bytes a second. */
export type Rates = Record<"flops" | "bandwidth", number>;

/** The least time of a step that makes each of its passes once over each distinct token, with bf16 weights. */
export function floorSeconds(a: Architecture, job: Job, { flops, bandwidth }: Rates): number {
  const { prompts, thoughts, answers, promptTokens, thoughtTokens, answerTokens } = job;
  const shapes = [...a.modules.linears.values()];
  const [blocks, lora, head] = [
    sum(shapes.map(([o, i]) => o * i)),
    job.rank * sum(shapes.flat()),
    a.vocabSize * a.hiddenSize,
  ];
  const queries = sum([...a.modules.linears].map(([name, [outputs]]) => (name.endsWith("q_proj") ? outputs : 0)));
  const levels = [
    { rows: prompts, length: promptTokens, before: 0, head: 0 },
    { rows: prompts * thoughts, length: thoughtTokens, before: promptTokens, head },
    { rows: prompts * thoughts * answers, length: answerTokens, before: promptTokens + thoughtTokens, head },
  ];
  return sum(
    levels.map(({ rows, length, before, head }) => {
      const attention = 2 * queries * (before + length / 2);
      const seconds = (multiplies: number): number => (2 * multiplies * rows * length) / flops;
      const forward = seconds(blocks + head + lora + attention);
      // Each decoding step reads the bf16 weights and the fp32 adapter at least once.
      const reading = head === 0 ? 0 : (length * (2 * (blocks + head) + 4 * lora)) / bandwidth;
      const [reference, backward] = [
        seconds(blocks + head + attention),
        seconds(blocks + head + 2 * lora + 2 * attention),
      ];
      return Math.max(forward, reading) + reference + forward + backward;
    }),
  );
}
