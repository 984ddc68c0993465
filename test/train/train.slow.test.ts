/** The tests of training that take many steps or many runs. */
import { expect, it, vi } from "vitest";
import { bridge } from "../../src/engine/tensor/bridge.js";
import { train } from "../../src/index.js";
import { writeModel } from "../../src/model/hub/model.js";
import { AdamW } from "../../src/model/nn/adamw.js";
import { Grpo } from "../../src/train/grpo.js";
import { takeStep } from "../../src/train/method.js";
import { scheduledOptimizer } from "../../src/train/schedule.js";
import { range } from "../../src/util/numbers.js";
import { dataFile, scratch } from "../support/files.js";
import { tensorsOf } from "../support/models.js";
import { smallRun } from "../support/runs.js";
import { trainableModelOf, trainingOf } from "../support/stages.js";
import { adapterOf, expectRewardToRise } from "./learning.js";

it.each([
  ["GRPO", { algorithm: "grpo", thoughts: 6 }],
  ["every weight", { usePeft: false, loraR: undefined }],
  // As many rollouts as the others have.
  ["reused rollouts and dropout", { numIterations: 2, loraDropout: 0.1, maxSteps: 120 }],
  [
    "the default rate, rank, prompts and beta",
    { learningRate: undefined, loraR: undefined, promptsPerStep: undefined, beta: undefined, maxSteps: 40 },
  ],
])("raises the reward with %s", (_, changes) => expectRewardToRise(changes));

it("recomputes activations under a tight budget, with the same dropout masks and the same result", async () => {
  const long = { data: dataFile([{ question: "a b ".repeat(800) }]), loraDropout: 0.3, promptsPerStep: 1 };
  // Each run of a block in a training pass seeds its dropout, and each training run seeds LoRA's start.
  const seeds = vi.spyOn(bridge(), "seed");
  // The plan counts the process's own memory, which here would be that of the test runner.
  vi.spyOn(process.memoryUsage, "rss").mockReturnValue(0);
  const roomy = adapterOf(await train(smallRun(long)));
  const blocksRun = seeds.mock.calls.length - 1;
  const refusal = await train(smallRun({ ...long, memoryGb: 0.305 })).catch((error) => error.message);
  expect(refusal).toMatch(/needs about .* for a pass over \d+ tokens.*Pass `memoryGb: /);
  let tightest: unknown;
  for (let memoryGb = 0.36; !tightest && memoryGb < 0.46; memoryGb += 0.004) {
    tightest = await train(smallRun({ ...long, memoryGb })).catch(() => undefined);
  }
  expect(adapterOf(tightest)).toEqual(roomy);
  expect(seeds).toHaveBeenCalledTimes(2 + 3 * blocksRun);
  seeds.mockRestore();
});

it("holds tensors and memory flat over 200 steps, and never touches the base weights", async () => {
  const inputs = await trainingOf("train", smallRun({ maxSteps: 300, learningRate: 1e-4 }), {});
  using session = await trainableModelOf(inputs);
  const method = new Grpo(
    inputs,
    session,
    scheduledOptimizer(session.learner.optimizer, session.ranks, inputs.settings),
  );
  const { policy } = session.learner;
  const base = () => Object.values(tensorsOf(policy)).map((weight) => Buffer.from(weight.bytes()).toString("base64"));
  const [before, live, resident] = [base(), new Set(), []];
  for (const step of range(300, 1)) {
    await takeStep(step, session, method);
    live.add(bridge().liveTensors());
    if (step % 100 === 0) {
      gc();
      resident.push(process.memoryUsage.rss());
    }
  }
  writeModel(scratch(), inputs.stored.files, policy, "float32");
  expect(live.size).toBe(1);
  // The first 100 steps let the heaps and the JIT settle. A step's activations are about 1 MB.
  expect(resident[2] - resident[0]).toBeLessThan(15e6);
  expect(base()).toEqual(before);
});

it("holds no more tensors after it has tried updates out", async () => {
  const live = new Set();
  const options = smallRun({ learningRate: "auto", temperature: 0.1, maxSteps: 12, promptsPerStep: 4, thoughts: 8 });
  const preview = vi.spyOn(AdamW.prototype, "preview");
  await train(options, { onMetrics: () => void live.add(bridge().liveTensors()) });
  expect(new Set(preview.mock.calls.map(([rate]) => rate)).size).toBeGreaterThan(2);
  expect(live.size).toBe(1);
});
