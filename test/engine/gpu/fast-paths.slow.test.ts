/** Choosing the fast paths, their proof at start-up, and the check of the sampler at every step, on the stand-in. */
import { describe, expect, it, vi } from "vitest";
import { startEngine } from "../../../src/engine/runtime/engine.js";
import { doctor, inspect, train } from "../../../src/index.js";
import { openModel } from "../../../src/model/hub/model.js";
import { withProvenPaths } from "../../../src/policy/fast-paths.js";
import { silent } from "../../../src/util/events.js";
import { fixture, lines } from "../../support/files.js";
import "../../support/gpu.js";
import { cli, collector, gapsOf, smallRun } from "../../support/runs.js";
import { standIn } from "../../support/stand-in.js";

vi.mock("../../../src/engine/runtime/cuda.js", async () => {
  const { standInGraphs } = await import("../../support/stand-in.js");
  return { hasGpu: () => true, loadGraphs: async () => standInGraphs };
});

describe("fastPaths", () => {
  it.each([
    ["none", [false, false, false]],
    ["flash-attention", [false, true, false]],
    ["fp32-logits,flash-attention", [true, true, false]],
    [undefined, [true, true, true]],
  ])("%s uses those and no other", async (fastPaths, wanted) => {
    const names = new Set();
    standIn.fault = (name) => void names.add(name);
    await train(smallRun({ device: "cuda", maxSteps: 1, fastPaths }));
    expect([names.has("mm.dtype"), standIn.counts.flash > 0, standIn.counts.replays > 0]).toEqual(wanted);
  });

  it("is a flag, and refuses an unknown name, and graphs without flash attention", async () => {
    expect(cli(["doctor", "--device", "cpu", "--fast-paths", "none"]).status).toBe(0);
    await expect(inspect(smallRun({ fastPaths: "flash" }))).rejects.toThrow("some of fp32-logits, flash-attention");
    await expect(inspect(smallRun({ fastPaths: "cuda-graphs" }))).rejects.toThrow("needs flash-attention");
  });

  it("leaves doctor to check only those", async () => {
    const { ok, checks } = await doctor({ fastPaths: "fp32-logits" });
    expect([ok, checks[4].detail]).toEqual([true, "fp32 logits passed"]);
  });
});

describe("the proof", () => {
  async function warningsOf(family) {
    const [engine, hooks] = [await startEngine({ device: "cuda", dtype: "auto" }, silent), collector()];
    const { architecture } = await openModel(fixture(family, "model"), undefined, silent);
    await withProvenPaths(engine, architecture, hooks.onProgress);
    return hooks.messages.map(String);
  }

  it.each([
    ["a second bucket of rows", "qwen2", (name, [x]) => name === "silu" && x.size(0) === 32],
    ["a recurrent layer", "qwen3_5_text", (name) => name === "softplus"],
  ])("records %s", async (_, family, isBroken) => {
    expect(await warningsOf(family)).toEqual([]);
    standIn.fault = (name, args, isRecording) => void (isRecording && isBroken(name, args) && args[0].numbers());
    expect(await warningsOf(family)).toEqual([expect.stringContaining("without CUDA graphs")]);
  });

  it("stops if a fault has left the GPU unusable, and names the fast paths that passed", async () => {
    let isPoisoned = false;
    standIn.fault = (name) => {
      isPoisoned ||= name === "_flash_attention_forward";
      if (isPoisoned) throw new Error("an illegal memory access was encountered");
    };
    await expect(warningsOf("qwen2")).rejects.toThrow(/flash attention.*illegal memory.*`fastPaths: "fp32-logits"`/);
  });
});

describe("the gap between sampler and trainer", () => {
  const dropout = { loraDropout: 0.5, adapter: fixture("qwen2", "adapter") };

  it("is logged on a CPU at every step, with no importance weights", async () => {
    const run = await train(smallRun({ numIterations: 2, maxSteps: 3, temperature: 0.7, topK: 5 }));
    expect(gapsOf(run)).toEqual([0, 0, 0].map((zero) => expect.closeTo(zero, 4)));
    expect(Object.keys(lines(run.out, "metrics.jsonl")[0]).filter((name) => name.includes("ratio/m"))).toEqual([]);
  });

  it("may be wide because of dropout", async () => {
    expect(Math.min(...gapsOf(await train(smallRun(dropout))))).toBeGreaterThan(0.05);
  });

  it.each([{}, dropout])(
    "stops a run with %j if graphs go wrong after their proof, and it resumes without",
    async (changes) => {
      const run = smallRun({ device: "cuda", resume: true, ...changes });
      const onMetrics = () => Object.assign(standIn, { forgetsToReplay: true });
      await expect(train(run, { onMetrics })).rejects.toThrow(/not trained on.*`fastPaths: "none"`.*Saved step 1/s);
      expect(gapsOf(run)).toHaveLength(1);
      expect(gapsOf(await train({ ...run, fastPaths: "none" }))).toHaveLength(2);
    },
  );

  it("stops a run in fp32 at a gap that bf16 would explain", async () => {
    // Only the sampler's fused layers add LoRA with no scale.
    standIn.fault = (name, args) => (name === "addmm_" && args.length === 3 ? [...args, 1, 0.9] : undefined);
    const run = smallRun({ device: "cuda", dtype: "float32", adapter: dropout.adapter });
    await expect(train(run)).rejects.toThrow(
      /are 0\.0\d+ a token from the trainer's, and rounding explains at most 0\.010/,
    );
  });
});
