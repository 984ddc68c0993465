/** Times one step of `train` on a pretrained model and real prompts. Takes the job as JSON, and prints its result. */
import { rmSync } from "node:fs";
import { defineTask, train } from "../dist/index.js";
import type { RealJob, Result } from "./workloads.js";

const { model, rows, samples, tokens, threads, out }: RealJob = JSON.parse(process.argv[2] ?? "");
const task = defineTask({
  prompt: (row) => row.question,
  rewards: { accuracy: ({ row, completion }) => completion.includes(row.answer) },
});
rmSync(out, { recursive: true, force: true });
const shape = { algorithm: "grpo", think: false, thoughts: samples, maxAnswerTokens: tokens } as const;
const line: Record<string, number> = {};
await train(
  { model, task, data: rows, out, threads, device: "cpu", ...shape, promptsPerStep: rows.length, maxSteps: 1 },
  { onMetrics: (metrics) => void Object.assign(line, metrics) },
);
const phase = (name: string): number => Number(line[`time/${name}`]);
const result: Result = {
  steps: [
    { total: Number(line.step_time), sample: phase("sample"), reference: phase("reference"), update: phase("update") },
  ],
  peakBytes: process.resourceUsage().maxRSS * 1024,
  meanLength: line["completions/mean_length"],
};
console.log(JSON.stringify(result));
