/**
 * Runs `plan`, and then times STEPS steps of each shape that it lists, on other prompts and with no training.
 *
 *     npx jiti scripts/results/measure-plan.ts NAME STEPS
 */
import { Pilot, withShape } from "../../dist/commands/plan/pilot.js";
import { plan } from "../../dist/index.js";
import { grpoWorkload } from "../../dist/train/grpo/grpo.js";
import { Session } from "../../dist/train/session.js";
import { mean, range } from "../../dist/util/numbers.js";
import { inputsOf, sharedSettings } from "./untrained.js";

const [name, count] = process.argv.slice(2);
if (!name || !count) throw new Error("Usage: measure-plan.ts NAME STEPS");
const { shapes = [] } = await plan({ ...sharedSettings(name), covarianceTrees: 0 });
const inputs = await inputsOf({ ...sharedSettings(name), seed: 1000 });
const session = await Session.open(inputs, grpoWorkload(withShape(inputs, { thoughts: 32, answers: 2 })));
const [pilot, arms] = [new Pilot(inputs, session), shapes.map((shape) => ({ shape, times: [] as number[] }))];
for (const step of range(Number(count))) {
  for (const { shape, times } of arms) {
    const { thoughts, answers } = shape;
    const taken = await pilot.step(step + 1, { thoughts, answers }, step * inputs.settings.promptsPerStep);
    times.push(taken.sample + taken.score + taken.update);
  }
}
console.table(
  arms.map(({ shape, times }) => ({ ...shape, measured: mean(times), ratio: shape.seconds / mean(times) })),
);
for (const held of [session, inputs]) held[Symbol.dispose]();
