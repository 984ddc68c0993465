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
import { range, sum } from "../dist/util/numbers.js";

const [CONCURRENCY, STEPS] = [16, 3];
const TOPICS = ["the sea", "rain", "a cat", "Paris", "bread", "the moon", "trains", "snow"];

const judge = ({ completion }: Sample): Promise<number> => setTimeout(1000, (completion.length % 7) / 7);
const slots = pLimit(CONCURRENCY);
const ARMS = {
  "after sampling": { batchRewards: { judge: (all: Sample[]) => Promise.all(all.map((one) => slots(judge, one))) } },
  "while sampling": { rewards: { judge } },
  "while sampling, pure": { rewards: { judge }, pure: true },
};

for (const [name, rewards] of Object.entries(ARMS)) {
  const folder = mkdtempSync(join(tmpdir(), "slow-judge-"));
  const [waits, totals]: [number[], number[]] = [[], []];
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
        waits.push(Number(line["time/score"]));
        totals.push(Number(line.step_time));
      },
    },
  ).finally(() => rmSync(folder, { recursive: true }));
  const [wait, total] = [sum(waits) / STEPS, sum(totals) / STEPS];
  console.log(
    `${name}: waits ${wait.toFixed(1)} s of ${total.toFixed(1)} s a step (${((100 * wait) / total).toFixed(0)}%)`,
  );
}
