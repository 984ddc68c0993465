/** What --model and --adapter name: a Hub id, a model folder, a checkpoint or a whole run. */
import { existsSync } from "node:fs";
import { dirname, isAbsolute, join, resolve } from "node:path";
import type { SourceSettings } from "../config/schema.js";
import { ADAPTER_CONFIG, readAdapterConfig } from "../model/hub/adapter.js";
import { CONFIG_FILE, type RunConfig, STATE_FILE } from "../run/format.js";
import { checkpointToUse, damageInModel } from "../run/recovery.js";
import { RunFolder } from "../run/run-folder.js";
import { UserError } from "../util/errors.js";
import { type Notify, silent } from "../util/events.js";
import type { JsonObject } from "../util/files.js";
import { isFolder } from "../util/folders.js";
import { option, phrase } from "../util/phrase.js";

/** A run folder stands for its best checkpoint, or else its newest. */
function locate(name: string, notify: Notify): string {
  if (!isFolder(name)) return name;
  const run = new RunFolder(resolve(name));
  if (run.config()) return checkpointToUse(run, notify);
  const damage = damageInModel(run.path);
  if (!damage) return run.path;
  throw new UserError(
    `${name} is damaged: ${damage}. Name the run's folder to get another checkpoint. ` +
      `If you changed it on purpose, remove its ${STATE_FILE}.`,
  );
}

/** Names the base model and the adapter apart, with folders as absolute paths. */
export function resolveSource(settings: SourceSettings, notify: Notify = silent): SourceSettings {
  const model = locate(settings.model, notify);
  const adapter = settings.adapter === undefined ? undefined : locate(settings.adapter, notify);
  if (!existsSync(join(model, ADAPTER_CONFIG)) || existsSync(join(model, CONFIG_FILE))) {
    return { model, adapter, revision: settings.revision };
  }
  if (adapter && adapter !== model) {
    throw new UserError(
      phrase`${option("model")} ${settings.model} is itself an adapter, so ${option("adapter")} cannot be
          added. Export it first.`,
    );
  }
  const config = readAdapterConfig(join(model, ADAPTER_CONFIG));
  if (!config.base_model_name_or_path) {
    throw new UserError(phrase`${model} names no base model. Give that as ${option("model")}, and this folder as
        ${option("adapter")}.`);
  }
  const revision = settings.revision ?? config.revision ?? undefined;
  // A local base model may have moved with the run's project, and the run's config says where it is now.
  const base = config.base_model_name_or_path;
  const moved = isAbsolute(base) ? sourceRun({ model })?.config.model : undefined;
  return { model: typeof moved === "string" && isFolder(moved) ? moved : base, adapter: model, revision };
}

/** The run that a model comes from. */
export interface SourceRun {
  folder: RunFolder;
  config: RunConfig;
}

/** Undefined unless `adapter`, or else `model`, is a run's folder or one of its checkpoints. */
export function sourceRun(options: JsonObject): SourceRun | undefined {
  for (const name of [options.adapter, options.model]) {
    if (typeof name !== "string" || !isFolder(name)) continue;
    const folder = new RunFolder(existsSync(join(name, STATE_FILE)) ? dirname(resolve(name)) : resolve(name));
    const config = folder.config();
    if (config) return { folder, config };
  }
  return undefined;
}
