/** What --model and --adapter name: a Hub id, a model folder, a checkpoint or a whole run. */
import { existsSync, readdirSync } from "node:fs";
import { dirname, isAbsolute, join, resolve } from "node:path";
import type { SourceSettings } from "../config/schema.js";
import { ADAPTER_CONFIG, readAdapterConfig } from "../model/hub/adapter.js";
import { HubUnreachable } from "../model/hub/client.js";
import { openRepository, type Repository, requireFile } from "../model/hub/repository.js";
import { stepOfCheckpoint } from "../run/checkpoints.js";
import { type RunConfig, STATE_FILE } from "../run/format.js";
import { checkpointToUse, damageInModel } from "../run/recovery.js";
import { RunFolder } from "../run/run-folder.js";
import { phraseOf, UserError } from "../util/errors.js";
import { type Notify, note } from "../util/events.js";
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

const MODEL_CONFIG = "config.json";

const isMissing = (error: unknown): boolean => error instanceof UserError && !(error instanceof HubUnreachable);

/** Some trainers save the base's config.json beside an adapter, so a folder holds a model only if it has weights too. */
const holdsModel = (folder: string): boolean =>
  existsSync(join(folder, MODEL_CONFIG)) &&
  readdirSync(folder).some((name) => /^(pytorch_)?model.*\.(safetensors|bin)$/.test(name));

async function openNamed(
  model: string,
  revision: string | undefined,
  notify: Notify,
): Promise<{ repository: Repository; hasModel: boolean }> {
  try {
    const repository = await openRepository(model, revision, MODEL_CONFIG, notify);
    return { repository, hasModel: !isFolder(model) || holdsModel(model) };
  } catch (error) {
    if (!isMissing(error)) throw error;
    const repository = await openRepository(model, undefined, ADAPTER_CONFIG, notify).catch(() =>
      Promise.reject(error),
    );
    return { repository, hasModel: false };
  }
}

export interface ResolvedSource {
  /** The base model. */
  repository: Repository;
  /** A Hub id, or a folder's absolute path. */
  adapter: string | undefined;
}

/** Opens the base model that the adapter in `own` names. */
async function baseOfAdapter(own: Repository, revision: string | undefined, notify: Notify): Promise<Repository> {
  const config = readAdapterConfig(await requireFile(own, ADAPTER_CONFIG));
  const base = config.base_model_name_or_path;
  const apart = phrase`as ${option("model")}, with ${option("adapter", own.id)}.`;
  if (!base) throw new UserError(phrase`${own.id} names no base model. Give that ${apart}`);
  // A local base model may have moved with the run's project, and the run's config says where it is now.
  const moved = isAbsolute(base) ? sourceRun({ model: own.id })?.config.model : undefined;
  const id = typeof moved === "string" && isFolder(moved) ? moved : base;
  return openRepository(id, revision ?? config.revision ?? undefined, MODEL_CONFIG, notify).catch((error: unknown) => {
    if (!isMissing(error)) throw error;
    throw new UserError(phrase`${own.id} is an adapter, and its base model cannot be opened: ${phraseOf(error)} Give
          the base model ${apart}`);
  });
}

/**
 * Tells the base model and the adapter apart, as Transformers does. An adapter in a local folder that also holds a model
 * applies to that model. Any other applies to the base that it names, since a Hub repository with both may hold weights
 * that are merged already. An adapter that is given apart takes the place of one that lies beside a model.
 */
export async function resolveSource(settings: SourceSettings, notify: Notify): Promise<ResolvedSource> {
  const model = locate(settings.model, notify);
  const adapter = settings.adapter === undefined ? undefined : locate(settings.adapter, notify);
  const { repository, hasModel } = await openNamed(model, settings.revision, notify);
  if ((hasModel && adapter !== undefined) || !(await repository.find(ADAPTER_CONFIG))) return { repository, adapter };
  if (hasModel && isFolder(model)) {
    notify(note(`${settings.model} holds a model and an adapter, so the adapter is applied to that model.`));
    return { repository, adapter: model };
  }
  if (adapter && adapter !== model) {
    throw new UserError(phrase`${option("model")} ${settings.model} is itself an adapter, so ${option("adapter")} cannot
        be added. Export it first.`);
  }
  if (hasModel && settings.revision) {
    throw new UserError(phrase`${model} holds an adapter, whose version ${option("revision")} cannot choose. Leave it out,
        or download that version and give its folder.`);
  }
  return { repository: await baseOfAdapter(repository, settings.revision, notify), adapter: model };
}

/** The run that a model comes from. */
export interface SourceRun {
  folder: RunFolder;
  config: RunConfig;
}

/**
 * Finds the run whose folder or checkpoint `adapter`, or else `model`, names. Returns undefined for any other model.
 */
export function sourceRun(options: JsonObject): SourceRun | undefined {
  for (const name of [options.adapter, options.model]) {
    if (typeof name !== "string" || !isFolder(name)) continue;
    const named = new RunFolder(resolve(name));
    const isCheckpoint = stepOfCheckpoint(named.path) !== undefined && !named.config();
    const folder = isCheckpoint ? new RunFolder(dirname(named.path)) : named;
    const config = folder.config();
    if (config) return { folder, config };
  }
  return undefined;
}
