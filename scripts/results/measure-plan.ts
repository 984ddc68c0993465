/**
 * Runs `plan`, and then times STEPS steps of each shape that it lists, on other prompts and with no training.
 *
 *     npx jiti scripts/results/measure-plan.ts NAME STEPS
 */
import { Pilot } from "../../dist/commands/plan/pilot.js";
import { plan } from "../../dist/index.js";
import { mean, range } from "../../dist/util/numbers.js";
import { openUntrained, sharedSettings } from "./untrained.js";

const [name, count] = process.argv.slice(2);
if (!name || !count) throw new Error("Usage: measure-plan.ts NAME STEPS");
const { shapes = [] } = await plan({ ...sharedSettings(name), covarianceTrees: 0 });
const opened = await openUntrained({ ...sharedSettings(name), seed: 1000 }, { thoughts: 32, answers: 2 });
const { training, model } = opened;
const [pilot, arms] = [new Pilot(training, model), shapes.map((shape) => ({ shape, times: [] as number[] }))];
for (const step of range(Number(count))) {
  for (const { shape, times } of arms) {
    const { thoughts, answers } = shape;
    const taken = await pilot.step(step + 1, { thoughts, answers }, step * training.settings.promptsPerStep);
    times.push(taken.sample + taken.score + taken.update);
  }
}
console.table(
  arms.map(({ shape, times }) => ({ ...shape, measured: mean(times), ratio: shape.seconds / mean(times) })),
);
opened[Symbol.dispose]();
