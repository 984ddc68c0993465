import { describe, expect, it, vi } from "vitest";
import { startEngine } from "../../../src/engine/runtime/engine.js";
import { bridge } from "../../../src/engine/tensor/bridge.js";
import { inspect, train } from "../../../src/index.js";
import { silent } from "../../../src/util/events.js";
import { dataFile, lines } from "../../support/files.js";
import { oneStep } from "../../support/gpu.js";
import { largestGap, relativeError } from "../../support/models.js";
import { collector, gradientOf, ROWS, smallRun } from "../../support/runs.js";
import { standIn } from "../../support/stand-in.js";

vi.mock("../../../src/engine/runtime/cuda.js", async () => {
  const { standInGraphs } = await import("../../support/stand-in.js");
  return { hasGpu: () => true, loadGraphs: async () => standInGraphs };
});

const GAP = "sampling/sampling_logp_difference/mean";

describe("choosing the device", () => {
  it("takes fp32 and the plain path on a GPU with no bf16, and a share of its free memory", async () => {
    Object.assign(standIn, { capability: 75, available: 5e9 });
    const dtypes = new Set();
    standIn.fault = (_, args) => void dtypes.add(args.find((value) => value === "bfloat16"));
    const { memory } = await inspect(smallRun({ device: "auto" }));
    expect([memory.budget, standIn.counts.flash, [...dtypes]]).toEqual([4e9, 0, [undefined]]);
  });

  it("has NCCL throw its faults under torchrun too, and segments grow unless the user has set the allocator", async () => {
    const variablesAfter = async (own) => {
      const given = {
        TORCH_NCCL_ASYNC_ERROR_HANDLING: "1",
        PYTORCH_ALLOC_CONF: own,
        PYTORCH_CUDA_ALLOC_CONF: undefined,
      };
      for (const [name, value] of Object.entries(given)) vi.stubEnv(name, value);
      await startEngine({ device: "cuda", dtype: "float32" }, silent);
      return Object.keys(given).map((name) => process.env[name]);
    };
    expect(await variablesAfter()).toEqual(["2", undefined, "expandable_segments:True"]);
    expect(await variablesAfter("max_split_size_mb:512")).toEqual(["2", "max_split_size_mb:512", undefined]);
  });

  it("refuses a GPU whose driver is too old, with the cure", async () => {
    standIn.versions = [12_040, 13_000];
    await expect(train(smallRun({ device: "auto" }))).rejects.toThrow(/CUDA 12.4.*driver 580.*`device: "cpu"`/);
  });
});

describe("a fast path gives way", () => {
  const flashWith = (change) => (name, args) => (name === "_flash_attention_forward" ? change(args) : undefined);
  const thrower = (wanted) => (name) => {
    if (name === wanted) throw new Error("no kernel image is available");
  };

  it.each([
    ["flash attention", "throws", { fault: thrower("_flash_attention_forward") }],
    ["flash attention", "is not causal", { fault: flashWith((args) => args.with(8, false)) }],
    ["flash attention", "misses old keys", { fault: flashWith((args) => args.with(11, 128)) }],
    ["CUDA graphs", "give old results", { forgetsToReplay: true }],
    ["fp32 logits", "throws", { fault: thrower("mm.dtype") }],
  ])("if %s %s", async (path, _, faults) => {
    Object.assign(standIn, faults);
    const hooks = collector();
    const { out } = await train(smallRun({ device: "cuda", maxSteps: 1 }), hooks);
    expect(hooks.messages.filter((message) => message.includes("without"))).toEqual([
      expect.stringContaining(`without ${path}`),
    ]);
    expect(lines(out, "metrics.jsonl")[0].grad_norm).toBeGreaterThan(0);
  });
});

it("keeps the cache, the fused weights and the graphs from step to step, and samples from the new adapter", async () => {
  let moves = 0;
  const [made, before] = [[], bridge().liveTensors()];
  standIn.fault = (name, [shape]) => {
    if (name === "set_.source_Tensor" || (name === "zeros" && shape.length === 4)) moves++;
  };
  const onMetrics = () => void made.push([moves, standIn.counts.captures]);
  const { out } = await train(
    smallRun({ device: "cuda", maxSteps: 3, learningRate: 0.03, data: dataFile([ROWS[0], ROWS[0]]) }),
    { onMetrics },
  );
  expect(made).toEqual([made[0], made[0], made[0]]);
  const [first, , last] = lines(out, "metrics.jsonl");
  // The policy has moved far from where it began, and the sampler with it.
  expect(last.kl).toBeGreaterThan(0.2);
  expect(last[GAP]).toBeLessThan(3 * first[GAP]);
  expect(bridge().liveTensors()).toBe(before);
});

describe("out of memory", () => {
  const options = (changes) =>
    smallRun({ ...oneStep, device: "cuda", dtype: "float32", promptsPerStep: 4, ...changes });
  const refusing = (isTooLarge) => (name, args) => {
    if (isTooLarge(name, args)) throw new Error("CUDA out of memory. Tried to allocate 2.00 GiB.");
  };
  const isPassOver =
    (most) =>
    (name, [x]) =>
      name === "rms_norm" && x.requiresGrad && x.size(0) > most;

  it.each([
    ["sampling", (name, [shape]) => name === "empty.memory_format" && shape[1] > 2500],
    ["a pass", isPassOver(100)],
  ])("in %s halves the batch, and gives the same step", async (where, isTooLarge) => {
    const [wanted, hooks] = [await train(options()), collector()];
    standIn.fault = refusing(isTooLarge);
    const ours = await train(options(), hooks);
    expect(hooks.messages.join()).toMatch(new RegExp(`Out of memory (while|in) ${where}`));
    expect(relativeError(gradientOf(ours), gradientOf(wanted))).toBeLessThan(1e-4);
    const figures = ({ out }) => lines(out, "metrics.jsonl").flatMap(({ loss, kl, reward }) => [loss, kl, reward]);
    expect(largestGap(figures(ours), figures(wanted))).toBeLessThan(1e-5);
  });

  it("goes back to whole passes after eight steps", async () => {
    const [sizes, run] = [
      [0],
      options({ maxSteps: 9, promptsPerStep: 1, thoughts: 8, beta: 0, data: dataFile([ROWS[0]]) }),
    ];
    standIn.fault = (name, [x]) => {
      if (!isPassOver(0)(name, [x])) return;
      if (sizes.length === 1) refusing(isPassOver(100))(name, [x]);
      sizes.push(Math.max(sizes.pop(), x.size(0)));
    };
    await train(run, { onMetrics: () => void sizes.push(0) });
    expect(sizes.slice(0, 9).map((size) => size > 60)).toEqual([...Array(8).fill(false), true]);
  });

  it("saves the last whole step before it gives up", async () => {
    const run = options({ maxSteps: 3 });
    const onMetrics = () => {
      standIn.fault = refusing(isPassOver(1));
    };
    await expect(train(run, { onMetrics })).rejects.toThrow(/not enough memory for a pass.*`resume: true`/s);
    standIn.reset();
    const hooks = collector();
    await train({ ...run, resume: true }, hooks);
    expect(hooks.messages).toContain("Resuming after step 1.");
  });
});
