import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { loadModel, plan, score, train, UserError } from "../../src/index.js";
import { scratch } from "../support/files.js";
import { cli, collector, letters, smallRun } from "../support/runs.js";

const failureOf = (work) =>
  work.then(
    () => expect.unreachable(),
    (error) => error,
  );
const rewarding = (accuracy) => ({ ...letters, rewards: { accuracy } });

it.each([
  ["BAD_OPTION", { maxSteps: 0 }, "`maxSteps` cannot be 0"],
  ["BAD_TASK", { task: "mathh" }, "neither a file nor"],
  ["BAD_DATA", { task: "math", data: [{ a: 1 }] }, "`columns` can map them"],
  ["BAD_DATA", { task: undefined }, "`task` is required"],
  ["BAD_DATA", { maxPromptTokens: 2 }, 'Raise `maxPromptTokens`, or pass `longPrompts: "skip"`'],
  ["BAD_MODEL", { model: import.meta.dirname }, "config.json"],
  ["OUT_EXISTS", { out: import.meta.dirname }, "another `out`"],
  ["OUT_OF_MEMORY", { memoryGb: 0.001 }, "Pass `memoryGb: "],
  ["REWARD_FAILED", { task: rewarding(() => "yes") }, "finite number"],
  ["REWARD_TIMEOUT", { task: rewarding(() => new Promise(() => {})), rewardTimeout: 0.01 }, "`rewardTimeout` sets"],
])("rejects with %s for %j", async (code, changes, words) => {
  const error = await failureOf(train(smallRun(changes)));
  expect(error).toBeInstanceOf(UserError);
  expect([error.code, error.message]).toEqual([code, expect.stringContaining(words)]);
  expect(error.stack).not.toMatch(/ --[a-z]/);
});

it("names flags in the command", () => {
  expect(cli(["score", "--task", "math", "--seed", "-1"]).stderr).toContain("--seed cannot be -1");
});

it("names options in warnings, and in a loaded model's errors", async () => {
  const { messages, onProgress } = collector();
  const { model: folder } = smallRun();
  using model = await loadModel({ model: folder, device: "cpu", temperature: 0, topK: 3 }, { onProgress });
  expect(messages.join()).toMatch(/`topK`.*`temperature: 0`/);
  await expect(model.generate("a", { topP: 2 })).rejects.toThrow("`topP` cannot be 2");
});

it("leaves flags in the user's paths and in what a reward throws", async () => {
  const out = scratch("my --seed 1 run");
  mkdirSync(out);
  writeFileSync(join(out, "notes"), "");
  await expect(train(smallRun({ out }))).rejects.toThrow(
    `${out} already exists and is not a run folder. Choose another \`out\`.`,
  );
  for (const thrown of [new Error("judge needs --model x"), new UserError("judge needs --model x")]) {
    const task = rewarding(() => Promise.reject(thrown));
    const error = await failureOf(
      score({ task, data: [{ question: "a" }], predictions: [{ row: 0, completion: "" }] }),
    );
    expect(error).toMatchObject({ code: "REWARD_FAILED", message: expect.stringMatching(/judge needs --model x$/) });
  }
});

it("rewords only its own advice on a hook's error, which keeps its identity", async () => {
  const thrown = Object.assign(new RangeError("my --seed is odd"), { code: "MINE" });
  const error = await failureOf(train(smallRun(), { onMetrics: () => Promise.reject(thrown) }));
  expect(error).toBe(thrown);
  expect([error.code, error.message]).toEqual([
    "MINE",
    "my --seed is odd\nSaved step 1. Pass `resume: true` to go on.",
  ]);
});

it("refuses to plan for a task with no tags", async () => {
  await expect(plan(smallRun({ task: { ...letters, sections: [] } }))).rejects.toMatchObject({ code: "BAD_TASK" });
});
