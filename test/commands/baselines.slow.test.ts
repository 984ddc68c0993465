import { describe, expect, it } from "vitest";
import { readRecipe } from "../../src/config/recipe.js";
import { generate, sft, train } from "../../src/index.js";
import { dataFile, fixture, lines, scratch } from "../support/files.js";
import { ROWS } from "../support/runs.js";

describe("the baselines' recipes", () => {
  const tiny = (name, command, changes) => ({
    ...readRecipe(`recipes/${name}.yaml`, command),
    ...{ model: fixture("qwen2/model"), data: dataFile(ROWS), out: scratch("run"), device: "cpu", maxSteps: 1 },
    ...{ maxThoughtTokens: 24, maxAnswerTokens: 40, ...changes },
  });
  const greedy = async (model) =>
    (await generate({ model, data: dataFile(ROWS.slice(0, 1)), temperature: 0, device: "cpu" }))[0].completion;
  const fast = { usePeft: false, loraDropout: 0, learningRate: 0.01, promptsPerStep: 5, maxSteps: 80 };

  it.each([
    ["grpo", 64, "<analysis>"],
    ["grpo-nothink", 40, "<answer>"],
  ])("%s samples whole responses", async (name, limit, opening) => {
    const [{ tree }] = lines((await train(tiny(name, "train", { tags: "guided" }))).out, "rollouts.jsonl");
    expect(tree.children.map((leaf) => [leaf.children, leaf.text.startsWith(opening)])).toEqual(
      Array(4).fill([undefined, true]),
    );
    expect(Math.max(...tree.children.map((leaf) => leaf.logprobs.filter((lp) => lp !== null).length))).toBe(limit);
  });

  it("sft teaches the label alone", async () => {
    expect(await greedy((await sft(tiny("sft", "sft", fast))).out)).toBe("<answer>4</answer>");
  });

  it("cot-sft teaches only what succeeded in a GRPO-MA run", async () => {
    const response = (value) => `<analysis>a</analysis><process>b</process><answer>${value}</answer>`;
    const mixed = dataFile(ROWS.flatMap((row) => [4, 5, 5].map((value) => ({ ...row, completion: response(value) }))));
    const warm = await sft(tiny("sft", "sft", { ...fast, think: true, data: mixed, promptsPerStep: 15 }));
    expect(await greedy(warm.out)).toBe(response(5));
    const run = await train(tiny("grpo-ma", "train", { model: warm.out, promptsPerStep: 5 }));
    expect(await greedy((await sft(tiny("cot-sft", "sft", { ...fast, fromRun: run.out }))).out)).toBe(response(4));
    await expect(sft(tiny("cot-sft", "sft", { fromRun: run.out, data: mixed }))).rejects.toThrow(
      "trained on other rows",
    );
  });
});
