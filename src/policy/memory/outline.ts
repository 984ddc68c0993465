/** What can be known of a model's size before its weights are downloaded. */
import { openAdapter } from "../../model/hub/adapter.js";
import { expectedWeights, type ModelFiles, type WeightSpec } from "../../model/hub/model.js";
import { withCode } from "../../util/errors.js";
import type { Notify } from "../../util/events.js";
import { findStoredModel, type ModelSource, type StoredModel } from "../load.js";

export interface ModelSizes {
  files: ModelFiles;
  weights: ReadonlyMap<string, WeightSpec>;
}

export interface ModelOutline extends ModelSizes, Pick<StoredModel, "adapter"> {
  /** The checked weight files of a model in a folder. A Hub model has none until `fetch` is called. */
  local?: StoredModel;
  /** Downloads the weights if they are on the Hub, and checks them against the architecture. */
  fetch(): Promise<StoredModel>;
}

export const declaredSizes = (files: ModelFiles): ModelSizes => ({ files, weights: expectedWeights(files) });

export async function outlineOf(source: ModelSource, notify: Notify): Promise<ModelOutline> {
  const { files, adapter } = source;
  const fetch = (): Promise<StoredModel> => findStoredModel(source, notify);
  if (!files.repository.commit) {
    const local = await fetch();
    return { ...local, local, fetch: async () => local };
  }
  const opened =
    adapter === undefined
      ? undefined
      : await withCode("BAD_MODEL", () => openAdapter(adapter, files.architecture, notify));
  return { ...declaredSizes(files), adapter: opened, fetch };
}
