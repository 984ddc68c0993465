import { dirname, resolve } from "node:path";
import { resolveSettings } from "../config/resolve.js";
import type { SettingsInput } from "../config/schema.js";
import { writeModel } from "../hub/model.js";
import { findPolicy, loadPolicy, openSource } from "../policy/load.js";
import { type Worsening, worseningAt, worseningText } from "../run/baseline.js";
import { storedState } from "../run/checkpoints.js";
import { RunFolder } from "../run/run-folder.js";
import { startEngine } from "../runtime/engine.js";
import { Owner } from "../tensor/scope.js";
import { UserError } from "../util/errors.js";
import { type Hooks, type Notify, silent, withHooks } from "../util/events.js";
import { buildFolder, isVacant } from "../util/folders.js";

export type ExportOptions = SettingsInput<"export">;

export interface Exported {
  out: string;
  /** Present if the model is a run's checkpoint that scores worse than the model did before that run. */
  worse?: Worsening;
}

function worseningOf(folder: string, notify: Notify): Worsening | undefined {
  const step = storedState(folder)?.step;
  const worse = step ? worseningAt(new RunFolder(dirname(folder)), step) : undefined;
  if (step && worse)
    notify({ type: "warning", message: `${worseningText(worse, step)} Exporting that step all the same.` });
  return worse;
}

/** Writes a Hugging Face model folder with the adapter merged in, and returns its path. */
export function exportModel(options: ExportOptions, hooks: Hooks = {}): Promise<Exported> {
  return withHooks(hooks, async ({ onProgress: notify = silent }) => {
    const settings = resolveSettings("export", options);
    if (!isVacant(settings.out)) throw new UserError(`${settings.out} already exists. Choose another --out.`);
    const source = await openSource(settings, notify);
    const worse = worseningOf(source.adapter ?? source.files.repository.id, notify);
    const stored = await findPolicy(source, notify);
    using owner = new Owner();
    const model = loadPolicy(await startEngine({ device: "cpu", dtype: "float32" }, notify), stored, owner);
    await buildFolder(settings.out, (folder) => writeModel(folder, stored.files, model, settings.saveDtype));
    return { out: resolve(settings.out), ...(worse && { worse }) };
  });
}
