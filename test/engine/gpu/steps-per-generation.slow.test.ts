import { expect, it, vi } from "vitest";
import { train } from "../../../src/index.js";
import { paths } from "../../../src/rollout/tree.js";
import { sum } from "../../../src/util/numbers.js";
import { fixture, lines, scratch } from "../../support/files.js";
import "../../support/gpu.js";
import { load, sequenceLogProbs } from "../../support/models.js";
import { contentOf, familyRun, smallRun } from "../../support/runs.js";
import { standIn } from "../../support/stand-in.js";
import { mockVllm } from "../../support/vllm-mock.js";

vi.mock("../../../src/engine/runtime/cuda.js", async () => {
  const { standInGraphs } = await import("../../support/stand-in.js");
  return { hasGpu: () => true, loadGraphs: async () => standInGraphs };
});

it("takes a quarter of the sampler's passes for four steps, on the same prompts", async () => {
  async function counted(stepsPerGeneration) {
    let passes = 0;
    // Each pass of the sampler ends in one draw.
    standIn.fault = (name) => {
      if (name === "softmax.int") passes++;
    };
    const { out } = await train(smallRun({ device: "cuda", dtype: "float32", maxSteps: 4, stepsPerGeneration }));
    const rollouts = lines(out, "rollouts.jsonl");
    return {
      passes,
      versions: rollouts.map(({ tree }) => tree.policyVersion),
      order: [rollouts.map(({ step, row }) => [step, row]), lines(out, "metrics.jsonl").map(({ epoch }) => epoch)],
    };
  }
  const [alone, together] = [await counted(1), await counted(4)];
  // A thought has 6 tokens, and an answer 4.
  expect([alone.passes, together.passes]).toEqual([40, 10]);
  expect([together.order, together.versions]).toEqual([alone.order, Array(8).fill(0)]);
});

it.each([
  ["in this process", 0.8, async () => ({})],
  ["on a server", 1, async () => (await mockVllm({ logprobs: "raw" })).options],
])("takes a later step's ratios against the weights that sampled it, %s", async (_, temperature, sampler) => {
  const model = fixture("qwen2", "model");
  const loss = { beta: 0, temperature, topK: 20, promptsPerStep: 1, tags: "guided", learningRate: 0.01 };
  const { out } = await train(smallRun({ ...(await sampler()), ...loss, stepsPerGeneration: 2, saveSteps: 1 }));
  const [before, now] = [await load({ model }), await load({ model, adapter: `${out}/checkpoint-1` })];
  const { tree } = lines(out, "rollouts.jsonl")[1];
  // A thought that ends the turn has empty answers, which add nothing.
  const sampled = paths(tree).filter((path) => path.at(-1).tokens.length > 0);
  const losses = sampled.map((path) => {
    const { logprobs, advantage } = path.at(-1);
    const tokens = [...tree.tokens, ...path.flatMap((node) => node.tokens)];
    const [old, present] = [before, now].map((policy) =>
      sequenceLogProbs(policy, tokens, temperature)
        .slice(-logprobs.length)
        .filter((_, i) => logprobs[i] !== null),
    );
    const ratios = present.map((value, i) => Math.exp(value - old[i]));
    const gains = ratios.map((r) => Math.min(r * advantage, Math.min(Math.max(r, 0.8), 1.28) * advantage));
    return -sum(gains) / gains.length / (path.length === 1 ? 3 : 6);
  });
  const line = lines(out, "metrics.jsonl")[1];
  expect(line["clip_ratio/region_mean"]).toBeGreaterThan(0);
  expect(line.loss).toBeCloseTo(sum(losses), 3);
});

it.each([
  ["qwen2", { numIterations: 2, answers: "auto", resampleRounds: 1, maxSteps: 7 }],
  ["qwen2_5_vl", { maxSteps: 3 }],
])("resumes %s exactly while trees are waiting", async (family, changes) => {
  const options = familyRun(family, { ...changes, stepsPerGeneration: 3, promptsPerStep: 1, loraR: 2, resume: true });
  const whole = await train({ ...options, out: scratch("whole") });
  await train({ ...options, maxSteps: 1 });
  expect(contentOf(await train(options))).toEqual(contentOf(whole));
});

it("refuses a server whose log-probabilities cannot stand for the old policy", async () => {
  const served = { ...(await mockVllm()).options, stepsPerGeneration: 2, vllmImportanceSamplingCorrection: false };
  await expect(train(smallRun({ ...served, topK: 5 }))).rejects.toThrow("--logprobs-mode raw_logprobs");
  await expect(train(smallRun({ ...served, topP: 0.9, temperature: 0.7 }))).rejects.toThrow("`stepsPerGeneration`");
});
