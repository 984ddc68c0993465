import { existsSync } from "node:fs";
import { expect, it } from "vitest";
import { train } from "../../src/index.js";
import { resolve } from "../../src/setup/resolve.js";
import { silent } from "../../src/util/events.js";
import { letters, smallRun } from "../support/runs.js";

it("gives frozen settings, leaves the caller's options as they are, and writes nothing", async () => {
  const options = smallRun({ task: { ...letters, sections: [] }, loraTargetModules: ["q_proj"] });
  const { settings } = await resolve("train", options, silent);
  expect([settings.think, options.think, existsSync(options.out)]).toEqual([false, undefined, false]);
  expect(() => Object.assign(settings, { beta: 1 })).toThrow(TypeError);
  expect(() => settings.loraTargetModules.push("v_proj")).toThrow(TypeError);
  expect(Object.isFrozen(options.loraTargetModules)).toBe(false);
});

it.each([
  [4, "with a thought", {}],
  [4, "with a thought under plain GRPO", { algorithm: "grpo" }],
  [8, "with no thought", { think: false }],
  [8, "for a task with no tags", { task: { ...letters, sections: [] } }],
  [4, "with no thought where results branch", { think: false, branchAfter: ["result"] }],
  [4, "with no thought if that is asked for", { think: false, thoughts: 4 }],
])("has %d thoughts %s", async (wanted, _, changes) => {
  const options = smallRun({ thoughts: undefined, answers: undefined, ...changes });
  expect((await resolve("train", options, silent)).settings.thoughts).toBe(wanted);
});

it("lets the options win over the model's run, and that over the defaults, by each setting's own rule", async () => {
  const own = { tags: "guided", beta: 0, algorithm: "grpo", columns: { a: "question" }, where: "answer=4" };
  const { out } = await train(smallRun({ ...own, task: "math", maxSteps: 1, validationSplit: 1 }));
  const settingsOf = async (command, options) => (await resolve(command, { model: out, ...options }, silent)).settings;
  const picked = ({ tags, algorithm, columns, where }) => [tags, algorithm, columns, where];
  expect(picked(await settingsOf("inspect"))).toEqual(["guided", "grpo-ma", undefined, undefined]);
  expect(picked(await settingsOf("eval"))).toEqual(["guided", "grpo", own.columns, own.where]);
  expect(picked(await settingsOf("eval", { data: "b.jsonl" }))).toEqual(["guided", "grpo", own.columns, undefined]);
  expect(picked(await settingsOf("generate", { task: "code", tags: "free" }))).toEqual([
    "free",
    "grpo",
    undefined,
    undefined,
  ]);
});
