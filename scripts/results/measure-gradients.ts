/**
 * Runs `plan`, and then takes the gradient of STEPS steps of each SHAPE, such as 4x1 or 4x4-stratified, without training.
 * It times them, so the machine must do nothing else. It writes results/NAME-gradients.json.
 *
 *     npx jiti scripts/results/measure-gradients.ts NAME STEPS SHAPE...
 */
import { Pilot } from "../../dist/commands/plan/pilot.js";
import { noGrad, Owner } from "../../dist/engine/tensor/scope.js";
import { concat, op, type Tensor } from "../../dist/engine/tensor/tensor.js";
import { plan } from "../../dist/index.js";
import { must } from "../../dist/util/errors.js";
import { mean, range } from "../../dist/util/numbers.js";
import { type GradientsRecord, machine, writeRecord } from "./records.js";
import { openUntrained, sharedSettings } from "./untrained.js";

const [name, count, ...shapes] = process.argv.slice(2);
if (!name || shapes.length === 0) throw new Error("Usage: measure-gradients.ts NAME STEPS SHAPE...");
const options = sharedSettings(name);
const planned = await plan({ ...options, covarianceTrees: 0 });

// Another seed gives other prompts and draws than the pilot had.
const opened = await openUntrained({ ...options, seed: 1000 }, { thoughts: 32, answers: 2 });
const { training, model } = opened;
const owner = new Owner();
const arms = shapes.map((text) => {
  const [thoughts = 0, answers = 0] = text.split(/\D+/).map(Number);
  const siblingSampling = text.endsWith("stratified") ? "stratified" : "independent";
  const pilot = new Pilot({ ...training, settings: { ...training.settings, siblingSampling } }, model);
  return { text, pilot, shape: { thoughts, answers }, gradients: [] as Tensor[], seconds: [] as number[] };
});
const steps = range(Number(count));
const flatGradient = (): Tensor => noGrad(() => concat(model.learner.optimizer.gradients.map((g) => g.reshape(-1))));
await must(arms[0]).pilot.step(1, must(arms[0]).shape, 0);
for (const step of steps) {
  for (const { pilot, shape, gradients, seconds } of arms) {
    const keep = (): unknown => gradients.push(owner.keep(flatGradient));
    const { sample, score, update } = await pilot.step(step + 1, shape, step * training.settings.promptsPerStep, keep);
    seconds.push(sample + score + update);
  }
  console.log(step + 1, arms.map(({ seconds }) => seconds.at(-1)?.toFixed(2)).join(" "));
}

const average = (all: readonly Tensor[]): Tensor =>
  owner.keep(() => noGrad(() => op("stack", all).sum(0).div(all.length)));
const dot = (a: Tensor, b: Tensor): number => noGrad(() => a.mul(b).sum().item());
const byStep = steps.map((step) => average(arms.map(({ gradients }) => must(gradients[step]))));
const others = steps.map((step) => average(byStep.toSpliced(step, 1)));
const alongOthers = (gradients: readonly Tensor[]): number[] => gradients.map((g, step) => dot(g, must(others[step])));
const record: GradientsRecord = {
  machine: machine(),
  plan: planned,
  signal: mean(alongOthers(byStep)),
  shapes: Object.fromEntries(
    arms.map(({ text, gradients, seconds }) => [
      text,
      { along: alongOthers(gradients), square: gradients.map((g) => dot(g, g)), seconds },
    ]),
  ),
};
writeRecord(`${name}-gradients`, record);
for (const held of [owner, opened]) held[Symbol.dispose]();
