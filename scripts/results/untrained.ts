/** A study's starting model, for measurements that train nothing. */
import { randomUUID } from "node:crypto";
import { readRecipe } from "../../dist/config/recipe.js";
import { given } from "../../dist/config/resolve.js";
import type { PlanOptions } from "../../dist/index.js";
import { type Inputs, readInputs } from "../../dist/setup/read-inputs.js";

/** The settings that all arms of recipes/studies/NAME.yaml share, less the held-out rows, and with the default beta. */
export function sharedSettings(name: string): PlanOptions {
  const shared = given(readRecipe(`recipes/studies/${name}.yaml`, "compare"), "train");
  return { ...shared, beta: undefined, evalData: undefined, evalSteps: undefined, out: undefined } as PlanOptions;
}

export function inputsOf(options: PlanOptions): Promise<Inputs<"train">> {
  return readInputs("train", { ...options, out: randomUUID() }, {});
}
