/** What the benchmark runs. Every response has exactly the stated lengths, and every group has a gradient. */

export interface Workload {
  shape: "smollm2-135m" | "smollm2-135m-vl" | "qwen2.5-3b" | "tiny";
  prompts: number;
  /** The tokens of a prompt's text. */
  promptTokens: number;
  /** The tokens of one square image in each prompt. */
  imageTokens?: number;
  thoughtTokens: number;
  answerTokens: number;
  arms: Arm[];
}

/** With more than one step, the first warms up and the median of the others counts. */
export type Arm = { steps: number } & (
  | {
      name: string;
      trainer: "ours";
      algorithm: "grpo" | "grpo-ma";
      thoughts: number;
      answers: number;
      memoryGb?: number;
    }
  | { name: string; trainer: "trl"; generations: number; microBatch: number; recompute: boolean }
);

/** What a trainer's process is given. */
export type Job = Omit<Workload, "arms"> & Arm & { model: string; device: string; threads: number; ranks?: number };

export interface Result {
  /** The seconds of each step, by phase. */
  steps: ({ total: number; sample: number } & Record<string, number>)[];
  peakBytes: number;
  version?: string;
  /** The mean length of a response in tokens, where that is not fixed. */
  meanLength?: number;
}

/** One step of plain GRPO on real prompts, with responses that end where the model ends them. */
export interface RealJob {
  model: string;
  rows: { question: string; answer: string }[];
  samples: number;
  tokens: number;
  threads: number;
  /** Our run's folder, which is kept for bench/drafts.ts. */
  out: string;
}

export const RANK = 64;

export function ours(thoughts: number, answers: number, memoryGb?: number): Arm {
  const algorithm = answers === 1 ? "grpo" : "grpo-ma";
  return { name: `T${thoughts}A${answers}`, trainer: "ours", algorithm, thoughts, answers, memoryGb, steps: 1 };
}

export function trl(generations: number, microBatch: number, recompute = false): Arm {
  const name = `TRL ${generations}, micro-batch ${microBatch}${recompute ? ", checkpointing" : ""}`;
  return { name, trainer: "trl", generations, microBatch, recompute, steps: 1 };
}

const repeated = (steps: number, ...arms: Arm[]): Arm[] => arms.map((arm) => ({ ...arm, steps }));

const all = [ours(4, 4), ours(4, 1), ours(16, 1)];
const base = {
  shape: "smollm2-135m",
  prompts: 1,
  promptTokens: 256,
  thoughtTokens: 128,
  answerTokens: 16,
} as const;
const large = { ...base, shape: "qwen2.5-3b", promptTokens: 1024, thoughtTokens: 512 } as const;

export const WORKLOADS: Record<string, Workload> = {
  reference: {
    ...base,
    arms: [...repeated(4, ...all), trl(16, 16), trl(4, 4), ...repeated(2, trl(16, 2), trl(4, 1)), trl(16, 1, true)],
  },
  "long-prompt": { ...base, promptTokens: 1024, arms: [...all, trl(16, 2), trl(4, 2)] },
  "eight-prompts": { ...base, prompts: 8, arms: [...all, trl(16, 4), trl(4, 4)] },
  vision: {
    ...base,
    shape: "smollm2-135m-vl",
    imageTokens: 1024,
    arms: [...repeated(3, ours(4, 4)), ours(4, 1), trl(16, 2)],
  },
  "ten-prompts": { ...base, prompts: 10, arms: [ours(4, 4)] },
  "long-thoughts": { ...base, thoughtTokens: 1280, arms: [ours(4, 4)] },
  "3b-in-16gb": { ...large, arms: [ours(4, 4, 16)] },
  "3b-gpu": { ...large, arms: [...repeated(3, ours(4, 4)), ...repeated(2, trl(16, 4), ours(16, 1))] },
  tiny: {
    ...base,
    shape: "tiny",
    promptTokens: 16,
    thoughtTokens: 8,
    answerTokens: 4,
    arms: repeated(2, ours(4, 4), trl(16, 4)),
  },
};
