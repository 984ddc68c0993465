/** What --model and --adapter name: a Hub id, a model folder, a checkpoint or a whole run. */
import { existsSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { given, storedSettings } from "../config/resolve.js";
import type { Command, SourceSettings } from "../config/schema.js";
import { ADAPTER_CONFIG, readAdapterConfig } from "../hub/adapter.js";
import { newestCheckpoint } from "../run/checkpoints.js";
import { CONFIG_FILE, STATE_FILE } from "../run/format.js";
import { RunFolder } from "../run/run-folder.js";
import { UserError } from "../util/errors.js";
import type { JsonObject } from "../util/files.js";
import { isFolder } from "../util/folders.js";

/** A run folder stands for its best checkpoint, or else its newest. */
function locate(name: string): string {
  if (!isFolder(name)) return name;
  const run = new RunFolder(resolve(name));
  if (!run.config()) return run.path;
  const best = run.best();
  const folder = best ? join(run.path, best.checkpoint) : newestCheckpoint(run.path)?.folder;
  if (!folder) throw new UserError(`The run ${name} has no checkpoint yet.`);
  return folder;
}

/** Names the base model and the adapter apart, with folders as absolute paths. */
export function resolveSource(settings: SourceSettings): SourceSettings {
  const model = locate(settings.model);
  const adapter = settings.adapter === undefined ? undefined : locate(settings.adapter);
  if (!existsSync(join(model, ADAPTER_CONFIG)) || existsSync(join(model, CONFIG_FILE))) {
    return { model, adapter, revision: settings.revision };
  }
  if (adapter && adapter !== model) {
    throw new UserError(
      `--model ${settings.model} is itself an adapter, so --adapter cannot be added. Export it first.`,
    );
  }
  const config = readAdapterConfig(join(model, ADAPTER_CONFIG));
  if (!config.base_model_name_or_path) {
    throw new UserError(`${model} names no base model. Give that as --model, and this folder as --adapter.`);
  }
  const revision = settings.revision ?? config.revision ?? undefined;
  return { model: config.base_model_name_or_path, adapter: model, revision };
}

const INHERITED =
  `task think systemPrompt columns algorithm tags maxThoughtTokens maxAnswerTokens rewardFuncs rewardWeights
  minPixels maxPixels sceneSize maskThreshold trajectoryStart urdfs breaks behaviourVersion`.split(/\s+/);

/** The task and response settings of the run that `model` or `adapter` comes from, to serve as defaults. */
export function trainedWith(
  options: { model?: unknown; adapter?: unknown; task?: unknown },
  command: Command,
): JsonObject {
  const name = options.adapter ?? options.model;
  if (typeof name !== "string" || !isFolder(name)) return {};
  const config = new RunFolder(existsSync(join(name, STATE_FILE)) ? dirname(resolve(name)) : name).config();
  if (!config) return {};
  const stored = storedSettings(config);
  const keepsTask = options.task === undefined || options.task === config.task;
  const keys = INHERITED.filter((key) => keepsTask || !/^(reward|columns)/.test(key));
  return given(Object.fromEntries(keys.map((key) => [key, stored[key]])), command);
}
