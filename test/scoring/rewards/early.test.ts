/** Rewards that start while the sampler runs, and pure ones that equal siblings share. */
import { setTimeout } from "node:timers/promises";
import { expect, it } from "vitest";
import { train } from "../../../src/index.js";
import { SingleCalls } from "../../../src/scoring/rewards/single-calls.js";
import { lines } from "../../support/files.js";
import { contentOf, letters, smallRun } from "../../support/runs.js";

const { accuracy } = letters.rewards;

it("scores a whole tree while others decode, and trains as it does on rewards that wait for the step", async () => {
  const long = { thoughts: 2, answers: 1, promptsPerStep: 5, maxThoughtTokens: 200, maxAnswerTokens: 2, maxSteps: 1 };
  // Each turn of the event loop is one pass of the sampler.
  let [turns, isOver] = [0, false];
  const count = () => isOver || setImmediate(count, turns++);
  count();
  const [startedAt, batches] = [[], []];
  const rewards = {
    accuracy(sample) {
      startedAt.push(turns);
      return accuracy(sample);
    },
  };
  const early = await train(smallRun({ ...long, task: { ...letters, rewards } }));
  isOver = true;
  expect(startedAt.at(-1) - startedAt[0]).toBeGreaterThan(10);
  const batchRewards = { accuracy: (all) => batches.push(all.length) && all.map(accuracy) };
  const late = await train(smallRun({ ...long, task: { prompt: letters.prompt, batchRewards } }));
  expect(batches).toEqual([10]);
  expect(contentOf(early)).toEqual(contentOf(late));
});

it("calls a pure reward once for equal siblings, and any other reward for each", async () => {
  const calls = { once: 0, each: 0, batch: 0 };
  const task = {
    prompt: letters.prompt,
    rewards: { once: () => ++calls.once, each: () => ++calls.each },
    batchRewards: { batch: (all) => all.map(() => ++calls.batch) },
    pure: ["once"],
  };
  const { out } = await train(smallRun({ task, topK: 1, maxSteps: 1 }));
  expect(calls).toEqual({ once: 2, each: 12, batch: 12 });
  for (const { tree } of lines(out, "rollouts.jsonl")) {
    expect(new Set(tree.children.flatMap(({ children }) => children.map(({ rewards }) => rewards.once))).size).toBe(1);
  }
  await expect(train(smallRun({ task: { ...task, pure: ["onse"] } }))).rejects.toThrow(/names a reward/);
});

it.each([
  ["built-in", 0, 5000, 1],
  ["built-in", 0, 5, 0],
  ["object", 0, 5000, 0],
])(
  "a %s reward that gave %d after %d ms beside the sampler ends as %d",
  async (origin, first, milliseconds, wanted) => {
    const results = [first, 1];
    const calls = new SingleCalls(() => setTimeout(1, { values: [results.shift()], milliseconds }));
    const response = { source: { task: { origin, task: {} } }, sample: { completion: "a" } };
    calls.begin("accuracy", response);
    expect(await calls.valuesOf("accuracy", response)).toEqual([wanted]);
  },
);
