import { describe, expect, it } from "vitest";
import { importTask } from "../../src/scoring/module.js";
import { isWellFormed, splitResponse } from "../../src/scoring/sections.js";
import { file } from "../support/files.js";

describe("responses", () => {
  const sections = ["think", "answer"];
  it.each([
    ["<think> a </think>\n<answer> b </answer>", "a", "b", true],
    ["<think>a</think> b", "a", "b", false],
    ["<think>a</think><answer>b", "a", "b", false],
    ["<think>a<think></think><answer>b</answer>", "a<think>", "b", false],
    ["a", "a", "", false],
  ])("split %j", (completion, thought, answer, wellFormed) => {
    expect(splitResponse(completion, sections)).toEqual({ thought, answer });
    expect(isWellFormed(completion, sections)).toBe(wellFormed);
  });
});

describe("a task module", () => {
  it.each([
    [
      "task.ts",
      "enum N { One = 1 }\nexport default { prompt: (row: { q: string }): string => row.q, rewards: { one: () => N.One } };",
    ],
    ["task.mjs", "export default { prompt: (row) => row.q, rewards: { one: () => 1 } };"],
  ])("loads from %s", async (name, source) => {
    const task = await importTask(file(name, source));
    expect([task.prompt({ q: "x" }), task.rewards.one()]).toEqual(["x", 1]);
  });

  it.each([
    ["export default { prompt: () => '' };", "rewards"],
    ["export default { prompt: () => '', rewards: { a: () => 1 }, weights: { b: 1 } };", "weights"],
    ["export default {", "Cannot load the task"],
  ])("is refused as %j", (source, message) => expect(importTask(file("task.ts", source))).rejects.toThrow(message));
});
