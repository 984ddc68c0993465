/** Group rewards in a module's thread, on several ranks, and on more responses than are sampled in one call. */
import { expect, it } from "vitest";
import { evaluate } from "../../../src/index.js";
import { leaves } from "../../../src/rollout/tree.js";
import { range } from "../../../src/util/numbers.js";
import { dataFile, file, lines, scratch } from "../../support/files.js";
import { start } from "../../support/ranks.js";
import { CLI, ROWS, smallCommand, smallRun } from "../../support/runs.js";

// A function cannot be copied out of the thread.
const task = () =>
  file(
    "task.mjs",
    `export default {
      prompt: (row) => row.question,
      groupRewards: { place: (group) => group.map((_, score) => ({ score, metadata: { format() {} } })) },
    };`,
  );
const limits = { maxThoughtTokens: 1, maxAnswerTokens: 1 };

it("gives two ranks with one prompt the trees and the gradient of one process", async () => {
  const runs = [];
  for (const nproc of [1, 2]) {
    const { words, out } = smallCommand({ task: task(), promptsPerStep: 1, maxSteps: 1 });
    const { status, stderr } = await start([...words, "--nproc", `${nproc}`]).done;
    expect(status, stderr).toBe(0);
    const found = leaves(lines(out, "rollouts.jsonl")[0].tree);
    expect(found.map(({ reward }) => reward)).toEqual(range(6));
    runs.push({ tokens: found.map(({ tokens }) => tokens), norm: lines(out, "metrics.jsonl")[0].grad_norm });
  }
  expect(runs[1]).toEqual({ tokens: runs[0].tokens, norm: expect.closeTo(runs[0].norm, 4) });
});

it("evaluates one row's samples as one group on two ranks", async () => {
  const [{ model }, out] = [smallRun(), scratch("rows.jsonl")];
  const recipe = { model, task: task(), data: dataFile(ROWS.slice(0, 1)), ...limits, samples: 4, out, threads: 1 };
  const words = [process.execPath, CLI, "eval", file("recipe.json", JSON.stringify(recipe)), "--nproc", "2"];
  const { status, stderr, stdout } = await start(words).done;
  expect(status, stderr).toBe(0);
  expect(stdout).not.toMatch(/NaN/);
  expect(lines(out).map(({ reward }) => reward)).toEqual([null, 0, 1, 2, 3]);
});

it("divides no group between two calls of the sampler", async () => {
  const { model } = smallRun();
  const options = { model, task: task(), data: ROWS.slice(0, 2), ...limits, samples: 520, withSamples: true };
  const { samples } = await evaluate(options);
  expect(samples.map(({ reward }) => reward)).toEqual([null, null, ...range(520), ...range(520)]);
});
