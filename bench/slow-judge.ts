/**
 * The share of a step that is spent waiting for a judge that takes a second, with rewards that start while the
 * sampler runs and with the same judge called once sampling is over, as a batch reward is.
 *
 *     npx jiti bench/slow-judge.ts [MODEL]
 */
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import pLimit from "p-limit";
import { type Sample, train } from "../dist/index.js";
import { mean, range } from "../dist/util/numbers.js";

/** The first step warms up, and does not count. */
const [CONCURRENCY, STEPS] = [16, 3];
const TOPICS = ["the sea", "rain", "a cat", "Paris", "bread", "the moon", "trains", "snow"];

let calls = 0;
function judge({ completion }: Sample): Promise<number> {
  calls++;
  return setTimeout(1000, (completion.length % 7) / 7);
}
const slots = pLimit(CONCURRENCY);
const ARMS = {
  "after sampling": { batchRewards: { judge: (all: Sample[]) => Promise.all(all.map((one) => slots(judge, one))) } },
  "while sampling": { rewards: { judge } },
  "while sampling, pure": { rewards: { judge }, pure: true },
};

console.log("| the judge is called | calls | waiting, s | step, s | share |\n| --- | --- | --- | --- | --- |");
for (const [name, rewards] of Object.entries(ARMS)) {
  const folder = mkdtempSync(join(tmpdir(), "slow-judge-"));
  const steps: { calls: number; wait: number; total: number }[] = [];
  const generate = () => range(STEPS).flatMap(() => TOPICS.map((topic) => ({ topic })));
  await train(
    {
      model: process.argv[2] ?? "HuggingFaceTB/SmolLM2-135M-Instruct",
      task: { prompt: ({ topic }) => `Name one word for ${topic}. Think first.`, ...rewards },
      data: generate(),
      out: join(folder, "run"),
      tags: "guided",
      promptsPerStep: TOPICS.length,
      maxThoughtTokens: 48,
      maxAnswerTokens: 12,
      maxSteps: STEPS,
      rewardConcurrency: CONCURRENCY,
    },
    {
      onMetrics(line) {
        if (!("time/score" in line)) return;
        steps.push({ calls, wait: Number(line["time/score"]), total: Number(line.step_time) });
        calls = 0;
      },
    },
  ).finally(() => rmSync(folder, { recursive: true }));
  const usual = (part: keyof (typeof steps)[number]): number => mean(steps.slice(1).map((step) => step[part]));
  const share = `${((100 * usual("wait")) / usual("total")).toFixed(0)}%`;
  console.log(
    `| ${name} | ${usual("calls")} | ${usual("wait").toFixed(1)} | ${usual("total").toFixed(1)} | ${share} |`,
  );
}
