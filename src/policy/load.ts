/** Loads a model, with its adapter if it has one, for use without training. */

import type { ResponseSettings, SourceSettings } from "../config/schema.js";
import type { Engine } from "../engine/runtime/engine.js";
import type { Owner } from "../engine/tensor/scope.js";
import { HEAD, HEAD_MODULE } from "../model/architecture.js";
import { Decoder } from "../model/decoder.js";
import { ADAPTER_CONFIG, loadAdapter, openAdapter, type StoredAdapter } from "../model/hub/adapter.js";
import {
  findWeights,
  listWeights,
  loadWeights,
  type ModelFiles,
  modelIn,
  type StoredWeights,
} from "../model/hub/model.js";
import { openRepository } from "../model/hub/repository.js";
import { levelLimits } from "../rollout/stages.js";
import { must, UserError, withCode } from "../util/errors.js";
import type { Notify } from "../util/events.js";
import { sum } from "../util/numbers.js";
import { option, phrase, type Wording } from "../util/phrase.js";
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

/** The most tokens that these settings let a sequence have, counting one for a prompt that they do not limit. */
export function longestSequence(settings: Partial<ResponseSettings>): number {
  const response = settings.maxAnswerTokens === undefined ? 0 : sum(levelLimits(settings as ResponseSettings));
  return (settings.maxPromptTokens ?? 1) + response;
}

type LoadSettings = SourceSettings & Partial<ResponseSettings> & { useVllm?: boolean; usePeft?: boolean };

/** Returns the bits to quantise the model to as it is read, having refused the settings that cannot go with quantisation. */
function bitsToLoadIn(settings: LoadSettings, { quantization, repository }: ModelFiles): 4 | 8 | undefined {
  const { loadIn4bit, loadIn8bit, useVllm, usePeft } = settings;
  const bits = loadIn4bit ? 4 : loadIn8bit ? 8 : undefined;
  const [asked, undone] = [option(`loadIn${bits}bit`), option(`loadIn${bits}bit`, false)];
  const refuse = (why: Wording): never => {
    throw new UserError(why, { code: "BAD_OPTION" });
  };
  if (loadIn4bit && loadIn8bit) {
    refuse(phrase`${asked} and ${option("loadIn8bit")} are both set. A run's model inherits the run's, so turn one off,
        as with ${undone}.`);
  }
  if (useVllm && quantization) {
    refuse(phrase`${option("useVllm")} does not take a quantised checkpoint such as ${repository.id}, since the server
        would not compute with the trainer's values. Sample in this process.`);
  }
  if (useVllm && bits) {
    refuse(phrase`With ${asked}, a vLLM server would not have this model's weights. Leave out ${option("useVllm")}, or
        pass ${undone} for the unquantised ones. A quantised run's export has the weights that it was trained with.`);
  }
  if (bits && usePeft === false)
    refuse(
      phrase`Quantised weights stay frozen, so ${asked} needs LoRA, and does not take ${option("usePeft", false)}.`,
    );
  if (quantization?.method !== "bitsandbytes") return bits;
  if (bits && bits !== quantization.bits)
    refuse(phrase`${repository.id} is stored in ${quantization.bits} bits, and keeps its own values. Pass ${undone}.`);
  return undefined;
}

/**
 * Fetches the small files only. `checkpoint` is the one that a resumed run goes on from. It holds all that the run needs
 * of its starting adapter, which may be gone by now.
 */
export function openSource(settings: LoadSettings, notify: Notify, checkpoint?: string): Promise<ModelSource> {
  return withCode("BAD_MODEL", async () => {
    const { repository, adapter } = await resolveSource(settings, notify);
    const own =
      adapter === undefined
        ? undefined
        : await openRepository(checkpoint ?? adapter, undefined, ADAPTER_CONFIG, notify);
    const files = await modelIn(repository, {
      longestSequence: longestSequence(settings),
      adapter: own,
    });
    return { files: { ...files, loadInBits: bitsToLoadIn(settings, files) }, adapter };
  });
}

/**
 * Fetches the weights and checks them against the architecture, without starting the engine. It also sets
 * `files.listed`.
 */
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
