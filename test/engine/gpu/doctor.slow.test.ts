import { expect, it, vi } from "vitest";
import { doctor } from "../../../src/commands/doctor.js";
import { failures } from "../../support/doctor.js";
import "../../support/gpu.js";
import { standIn } from "../../support/stand-in.js";

vi.mock("../../../src/engine/runtime/cuda.js", async () => {
  const { standInGraphs } = await import("../../support/stand-in.js");
  return { hasGpu: () => true, loadGraphs: async () => standInGraphs };
});

it("passes on the stand-in, with every fast path", async () => {
  const result = await doctor();
  expect(failures(result)).toEqual({});
  expect(result.checks[4].detail).toBe("fp32 logits passed, flash attention passed, CUDA graphs passed");
});

const wrongRate = (name, args) => (name === "_fused_adamw_" ? args.with(6, 0.5 * args[6]) : undefined);
const unusable = (driver) => ({ driver, memory: "Not", "fast paths": "Not", training: "Not", speed: "Not" });

it.each([
  ["an old driver", { versions: [12_040, 13_000] }, unusable("driver 580")],
  ["a GPU that CUDA has dropped", { capability: 70 }, unusable("compute capability 7.0")],
  ["a GPU that is full", { available: 1e8, capability: 75 }, { memory: "another process" }],
  ["a fast path that gives way", { forgetsToReplay: true }, { "fast paths": "CUDA graphs is off" }],
  ["a wrong update", { fault: wrongRate, capability: 75 }, { training: "Do not train here" }],
])("finds %s", async (_, faults, wanted) => {
  Object.assign(standIn, faults);
  const result = await doctor({ device: "cuda" });
  const details = Object.entries(wanted).map(([name, text]) => [name, expect.stringContaining(text)]);
  expect([result.ok, failures(result)]).toEqual([false, Object.fromEntries(details)]);
});
