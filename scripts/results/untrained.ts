/** A study's starting model, for measurements that train nothing. */

import type { PlanOptions } from "../../dist/commands/plan.js";
import { given } from "../../dist/config/options.js";
import { readRecipe } from "../../dist/config/recipe.js";
import type { Branching } from "../../dist/objective/shape/work.js";
import { openTrainableModel, type TrainableModel } from "../../dist/setup/model.js";
import { resolve } from "../../dist/setup/resolve.js";
import { openRows } from "../../dist/setup/rows.js";
import { prepareTraining, type Training } from "../../dist/setup/training.js";
import { grpoWorkload } from "../../dist/train/tree-sampling.js";
import { silent } from "../../dist/util/events.js";
import { Resources } from "../../dist/util/resources.js";

/** The settings that all arms of recipes/studies/NAME.yaml share, less the held-out rows, and with the paper's beta. */
export function sharedSettings(name: string): PlanOptions {
  const shared = given(readRecipe(`recipes/studies/${name}.yaml`, "compare"), "train");
  return { ...shared, beta: 0.04, evalData: undefined, evalSteps: undefined, out: undefined } as PlanOptions;
}

/** Opens the model for trees of up to `largest`, or else of the options' shape. */
export async function openUntrained(
  options: PlanOptions,
  largest?: Branching,
): Promise<Disposable & { training: Training<"train">; model: TrainableModel }> {
  const spec = await resolve("inspect", options, silent);
  using resources = new Resources();
  const training = await prepareTraining<"train">(spec, resources.use(await openRows(spec, silent)), silent);
  const workload = grpoWorkload({ ...training.settings, ...largest }, training.prompts);
  return resources.moveTo({ training, model: resources.use(await openTrainableModel(training, workload, {})) });
}
