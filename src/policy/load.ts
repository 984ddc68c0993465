/** Loads a model, with its adapter if it has one, for use without training. */

import type { ResponseSettings, SourceSettings } from "../config/schema.js";
import type { Engine } from "../engine/runtime/engine.js";
import type { Owner } from "../engine/tensor/scope.js";
import { HEAD, HEAD_MODULE } from "../model/architecture.js";
import { Decoder } from "../model/decoder.js";
import {
  ADAPTER_CONFIG,
  loadAdapter,
  openAdapter,
  readAdapterConfig,
  type StoredAdapter,
} from "../model/hub/adapter.js";
import { HubUnreachable } from "../model/hub/client.js";
import {
  findWeights,
  listWeights,
  loadWeights,
  type ModelFiles,
  modelIn,
  type StoredWeights,
} from "../model/hub/model.js";
import { openRepository, type Repository, requireFile } from "../model/hub/repository.js";
import { levelLimits } from "../rollout/stages.js";
import { must, UserError, withCode } from "../util/errors.js";
import type { Notify } from "../util/events.js";
import { sum } from "../util/numbers.js";
import { option, phrase } from "../util/phrase.js";
import { resolveSource } from "./source.js";

export interface ModelSource {
  files: ModelFiles;
  adapter: string | undefined;
}

export interface StoredModel {
  files: ModelFiles;
  weights: StoredWeights;
  adapter: StoredAdapter | undefined;
}

/** Where `model` is the Hub id of an adapter, its base and itself. Otherwise this throws `notModel`. */
async function hubAdapter(
  { model, adapter, revision }: SourceSettings,
  notModel: unknown,
  notify: Notify,
): Promise<SourceSettings> {
  if (!(notModel instanceof UserError) || notModel instanceof HubUnreachable) throw notModel;
  const repository = await openRepository(model, undefined, ADAPTER_CONFIG, notify).catch(() =>
    Promise.reject(notModel),
  );
  if (adapter && adapter !== model) {
    throw new UserError(phrase`${option("model")} ${model} is itself an adapter, so ${option("adapter")} cannot be added. Export
        it first.`);
  }
  const config = readAdapterConfig(await requireFile(repository, ADAPTER_CONFIG));
  if (!config.base_model_name_or_path) {
    throw new UserError(
      phrase`${model} names no base model. Give that as ${option("model")}, and this as ${option("adapter")}.`,
    );
  }
  return { model: config.base_model_name_or_path, adapter: model, revision: revision ?? config.revision ?? undefined };
}

/** Fetches the small files only. */
export async function openSource(
  settings: SourceSettings & Partial<ResponseSettings>,
  notify: Notify,
): Promise<ModelSource> {
  let source = resolveSource(settings, notify);
  const open = (): Promise<Repository> =>
    withCode("BAD_MODEL", () => openRepository(source.model, source.revision, "config.json", notify));
  const repository = await open().catch(async (error: unknown) => {
    source = await hubAdapter(source, error, notify);
    return open();
  });
  const response = settings.maxAnswerTokens === undefined ? 0 : sum(levelLimits(settings as ResponseSettings));
  const files = await withCode("BAD_MODEL", () =>
    modelIn(repository, source.model, (settings.maxPromptTokens ?? 1) + response),
  );
  return { files, adapter: source.adapter };
}

/** Fetches the weights and checks them against the architecture, all without the engine. `files` gains their list. */
export async function findStoredModel({ files, adapter }: ModelSource, notify: Notify): Promise<StoredModel> {
  files.listed = await withCode("BAD_MODEL", () => listWeights(files.repository));
  const weights = await withCode("BAD_MODEL", () => findWeights(files));
  const architecture = weights.has(HEAD) ? { ...files.architecture, head: HEAD } : files.architecture;
  const head = weights.get(architecture.head);
  return {
    files: { ...files, architecture },
    adapter:
      adapter === undefined
        ? undefined
        : await withCode("BAD_MODEL", () => openAdapter(adapter, architecture, notify, head)),
    weights,
  };
}

export function loadStoredModel(engine: Engine, { files, weights, adapter }: StoredModel, owner: Owner): Decoder {
  const { architecture } = files;
  const loaded = owner.keep(() => loadWeights(engine, weights));
  const layers = adapter && owner.keep(() => loadAdapter(adapter, engine.device));
  if (!layers?.layers[HEAD_MODULE]) return new Decoder(engine, architecture, loaded, layers);
  // An adapter on a tied head leaves the embedding as it was, so for an export the two are different weights.
  return new Decoder(
    engine,
    { ...architecture, head: HEAD },
    { ...loaded, [HEAD]: must(loaded[architecture.head]) },
    layers,
  );
}
