/** What the quick and the slow tests of training share. */
import { join } from "node:path";
import { expect } from "vitest";
import { train } from "../../src/index.js";
import { mean } from "../../src/util/numbers.js";
import { lines, storedFloats } from "../support/files.js";
import { smallRun } from "../support/runs.js";

export const adapterOf = ({ checkpoint }) =>
  Object.values(storedFloats(join(checkpoint, "adapter_model.safetensors"))).flat();

export async function expectRewardToRise(changes = {}) {
  const { out } = await train(smallRun({ maxSteps: 60, loraR: 64, ...changes }));
  const rewards = lines(out, "metrics.jsonl").map((line) => line.reward);
  expect(mean(rewards.slice(-10))).toBeGreaterThan(mean(rewards.slice(0, 4)) + 0.2);
}
