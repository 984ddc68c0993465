/** Loads a model, with its adapter if it has one, for use without training. */

import type { SourceSettings } from "../config/schema.js";
import { loadAdapter, openAdapter, type StoredAdapter } from "../hub/adapter.js";
import { findWeights, loadWeights, type ModelFiles, openModel, type StoredWeights } from "../hub/model.js";
import { Decoder } from "../models/decoder.js";
import type { Engine } from "../runtime/engine.js";
import type { Owner } from "../tensor/scope.js";
import type { Notify } from "../util/events.js";
import { resolveSource } from "./source.js";

export interface Source {
  files: ModelFiles;
  adapter: string | undefined;
}

export interface StoredPolicy {
  files: ModelFiles;
  weights: StoredWeights;
  adapter: StoredAdapter | undefined;
}

/** Fetches the small files only. */
export async function openSource(settings: SourceSettings, notify: Notify): Promise<Source> {
  const { model, revision, adapter } = resolveSource(settings, notify);
  return { files: await openModel(model, revision, notify), adapter };
}

/** Fetches the weights and checks them against the architecture, all without the engine. */
export async function findPolicy({ files, adapter }: Source, notify: Notify): Promise<StoredPolicy> {
  return {
    files,
    adapter: adapter === undefined ? undefined : await openAdapter(adapter, files.architecture, notify),
    weights: await findWeights(files),
  };
}

export function loadPolicy(engine: Engine, { files, weights, adapter }: StoredPolicy, owner: Owner): Decoder {
  return new Decoder(
    engine,
    files.architecture,
    owner.keep(() => loadWeights(engine, weights)),
    adapter && owner.keep(() => loadAdapter(adapter, engine.device)),
  );
}
