import { expect, it } from "vitest";
import { train } from "../../../src/index.js";
import { fixture, lines } from "../../support/files.js";
import { device, relativeError } from "../../support/models.js";
import { collector, gapsOf, gradientOf, smallRun } from "../../support/runs.js";
import { expectRewardToRise } from "../../train/learning.js";
import { expectNoPathGaveWay, IN_BF16, IN_FP32, ONE_STEP, onDevice } from "./runs.js";

onDevice(`training on ${device}`, () => {
  it("raises the reward in bf16", () => expectRewardToRise(IN_BF16));

  it.each([
    ["4-bit weights", { loadIn4bit: true }],
    ["8-bit weights", { loadIn8bit: true }],
    ["every weight trained", { usePeft: false, loraR: undefined, learningRate: 1e-4 }],
    ["a teacher", { model: fixture("llama", "model"), teacher: fixture("granite", "model") }],
    ["trees that are cut into micro-batches", { microBatchTokens: 32 }],
  ])("has the CPU's gradient in fp32 with %s, and takes two steps in bf16", async (_, changes) => {
    const [run, hooks] = [(more) => smallRun({ ...ONE_STEP, ...changes, ...more }), collector()];
    expect(relativeError(gradientOf(await train(run(IN_FP32))), gradientOf(await train(run())))).toBeLessThan(5e-3);
    const gaps = gapsOf(await train(run({ ...IN_BF16, maxSteps: 2 }), hooks));
    expect(gaps.map((gap) => gap < 0.05)).toEqual([true, true]);
    expectNoPathGaveWay(hooks);
  });

  it.each([{}, { usePeft: false }])("finds the CPU's learning rate with %j", async (changes) => {
    // A low temperature makes the small random model easy to move, so that the rate stays under its cap.
    const shared = { learningRate: "auto", temperature: 0.1, thoughts: 6, maxSteps: 1, ...changes };
    const rateOn = async (machine) =>
      lines((await train(smallRun({ ...shared, ...machine }))).out, "metrics.jsonl")[0].learning_rate;
    const wanted = await rateOn();
    expect(wanted).toSatisfy((rate) => rate > 0 && rate < 1e-2);
    expect(await rateOn(IN_FP32)).toBe(wanted);
    // In bf16 the samples differ, and so does the rate, a little.
    expect(Math.abs(Math.log((await rateOn(IN_BF16)) / wanted))).toBeLessThan(Math.log(2));
  });
});
