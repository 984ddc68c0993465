import { expect, it, vi } from "vitest";
import { sft, train } from "../../../src/index.js";
import { ALL_TEXT_FAMILIES, ALL_VISION_FAMILIES, lines } from "../../support/files.js";
import "../../support/gpu.js";
import { relativeError } from "../../support/models.js";
import { contentOf, FOR_SFT, familyRun, gradientOf } from "../../support/runs.js";

vi.mock("../../../src/engine/runtime/cuda.js", async () => {
  const { standInGraphs } = await import("../../support/stand-in.js");
  return { hasGpu: () => true, loadGraphs: async () => standInGraphs };
});

const rateOf = ({ out }) => lines(out, "metrics.jsonl")[0].learning_rate;

it.each([
  ["qwen2", {}],
  ["qwen2", { usePeft: false }],
  ["qwen2_5_vl", { trainVisionTower: false }],
  ["qwen2_5_vl", { trainVisionTower: true }],
])("finds the CPU's learning rate on a GPU's stand-in for %s with %j", async (family, changes) => {
  // A low temperature makes the small random model easy to move, so that the rate stays under its cap.
  const shared = { learningRate: "auto", temperature: 0.1, thoughts: 6, maxSteps: 1, ...changes };
  const run = (more) => train(familyRun(family, { ...shared, ...more }));
  const [wanted, exact, fast] = [
    await run(),
    await run({ device: "cuda", dtype: "float32" }),
    await run({ device: "cuda" }),
  ];
  expect(rateOf(wanted)).toSatisfy((rate) => rate > 0 && rate < 1e-2);
  expect(rateOf(exact)).toBe(rateOf(wanted));
  expect(relativeError(gradientOf(exact), gradientOf(wanted))).toBeLessThan(1e-4);
  // In bf16 the samples differ, and so does the rate, a little.
  expect(Math.abs(Math.log(rateOf(fast) / rateOf(wanted)))).toBeLessThan(Math.log(2));
  // The trials leave no trace in the weights.
  expect(contentOf(await run({ device: "cuda", learningRate: rateOf(fast) }))[0]).toEqual(contentOf(fast)[0]);
});

it.each([...ALL_TEXT_FAMILIES, ...ALL_VISION_FAMILIES])(
  "finds the same rate in bf16 as in fp32 on the same tokens, for %s",
  async (family) => {
    const shared = { ...FOR_SFT, learningRate: "auto", usePeft: false, loraR: undefined, maxSteps: 1 };
    const wanted = rateOf(await sft(familyRun(family, shared)));
    const found = rateOf(await sft(familyRun(family, { ...shared, device: "cuda" })));
    // The search stops within a factor of 1.5 of its target.
    expect(Math.abs(Math.log(found / wanted))).toBeLessThan(Math.log(1.5));
  },
);
