/**
 * A step with tools beside TRL's: Granite 350M on the calculator example's rows, with 8 episodes a prompt. Both call the
 * same Python tool, and the rate of learning is so low that every step samples from the starting model.
 *
 *     npx jiti bench/tools.ts [STEPS] [PROMPTS] [THREADS]
 */
import { mkdtempSync, rmSync } from "node:fs";
import { availableParallelism, tmpdir } from "node:os";
import { join } from "node:path";
import type { TrainOptions } from "../dist/commands/train.js";
import { train } from "../dist/index.js";
import { importTask } from "../dist/scoring/module.js";
import { must } from "../dist/util/errors.js";
import { mean } from "../dist/util/numbers.js";
import { output, python } from "./processes.js";

const [steps = 1, prompts = 1, threads = availableParallelism()] = process.argv.slice(2).map(Number);
const [model, beta] = ["ibm-granite/granite-4.0-350m", 0.04];
const [TURN_TOKENS, RESULT_TOKENS] = [48, 64];
const example = await importTask(join(import.meta.dirname, "../examples/calculator.ts"));
const rows = must(example.generate?.("train", 0)).slice(0, steps * prompts);

const COLUMNS = {
  "step, s": "step_time",
  "sample, s": "time/sample",
  "sampled tokens an episode": "completions/mean_length",
  "calls an episode": "tools/call_frequency",
  "gradient's norm": "grad_norm",
};

function show(name: string, lines: Record<string, unknown>[]): void {
  const figures = Object.values(COLUMNS).map((key) => mean(lines.map((line) => Number(line[key]))).toFixed(2));
  console.log(`| ${[name, ...figures].join(" | ")} |`);
}

console.log(`| | ${Object.keys(COLUMNS).join(" | ")} |\n|${" --- |".repeat(Object.keys(COLUMNS).length + 1)}`);
const SHAPES: Record<string, Partial<TrainOptions>> = {
  "4 first turns × 2": { thoughts: 4, answers: 2, branchAfter: ["result"] },
  "GRPO, 8 episodes": { thoughts: 8, algorithm: "grpo" },
};
for (const [name, shape] of Object.entries(SHAPES)) {
  const folder = mkdtempSync(join(tmpdir(), "tools-"));
  const lines: Record<string, unknown>[] = [];
  const options: TrainOptions = {
    model,
    task: { ...example, tools: undefined },
    tools: [`${join(import.meta.dirname, "calculator_tool.py")}:calculate`],
    data: rows,
    out: join(folder, "run"),
    device: "cpu",
    threads,
    maxTurns: 2,
    maxAnswerTokens: TURN_TOKENS,
    maxResultTokens: RESULT_TOKENS,
    promptsPerStep: prompts,
    maxSteps: steps,
    learningRate: 1e-9,
    loraR: 16,
    beta,
    ...shape,
  };
  await train(options, { onMetrics: (line) => void lines.push(line) }).finally(() =>
    rmSync(folder, { recursive: true }),
  );
  show(name, lines);
}

// TRL has one limit for a whole episode. This one has room for two turns and a usual result.
const job = { model, steps, prompts, threads, beta, episodes: 8, episodeTokens: 2 * TURN_TOKENS + 16 };
const asked = rows.map(({ question, answer }) => ({ prompt: [{ role: "user", content: question }], answer }));
const printed = output(python, "bench/trl_tools.py", JSON.stringify({ ...job, rows: asked }));
show("TRL, 8 episodes", JSON.parse(printed));
