/** What --model and --adapter name: a Hub id, a model folder, a checkpoint or a whole run. */
import { existsSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { given, storedSettings } from "../config/resolve.js";
import type { Command, SourceSettings } from "../config/schema.js";
import { ADAPTER_CONFIG, readAdapterConfig } from "../model/hub/adapter.js";
import { CONFIG_FILE, type RunConfig, STATE_FILE } from "../run/format.js";
import { checkpointToUse, damageInModel } from "../run/recovery.js";
import { RunFolder } from "../run/run-folder.js";
import { UserError } from "../util/errors.js";
import { type Notify, silent } from "../util/events.js";
import type { JsonObject } from "../util/files.js";
import { isFolder } from "../util/folders.js";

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

/** How a run's model was asked and how it answered, which is the form that it has learnt. */
export const RESPONSE_SETTINGS =
  `think responseForm systemPrompt chatTemplateKwargs tags maxThoughtTokens maxAnswerTokens
  minPixels maxPixels maxTurns maxResultTokens`.split(/\s+/);

const INHERITED = [
  ...RESPONSE_SETTINGS,
  ...`task columns badRows algorithm rewardFuncs rewardWeights sceneSize maskThreshold trajectoryStart urdfs breaks
  tools branchAfter`.split(/\s+/),
];

/** Where the run that `model` or `adapter` comes from would be, if either is a folder. */
export function sourceFolder(options: { model?: unknown; adapter?: unknown }): RunFolder | undefined {
  const name = options.adapter ?? options.model;
  if (typeof name !== "string" || !isFolder(name)) return undefined;
  return new RunFolder(existsSync(join(name, STATE_FILE)) ? dirname(resolve(name)) : name);
}

/** The config of that run, if there is one. */
export function sourceRun(options: { model?: unknown; adapter?: unknown }): RunConfig | undefined {
  return sourceFolder(options)?.config();
}

/** The task and response settings of that run, to serve as defaults. */
export function trainedWith(
  options: { model?: unknown; adapter?: unknown; task?: unknown },
  command: Command,
): JsonObject {
  const config = sourceRun(options);
  if (!config) return {};
  const stored = storedSettings(config);
  const keepsTask = options.task === undefined || options.task === config.task;
  const keys = INHERITED.filter((key) => keepsTask || !/^(reward|columns|tools|branchAfter)/.test(key));
  return given(Object.fromEntries(keys.map((key) => [key, stored[key]])), command);
}
