import { resolve } from "node:path";
import { resolveSettings } from "../config/resolve.js";
import type { SettingsInput } from "../config/schema.js";
import { writeModel } from "../hub/model.js";
import { findPolicy, loadPolicy, openSource } from "../policy/load.js";
import { startEngine } from "../runtime/engine.js";
import { Owner } from "../tensor/scope.js";
import { UserError } from "../util/errors.js";
import { type Hooks, silent } from "../util/events.js";
import { buildFolder, isVacant } from "../util/folders.js";

export type ExportOptions = SettingsInput<"export">;

/** Writes a Hugging Face model folder with the adapter merged in, and returns its path. */
export async function exportModel(options: ExportOptions, hooks: Hooks = {}): Promise<{ out: string }> {
  const settings = resolveSettings("export", options);
  const notify = hooks.onProgress ?? silent;
  if (!isVacant(settings.out)) throw new UserError(`${settings.out} already exists. Choose another --out.`);
  const stored = await findPolicy(await openSource(settings, notify), notify);
  using owner = new Owner();
  const model = loadPolicy(await startEngine({ device: "cpu", dtype: "float32" }, notify), stored, owner);
  await buildFolder(settings.out, (folder) => writeModel(folder, stored.files, model, settings.saveDtype));
  return { out: resolve(settings.out) };
}
