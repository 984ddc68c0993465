import { resolve } from "node:path";
import { UserError } from "../base/errors.js";
import { type Hooks, silent } from "../base/events.js";
import { buildFolder, isVacant } from "../base/folders.js";
import { resolveSettings } from "../config/resolve.js";
import type { SettingsInput } from "../config/schema.js";
import { writeModel } from "../hub/model.js";
import { findPolicy, loadPolicy, openSource } from "../load/policy.js";
import { startEngine } from "../tensor/engine.js";
import { Owner } from "../tensor/scope.js";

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
