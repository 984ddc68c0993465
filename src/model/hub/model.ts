/** Hugging Face model folders: finding, checking, loading and writing them. */
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import type { Engine } from "../../engine/runtime/engine.js";
import type { DType } from "../../engine/tensor/bridge.js";
import { scope } from "../../engine/tensor/scope.js";
import { must, UserError } from "../../util/errors.js";
import type { Notify } from "../../util/events.js";
import { type JsonObject, jsonObject, readJson, readText, writeText } from "../../util/files.js";
import { sum } from "../../util/numbers.js";
import { type Architecture, HEAD, weightShapes } from "../architecture.js";
import type { Decoder } from "../decoder.js";
import { familyOf } from "../families/families.js";
import { merged } from "../nn/lora.js";
import type { Weights } from "../nn/modules.js";
import { editedConfig } from "./edit-config.js";
import { openRepository, type Repository, requireFile } from "./repository.js";
import { checkTensors, listTensors, readTensor, type StoredTensor, writeTensors } from "./safetensors.js";
import { sameValues } from "./same-values.js";
import { unstacked } from "./stacked-experts.js";

export const WEIGHTS_FILE = "model.safetensors";
const COMPANIONS = [
  "tokenizer.json",
  "tokenizer_config.json",
  "special_tokens_map.json",
  "chat_template.jinja",
  "generation_config.json",
] as const;

const VISION_COMPANIONS = [
  "preprocessor_config.json",
  "processor_config.json",
  "video_preprocessor_config.json",
  "chat_template.json",
] as const;

export type Companions = Partial<Record<(typeof COMPANIONS | typeof VISION_COMPANIONS)[number], string>>;

/** All of a model but its weights, which are large and so are fetched last. */
export interface ModelFiles {
  repository: Repository;
  config: JsonObject;
  configText: string;
  architecture: Architecture;
  /** Paths of the tokenizer's and the processor's files, and the generation config. */
  companions: Companions;
  /** Every tensor under the name that it is stored with, once the weights have been fetched. */
  listed?: readonly [string, StoredTensor][];
}

/** Transformers 5 nests it in the processor's config, and 4 gives it a file. */
function imageProcessorConfig(companions: Companions, id: string): JsonObject {
  const [outer, own] = [companions["processor_config.json"], companions["preprocessor_config.json"]];
  const nested = outer && readJson(outer, z.object({ image_processor: jsonObject.optional() })).image_processor;
  if (nested) return nested;
  if (!own) throw new UserError(`${id} has a vision tower, but no preprocessor_config.json.`);
  return readJson(own, jsonObject);
}

export async function openModel(id: string, revision: string | undefined, notify: Notify): Promise<ModelFiles> {
  return modelIn(await openRepository(id, revision, "config.json", notify), id);
}

/** `id` names the model in errors. */
export async function modelIn(repository: Repository, id: string, longestSequence?: number): Promise<ModelFiles> {
  const path = await requireFile(repository, "config.json");
  const config = readJson(path, jsonObject);
  const family = familyOf(config, `${id}/config.json`);
  const names = [...COMPANIONS, ...(config.vision_config ? VISION_COMPANIONS : [])];
  const found = await Promise.all(names.map(async (name) => [name, await repository.find(name)]));
  const companions: Companions = Object.fromEntries(found.filter(([, path]) => path));
  const processor = config.vision_config ? imageProcessorConfig(companions, id) : {};
  return {
    repository,
    config,
    configText: readText(path),
    architecture: family(config, `${id}/config.json`, { processor, longestSequence }),
    companions,
  };
}

const shardIndex = z.object({
  weight_map: z.record(z.string(), z.string().regex(/^\w[\w.-]*$/, "a shard must be a file beside the index")),
});

async function weightFiles(repository: Repository): Promise<string[]> {
  const whole = await repository.find(WEIGHTS_FILE);
  if (whole) return [whole];
  const index = await repository.find(`${WEIGHTS_FILE}.index.json`);
  if (!index) throw new UserError(`${repository.id} has no ${WEIGHTS_FILE}. Only safetensors weights are read.`);
  const paths: string[] = [];
  for (const shard of new Set(Object.values(readJson(index, shardIndex).weight_map))) {
    paths.push(await requireFile(repository, shard));
  }
  return paths;
}

export type StoredWeights = ReadonlyMap<string, StoredTensor>;

/** Fetches the weight files. */
export async function listWeights(repository: Repository): Promise<[string, StoredTensor][]> {
  const listed = (await weightFiles(repository)).flatMap((path) => [...listTensors(path)]);
  return listed.flatMap(([name, entry]) => unstacked(name, entry));
}

/**
 * The stored weights, checked to be exactly the architecture's. As in Transformers, a tied head may be stored under
 * either name or both, and one that differs from the embedding is a weight of its own.
 */
export async function findWeights({ repository, architecture, listed }: ModelFiles): Promise<StoredWeights> {
  const { embedding, rename, unused } = architecture;
  const stored = new Map<string, StoredTensor>();
  for (const [storedName, entry] of listed ?? (await listWeights(repository))) {
    // Some checkpoints store the rotary frequencies, which follow from the config.
    if (unused?.test(storedName) || storedName.endsWith("rotary_emb.inv_freq")) continue;
    const name = rename?.(storedName) ?? storedName;
    if (stored.has(name)) throw new UserError(`${repository.id}: the weight ${storedName} is stored twice.`);
    stored.set(name, entry);
  }
  const head = stored.get(HEAD);
  if (head && architecture.head !== HEAD) {
    const table = stored.get(embedding);
    if (!table) stored.set(embedding, head);
    if (!table || sameValues(table, head)) stored.delete(HEAD);
  }
  checkTensors(stored, weightShapes(stored.has(HEAD) ? { ...architecture, head: HEAD } : architecture), repository.id);
  return stored;
}

/** Our kernels read bf16 matrices as they are; stock operators need the type of the arithmetic. */
export function frozenType(engine: Engine, { dtype, shape }: Pick<StoredTensor, "dtype" | "shape">): DType {
  return engine.kernels && dtype === "bfloat16" && shape.length === 2 ? dtype : engine.dtype;
}

export function frozenBytes(engine: Engine, stored: StoredWeights): number {
  const bytesOf = (entry: StoredTensor): number =>
    entry.shape.reduce((product, size) => product * size, frozenType(engine, entry) === "float32" ? 4 : 2);
  return sum(Array.from(stored.values(), bytesOf));
}

export function loadWeights(engine: Engine, stored: StoredWeights, dtype?: DType): Weights {
  return Object.fromEntries(
    Array.from(stored, ([name, entry]) => [
      name,
      readTensor(name, entry, dtype ?? frozenType(engine, entry), engine.device),
    ]),
  );
}

/** The weights under the publisher's names, or else under those that they were read with. */
function writeWeights(path: string, files: ModelFiles, model: Decoder, dtype: "float32" | "bfloat16"): void {
  const { rename, published, unused } = files.architecture;
  const listed = files.listed ?? [];
  const readAs = new Map(listed.map(([name]) => [rename?.(name) ?? name, name]));
  const own = Object.entries(model.weights).map(([name, weight]) => {
    const lora = name.endsWith(".weight") ? model.adapter?.layers[name.slice(0, -".weight".length)] : undefined;
    return [published?.(name) ?? readAs.get(name) ?? name, { weight, lora }] as const;
  });
  const loras = new Map(own.map(([name, { lora }]) => [name, lora]));
  scope(() => {
    const carried = listed
      .filter(([name]) => unused?.test(name))
      .map(([name, entry]) => [name, readTensor(name, entry, entry.dtype, "cpu")] as const);
    writeTensors(
      path,
      new Map([...own.map(([name, { weight }]) => [name, weight] as const), ...carried]),
      dtype,
      (name, weight) => {
        const lora = loras.get(name);
        return lora ? merged(weight, lora) : weight;
      },
    );
  });
}

function untied(config: JsonObject): JsonObject {
  const text = config.text_config as JsonObject | undefined;
  return { ...config, tie_word_embeddings: false, ...(text?.tie_word_embeddings ? { text_config: untied(text) } : {}) };
}

/** Writes a folder that Transformers loads, with the adapter, if there is one, merged in. */
export function writeModel(folder: string, files: ModelFiles, model: Decoder, dtype: "float32" | "bfloat16"): void {
  writeWeights(join(folder, WEIGHTS_FILE), files, model, dtype);
  const hasOwnHead = model.architecture.head === HEAD;
  // Transformers 4 reads torch_dtype, and 5 reads dtype.
  const change = (config: JsonObject): JsonObject => ({
    ...(hasOwnHead ? untied(config) : config),
    dtype,
    torch_dtype: dtype,
  });
  writeText(join(folder, "config.json"), editedConfig(files.configText, change));
  for (const [name, path] of Object.entries(files.companions)) {
    writeFileSync(join(folder, name), readFileSync(must(path)), { flush: true });
  }
}
