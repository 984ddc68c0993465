/** The stages between a command's options and its work, for tests that look at one of them. */
import { onTestFinished } from "vitest";
import { openTrainableModel } from "../../src/setup/model.js";
import { resolve } from "../../src/setup/resolve.js";
import { openRows } from "../../src/setup/rows.js";
import { prepareTraining } from "../../src/setup/training.js";
import { grpoWorkload } from "../../src/train/tree-sampling.js";
import { silent } from "../../src/util/events.js";

/** The prompts, weight files and config of a new run. Its rows stay open until the test ends. */
export async function trainingOf(command, options, { onProgress: notify = silent } = {}) {
  const spec = await resolve(command, options, notify, { isDryRun: true });
  const rows = await openRows(spec, notify);
  onTestFinished(() => rows[Symbol.dispose]());
  return prepareTraining(spec, rows, notify);
}

export const trainableModelOf = (training) =>
  openTrainableModel(training, grpoWorkload(training.settings, training.prompts), {});

/** The rows that `train` would read, with no model. */
export async function trainingRows(options, notify = silent) {
  const spec = await resolve("inspect", { model: "unused", ...options }, notify);
  return Object.assign(await openRows(spec, notify), { settings: spec.settings });
}
