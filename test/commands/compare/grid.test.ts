import { expect, it } from "vitest";
import { designOf } from "../../../src/commands/compare/arms.js";

const armsOf = (options) => designOf({ model: "m", task: "math", out: "o", ...options }).arms;

it("makes an arm of each combination, with no arms written", () => {
  const arms = armsOf({ beta: [0, 0.04], loraR: [8, null], data: ["a", "b"] });
  expect(arms.map(({ name, settings }) => [name, settings.beta, settings.loraR, settings.data])).toEqual([
    ["beta=0 lora_r=8", 0, 8, ["a", "b"]],
    ["beta=0 lora_r=default", 0, undefined, ["a", "b"]],
    ["beta=0.04 lora_r=8", 0.04, 8, ["a", "b"]],
    ["beta=0.04 lora_r=default", 0.04, undefined, ["a", "b"]],
  ]);
});

it("expands each arm by the lists that reach it, and pairs a pupil with its teacher", () => {
  const arms = { A: {}, B: { learningRate: 3, data: [["a"], ["a", "b"]] }, S: { command: "sft", fromRun: "A" } };
  expect(armsOf({ learningRate: [1, 2], arms }).map(({ name, learnsFrom }) => [name, learnsFrom])).toEqual([
    ["A learning_rate=1", undefined],
    ["A learning_rate=2", undefined],
    ["B data=a", undefined],
    ["B data=a+b", undefined],
    ["S learning_rate=1", "A learning_rate=1"],
    ["S learning_rate=2", "A learning_rate=2"],
  ]);
});

it("keeps long values apart in short names", () => {
  const names = armsOf({ systemPrompt: ["a", "b"].map((end) => "Think.\n".repeat(50) + end) }).map(({ name }) => name);
  expect(new Set(names).size).toBe(2);
  expect(names[0]).toMatch(/^system_prompt=.{10,50}$/);
});

it.each([
  [{}, /expected a name and settings for each arm/],
  [{ thoughts: [2, 0] }, /Arm "thoughts=0": `thoughts` cannot be 0/],
  [{ thoughts: [2, 2] }, /would share the folder/],
  [{ thoughts: Array(20).fill(2), answers: Array(20).fill(2) }, /more than 256 arms/],
  [{ arms: { A: { beta: [0, 1] }, S: { command: "sft", fromRun: "A" } } }, /Those are: A beta=0; A beta=1/],
])("refuses %j", (options, message) => expect(() => armsOf(options)).toThrow(message));
