/** Whole runs on the device that GRPO_MA_TEST_DEVICE names, against the CPU. `npm run gpu` sets it. */
import { describe, expect, it } from "vitest";
import { evaluate, sft, train } from "../../../src/index.js";
import { lines } from "../../support/files.js";
import { device, relativeError } from "../../support/models.js";
import { collector, FOR_SFT, familyRun, gradientOf } from "../../support/runs.js";

export const onDevice = describe.runIf(process.env.GRPO_MA_TEST_DEVICE);
export const ONE_STEP = { maxSteps: 1, maxGradNorm: 0, loraR: 2 };
export const IN_BF16 = { device, dtype: "bfloat16" };
export const IN_FP32 = { device, dtype: "float32" };

export function expectNoPathGaveWay({ messages }) {
  expect(messages.filter((message) => /without (fp32|flash|CUDA)|of memory/.test(message))).toEqual([]);
}

export function testFamilies(families) {
  onDevice.each(families)(`%s on ${device}`, (family) => {
    const run = (changes) => familyRun(family, { ...ONE_STEP, ...changes });

    it("trains, resumes, evaluates and learns a text in bf16, and no fast path gives way", async () => {
      const [hooks, options] = [collector(), run({ ...IN_BF16, loraDropout: 0.1, resume: true })];
      await train(options, hooks);
      const { out } = await train({ ...options, maxSteps: 2 }, hooks);
      expect(lines(out, "metrics.jsonl").map((line) => line.grad_norm > 0)).toEqual([true, true]);
      const { task, data } = options;
      expect((await evaluate({ model: out, task, data, device, samples: 2 }, hooks)).metrics).toHaveProperty("pass@2");
      const taught = async (changes) => gradientOf(await sft(run({ ...FOR_SFT, ...changes }), hooks));
      expect(relativeError(await taught(IN_BF16), await taught())).toBeLessThan(0.1);
      expectNoPathGaveWay(hooks);
    });

    it("has the CPU's gradient in fp32", async () => {
      expect(relativeError(gradientOf(await train(run(IN_FP32))), gradientOf(await train(run())))).toBeLessThan(5e-3);
    });
  });
}
