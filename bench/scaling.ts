/**
 * How the cost grows with the work, on one thread, and how well the memory plan foresees it. docs/performance.md
 * explains the tables.
 *
 *     npx jiti bench/scaling.ts MODEL [growth] [memory] [cliff]
 */
import { execFileSync } from "node:child_process";
import type { Case, Outcome } from "./random-inputs.js";

const [model = "", ...asked] = process.argv.slice(2);
/** Attention is nearly all of the tiny model's work, so it shows what a real model's weights would hide. */
const TINY = "test/fixtures/llama/model";
const BASE = { algorithm: "grpo-ma", thoughts: 4, answers: 4, prompts: 1, steps: 1, device: "cpu", threads: 1 };
const LENGTHS = { promptTokens: 256, thoughtTokens: 64, answerTokens: 8 };

function measure(changes: Partial<Case>, kernels: boolean): Outcome {
  const job = JSON.stringify({ ...BASE, ...LENGTHS, model, ...changes });
  const env = { ...process.env, ...(!kernels && { GRPO_MA_KERNELS: "0" }) };
  return JSON.parse(execFileSync("node_modules/.bin/jiti", ["bench/scaling-case.ts", job], { env, encoding: "utf8" }));
}

const row = (...cells: (string | number)[]): void => console.log(`| ${cells.join(" | ")} |`);
const header = (...cells: string[]): void => {
  console.log();
  row(...cells);
  row(...cells.map(() => "---"));
};

const TABLES: Record<string, () => void> = {
  growth() {
    header("model", "prompts", "sampling, s", "ten times the prompts, s", "ratio");
    for (const [name, path, prompts] of [
      ["tiny", TINY, 12],
      ["SmolLM2's shape", model, 1],
    ] as const) {
      const [few, many] = [prompts, 10 * prompts].map(
        (count) => measure({ work: "sample", model: path, prompts: count }, false).seconds,
      ) as [number, number];
      row(name, prompts, few.toFixed(2), many.toFixed(2), `${(many / few).toFixed(1)}×`);
    }
  },

  memory() {
    header("work", "estimate, GB", "peak, GB", "estimate ÷ peak");
    const cases: Record<string, Partial<Case>> = {
      "tiny, a step on a prompt of 12,000 tokens": { work: "step", model: TINY, promptTokens: 12_000 },
      "tiny, evaluating 512 prompts of 1,000 tokens": {
        work: "evaluate",
        model: TINY,
        prompts: 512,
        promptTokens: 1000,
      },
      "SmolLM2's shape, a step on a prompt of 2,000 tokens": { work: "step", promptTokens: 2000, thoughtTokens: 16 },
      "SmolLM2's shape, evaluating 192 prompts of 48 tokens": {
        work: "evaluate",
        prompts: 192,
        promptTokens: 48,
        thoughtTokens: 12,
        answerTokens: 4,
      },
    };
    for (const [name, changes] of Object.entries(cases)) {
      const { estimatedBytes, peakBytes } = measure(changes, false);
      row(
        name,
        ...[estimatedBytes / 1e9, peakBytes / 1e9, estimatedBytes / peakBytes].map((value) => value.toFixed(2)),
      );
    }
  },

  cliff() {
    header("--micro-batch-tokens", "step, s", "peak, GB");
    for (const microBatchTokens of [8192, 4096, 512]) {
      const { seconds, peakBytes } = measure({ work: "step", model: TINY, promptTokens: 4900, microBatchTokens }, true);
      row(microBatchTokens, seconds.toFixed(2), (peakBytes / 1e9).toFixed(2));
    }
  },
};
for (const name of asked.length > 0 ? asked : Object.keys(TABLES)) TABLES[name]?.();
