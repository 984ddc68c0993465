import { expect, it } from "vitest";
import { train } from "../../src/index.js";
import { leafPaths } from "../../src/rollout/tree.js";
import { range } from "../../src/util/numbers.js";
import { dataFile, lines, scratch } from "../support/files.js";
import { contentOf, letters, smallRun } from "../support/runs.js";

it("replaces flat groups with new prompts, and resumes exactly", async () => {
  const task = { ...letters, rewards: { some: (sample) => (sample.row.flat ? 0 : letters.rewards.accuracy(sample)) } };
  const data = dataFile(range(8).map((i) => ({ question: `q${i}`, flat: i % 2 === 0 })));
  const options = smallRun({ task, data, resampleRounds: 8, maxSteps: 4, lossType: "dapo" });
  const whole = await train({ ...options, out: scratch("whole") });
  expect(lines(whole.out, "rollouts.jsonl").map(({ row }) => row % 2)).toEqual(Array(8).fill(1));
  expect(lines(whole.out, "metrics.jsonl")[3].epoch).toBeGreaterThan(1);
  await train({ ...options, maxSteps: 2 });
  expect(contentOf(await train({ ...options, resume: true }))).toEqual(contentOf(whole));
});

it("trains on the length penalty, which alone tells responses of one reward apart", async () => {
  const task = { ...letters, rewards: { constant: () => 1 } };
  const limits = { maxThoughtTokens: 100, maxAnswerTokens: 50, softPunishCache: 140, thoughts: 8, maxSteps: 1 };
  const { out } = await train(smallRun({ task, ...limits, beta: 0 }));
  const sampled = (path) => path.flatMap((each) => each.logprobs).length;
  for (const path of lines(out, "rollouts.jsonl").flatMap(({ tree }) => leafPaths(tree))) {
    expect(path.at(-1).reward).toBeCloseTo(1 + Math.min(0, (10 - sampled(path)) / 140), 12);
  }
  expect(lines(out, "metrics.jsonl")[0].grad_norm).toBeGreaterThan(0);
});
