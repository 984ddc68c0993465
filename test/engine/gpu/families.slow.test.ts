import { beforeEach, describe, expect, it, vi } from "vitest";
import { evaluate, sft, train } from "../../../src/index.js";
import { ALL_TEXT_FAMILIES, ALL_VISION_FAMILIES, FAMILIES, SLOW_TEXT_FAMILIES, scratch } from "../../support/files.js";
import { oneStep } from "../../support/gpu.js";
import { relativeError } from "../../support/models.js";
import { collector, contentOf, familyRun, gradientOf } from "../../support/runs.js";
import { standIn } from "../../support/stand-in.js";

vi.mock("../../../src/engine/runtime/cuda.js", async () => {
  const { standInGraphs } = await import("../../support/stand-in.js");
  return { hasGpu: () => true, loadGraphs: async () => standInGraphs };
});

// The fast paths' proof takes longer than these runs, so each test makes it once.
const proof = vi.hoisted(() => ({ paths: undefined }));
vi.mock("../../../src/policy/fast-paths.js", async (original) => {
  const { withProvenPaths } = await original();
  return {
    async withProvenPaths(engine, ...rest) {
      if (!engine.flash) return withProvenPaths(engine, ...rest);
      proof.paths ??= await withProvenPaths(engine, ...rest);
      const { flash, graphs, wideProduct } = proof.paths;
      return { ...engine, flash, graphs, wideProduct };
    },
  };
});
beforeEach(() => {
  proof.paths = undefined;
});

describe.each([...ALL_TEXT_FAMILIES, ...ALL_VISION_FAMILIES])("%s", (family) => {
  const isVision = ALL_VISION_FAMILIES.includes(family);
  const run = (changes) => familyRun(family, changes);

  // test/engine/gpu/decoding.isolated.test.ts holds the plain path of the quick tests' text families to the CPU.
  const isThorough = isVision || SLOW_TEXT_FAMILIES.includes(family) || FAMILIES.includes(family);

  if (isThorough)
    it("has the CPU's gradient and scores in fp32, on the plain path", async () => {
      const evaluated = (device) => run({ ...oneStep, device, dtype: "float32", validationSplit: 1 });
      const [wanted, ours] = [await train(evaluated("cpu")), await train(evaluated("cuda"))];
      expect(relativeError(gradientOf(ours), gradientOf(wanted))).toBeLessThan(1e-4);
      expect(ours.evaluations).toEqual(wanted.evaluations);
      expect([standIn.counts.calls > 0, standIn.counts.flash]).toEqual([true, 0]);
    });

  it("trains, resumes, evaluates and learns a text in bf16, with every fast path", async () => {
    const hooks = collector();
    const options = run({ device: "auto", loraR: 2, loraDropout: 0.1, resume: true });
    const whole = await train({ ...options, out: scratch("whole") }, hooks);
    standIn.reset();
    await train({ ...options, maxSteps: 1 }, hooks);
    expect([standIn.counts.flash > 0, standIn.counts.replays > 0]).toEqual([true, !/_moe|^gemma4$/.test(family)]);
    expect(contentOf(await train(options, hooks))).toEqual(contentOf(whole));
    const { task, data } = options;
    if (isThorough)
      expect((await evaluate({ model: whole.out, task, data, samples: 2 }, hooks)).metrics).toHaveProperty("pass@2");

    const taught = (device) => {
      const { thoughts, answers, beta, ...rest } = run({ ...oneStep, device });
      return sft(rest, hooks);
    };
    expect(relativeError(gradientOf(await taught("cuda")), gradientOf(await taught("cpu")))).toBeLessThan(0.1);
    expect(hooks.messages.filter((message) => /without|memory/.test(message))).toEqual([]);
  });
});
