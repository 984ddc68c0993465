/** Whole runs on the device that GRPO_MA_TEST_DEVICE names, against the CPU. `npm run gpu` sets it. */
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { evaluate, sft, train } from "../../../src/index.js";
import { FAMILIES, lines, storedFloats, VISION_FAMILIES } from "../../support/files.js";
import { device, relativeError } from "../../support/models.js";
import { collector, familyRun } from "../../support/runs.js";

const moments = ({ checkpoint }) =>
  Object.entries(storedFloats(join(checkpoint, "optimizer.safetensors"))).flatMap(([name, values]) =>
    name.endsWith("exp_avg") ? values : [],
  );

// Eight thoughts fork into 48 answers, so the batch passes from one bucket of rows into others.
it.runIf(process.env.GRPO_MA_TEST_DEVICE).each(["qwen2", "gemma3_text", "qwen3_5_text"])(
  `%s samples on ${device} in bf16 what it trains on, in batches of several sizes`,
  async (family) => {
    const trees = { thoughts: 4, answers: 6, tags: "guided", maxThoughtTokens: 260, maxAnswerTokens: 24 };
    const hooks = collector();
    const { out } = await train(familyRun(family, { ...trees, device, dtype: "bfloat16", loraR: 2 }), hooks);
    const gaps = lines(out, "metrics.jsonl").map((line) => line["sampling/sampling_logp_difference/mean"]);
    expect(gaps).toHaveLength(2);
    expect(Math.max(...gaps)).toBeLessThan(0.05);
    expect(hooks.messages.filter((message) => /without (fp32|flash|CUDA)|of memory/.test(message))).toEqual([]);
  },
);

describe.runIf(process.env.GRPO_MA_TEST_DEVICE).each([...FAMILIES, ...VISION_FAMILIES])(`%s on ${device}`, (family) => {
  const run = (changes) => familyRun(family, { maxSteps: 1, maxGradNorm: 0, loraR: 2, ...changes });

  it("trains, resumes, evaluates and learns a text in bf16, and no fast path gives way", async () => {
    const [hooks, options] = [collector(), run({ device, dtype: "bfloat16", loraDropout: 0.1, resume: true })];
    await train(options, hooks);
    const { out } = await train({ ...options, maxSteps: 2 }, hooks);
    expect(lines(out, "metrics.jsonl").map((line) => line.grad_norm > 0)).toEqual([true, true]);
    const { task, data } = options;
    expect((await evaluate({ model: out, task, data, device, samples: 2 }, hooks)).metrics).toHaveProperty("pass@2");
    const taught = (changes) => {
      const { thoughts, answers, beta, ...rest } = run(changes);
      return sft(rest, hooks).then(moments);
    };
    expect(relativeError(await taught({ device, dtype: "bfloat16" }), await taught())).toBeLessThan(0.1);
    expect(hooks.messages.filter((message) => /without (fp32|flash|CUDA)|of memory/.test(message))).toEqual([]);
  });

  it("has the CPU's gradient in fp32", async () => {
    const ours = await train(run({ device, dtype: "float32" }));
    expect(relativeError(moments(ours), moments(await train(run())))).toBeLessThan(5e-3);
  });
});
