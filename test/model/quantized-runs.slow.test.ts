/** Whole runs on quantised weights. The peer is the same run on a dense copy of their values. */
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it, vi } from "vitest";
import { evaluate, exportModel, generate, loadModel, train } from "../../src/index.js";
import { ALL_TEXT_FAMILIES, ALL_VISION_FAMILIES, fixture, json, scratch, storedFloats } from "../support/files.js";
import { oneStep } from "../support/gpu.js";
import { largestGap, load, relativeError, sequenceLogProbs } from "../support/models.js";
import { quantizedModel } from "../support/quantized.js";
import { start } from "../support/ranks.js";
import { contentOf, familyRun, gradientOf, smallCommand, smallRun } from "../support/runs.js";
import { standIn } from "../support/stand-in.js";

vi.mock("../../src/engine/runtime/cuda.js", async () => {
  const { standInGraphs } = await import("../support/stand-in.js");
  return { hasGpu: () => true, loadGraphs: async () => standInGraphs };
});

const dense = fixture("qwen2", "model");
const exported = async (options) => (await exportModel({ ...options, out: scratch("merged") })).out;
const weightsIn = (folder) => storedFloats(join(folder, "model.safetensors"));
const TOKENS = [5, 80, 13, 250, 7, 99, 41];

it.each(
  [...ALL_TEXT_FAMILIES, ...ALL_VISION_FAMILIES].map((family, i) => [
    family,
    i % 3 === 2 ? "loadIn8bit" : "loadIn4bit",
  ]),
)(
  "%s with %s samples and learns as its dequantised copy does, on the CPU and on a GPU's stand-in",
  async (family, flag) => {
    const [model, options] = [fixture(family, "model"), familyRun(family, { ...oneStep, dtype: "float32" })];
    const copy = await exported({ model, [flag]: true });
    expect(weightsIn(copy)).not.toEqual(weightsIn(await exported({ model })));
    const wanted = gradientOf(await train({ ...options, model: copy }));
    const on = async (device) => gradientOf(await train({ ...options, out: scratch("run"), device, [flag]: true }));
    expect(await on("cpu")).toEqual(wanted);
    expect(relativeError(await on("cuda"), wanted)).toBeLessThan(1e-4);
  },
);

it("trains and resumes on the stand-in in bf16, with every fast path, as the dequantised copy does", async () => {
  const options = smallRun({ device: "auto", loadIn4bit: true, loraR: 2 });
  const whole = await train({ ...options, out: scratch("whole") });
  standIn.reset();
  await train({ ...options, maxSteps: 1 });
  expect([standIn.counts.flash > 0, standIn.counts.replays > 0]).toEqual([true, true]);
  expect(contentOf(await train({ out: options.out, task: options.task, resume: true, maxSteps: 2 }))).toEqual(
    contentOf(whole),
  );
});

describe("a 4-bit run", () => {
  it("gives its values to every later command, and to its export", async () => {
    const options = smallRun({ loadIn4bit: true, learningRate: 0.02 });
    const { out, checkpoint } = await train(options);
    const merged = await exported({ model: out });
    const trained = sequenceLogProbs(await load({ model: checkpoint, loadIn4bit: true }), TOKENS);
    expect(largestGap(sequenceLogProbs(await load({ model: merged }), TOKENS), trained)).toBeLessThan(1e-4);
    expect(readFileSync(join(merged, "README.md"), "utf8")).toContain("quantised to 4 bits");
    const ontoOriginal = await exported({ model: out, loadIn4bit: false });
    expect(weightsIn(ontoOriginal)).toEqual(
      weightsIn(await exported({ model: dense, adapter: out, loadIn4bit: false })),
    );
    expect(largestGap(sequenceLogProbs(await load({ model: ontoOriginal }), TOKENS), trained)).toBeGreaterThan(0.01);

    const { task, data } = options;
    const common = { device: "cpu", maxThoughtTokens: 12, maxAnswerTokens: 8 };
    const COMMANDS = {
      generate: (source) => generate({ ...common, ...source, task, data }),
      evaluate: async (source) => (await evaluate({ ...common, ...source, task, data, samples: 4 })).metrics,
      async loadModel(source) {
        using model = await loadModel({ ...common, ...source });
        return await model.generate("hello");
      },
      train: async (source) => gradientOf(await train(smallRun({ ...source, maxSteps: 1 }))),
    };
    for (const [name, command] of Object.entries(COMMANDS)) {
      const inherited = await command({ model: checkpoint });
      expect(inherited, name).toEqual(await command({ model: out, loadIn4bit: true }));
      expect(inherited, name).not.toEqual(await command({ model: out, loadIn4bit: false }));
    }
    await expect(train({ ...options, resume: true, loadIn4bit: false })).rejects.toThrow("`loadIn4bit` was true");
    await expect(evaluate({ model: out, task, data, useVllm: true })).rejects.toThrow("`loadIn4bit: false`");
  });

  it("is the same on two ranks, from the flag, as in one process on bitsandbytes' checkpoint", async () => {
    const { words, threads, ...options } = smallCommand(oneStep);
    const { status, stderr } = await start([...words, "--load-in-4bit", "--nproc", "2"]).done;
    expect(status, stderr).toBe(0);
    const alone = await train({ ...options, model: quantizedModel("nf4"), out: scratch("alone") });
    const ranks = gradientOf({ checkpoint: join(options.out, "checkpoint-1") });
    expect(relativeError(ranks, gradientOf(alone))).toBeLessThan(1e-4);
  });
});

it.each(["nf4-double", "fp8-tiles"])(
  "a checkpoint in %s is exported, and fully trained, as dense weights",
  async (kind) => {
    const model = quantizedModel(kind);
    const copy = await exported({ model });
    const full = async (from) => (await train(smallRun({ model: from, usePeft: false, maxSteps: 1 }))).checkpoint;
    const trained = await full(model);
    expect(weightsIn(trained)).toEqual(weightsIn(await full(copy)));
    for (const folder of [copy, trained]) expect(json(folder, "config.json")).not.toHaveProperty("quantization_config");
  },
);
