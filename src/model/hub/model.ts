/** Hugging Face model folders: finding, checking, loading and writing them. */
import { join } from "node:path";
import { z } from "zod";
import type { Engine } from "../../engine/runtime/engine.js";
import type { DType } from "../../engine/tensor/bridge.js";
import { UserError } from "../../util/errors.js";
import type { Notify } from "../../util/events.js";
import { type JsonObject, jsonObject, readJson, readText, writeText } from "../../util/files.js";
import { sum } from "../../util/numbers.js";
import { type Architecture, HEAD, isLinearWeight, weightShapes } from "../architecture.js";
import type { Decoder } from "../decoder.js";
import { familyOf } from "../families/families.js";
import { denseWeight, tensorBytes } from "../nn/linear.js";
import type { Weights } from "../nn/modules.js";
import { type Packing, packedBytes } from "../nn/quantized.js";
import { type Companions, editedConfig, findCompanions, writeCompanions } from "./companions.js";
import { quantizedTo, readQuantized } from "./quantize.js";
import { quantizationIn, type StoredQuantization, withQuantizedJoined } from "./quantized-files.js";
import { openRepository, type Repository, requireFile } from "./repository.js";
import {
  checkTensors,
  countOf,
  type DeferredTensor,
  listTensors,
  readTensor,
  type StoredTensor,
  sameValues,
  writeTensors,
} from "./safetensors.js";
import { restacked, unstacked } from "./stacked-experts.js";

export const WEIGHTS_FILE = "model.safetensors";

/** All of a model but its weights, which are large and so are fetched last. */
export interface ModelFiles {
  repository: Repository;
  config: JsonObject;
  configText: string;
  architecture: Architecture;
  /** How the weight files are quantised, if they are. */
  quantization?: StoredQuantization;
  /** The bits to which linear layers are quantised as they are read. */
  loadInBits?: 4 | 8;
  /** Where an adapter has its own tokenizer, template or processor, these are the adapter's. */
  companions: Companions;
  /** The contents of the companions that are the adapter's own, by name. Checkpoints that continue it keep them. */
  adapterFiles: ReadonlyMap<string, Buffer>;
  /** Every tensor under the name that it is stored with, once the weights have been fetched. */
  listed?: readonly [string, StoredTensor][];
}

/**
 * Transformers 5 nests the image processor's config in the processor's, and Transformers 4 gives it a file of its own.
 */
function imageProcessorConfig(companions: Companions, id: string): JsonObject {
  const [outer, own] = [companions["processor_config.json"], companions["preprocessor_config.json"]];
  const nested = outer && readJson(outer, z.object({ image_processor: jsonObject.optional() })).image_processor;
  if (nested) return nested;
  if (!own) throw new UserError(`${id} has a vision tower, but no preprocessor_config.json.`);
  return readJson(own, jsonObject);
}

function unquantized({ quantization_config, ...config }: JsonObject): JsonObject {
  const text = config.text_config as JsonObject | undefined;
  return text?.quantization_config ? { ...config, text_config: unquantized(text) } : config;
}

export async function openModel(id: string, revision: string | undefined, notify: Notify): Promise<ModelFiles> {
  return modelIn(await openRepository(id, revision, "config.json", notify));
}

/** `adapter` is the repository of an adapter on the model, whose own tokenizer and template then take precedence. */
export async function modelIn(
  repository: Repository,
  { longestSequence, adapter }: { longestSequence?: number; adapter?: Repository } = {},
): Promise<ModelFiles> {
  const { id } = repository;
  const path = await requireFile(repository, "config.json");
  const config = readJson(path, jsonObject);
  const family = familyOf(config, `${id}/config.json`);
  const quantization = quantizationIn(config, `${id}/config.json`);
  const { companions, adapterFiles } = await findCompanions(repository, adapter, Boolean(config.vision_config));
  const processor = config.vision_config ? imageProcessorConfig(companions, id) : {};
  return {
    repository,
    config,
    configText: readText(path),
    architecture: family(unquantized(config), `${id}/config.json`, { processor, longestSequence }),
    quantization,
    companions,
    adapterFiles,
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

/** What decides how a frozen weight is held in memory. */
export interface WeightSpec extends Pick<StoredTensor, "dtype" | "shape"> {
  /** Whether it becomes a `LinearWeight`. */
  isLinear: boolean;
  /** Present if it is held quantised. */
  packing?: Packing;
}

export type StoredWeights = ReadonlyMap<string, StoredTensor & WeightSpec>;

/** The weights that config.json promises, for planning memory before any is downloaded. */
export function expectedWeights(files: ModelFiles): ReadonlyMap<string, WeightSpec> {
  const { config, architecture, quantization, loadInBits } = files;
  const named = [config, config.text_config as JsonObject | undefined].map((part) => part?.dtype ?? part?.torch_dtype);
  // Every stored type but bf16 is held in the type of the arithmetic, so fp32 stands for all of those. A config that
  // names no type gets the smaller size, so that no model which fits is refused.
  const dtype = (named.find(Boolean) ?? "bfloat16") === "bfloat16" ? "bfloat16" : "float32";
  const specs = Array.from(weightShapes(architecture), ([name, shape]): [string, WeightSpec] => {
    const isLinear = isLinearWeight(architecture, name);
    return [name, { dtype: isLinear && quantization ? "float32" : dtype, shape: [...shape], isLinear }];
  });
  return quantizedTo(quantization?.method === "bitsandbytes" ? quantization.bits : loadInBits, new Map(specs));
}

/** Fetches the weight files, and lists their tensors under the names that they are stored with. */
export async function listWeights(repository: Repository): Promise<[string, StoredTensor][]> {
  const listed = (await weightFiles(repository)).flatMap((path) => [...listTensors(path)]);
  const config = readJson(await requireFile(repository, "config.json"), jsonObject);
  const joined = withQuantizedJoined(listed, quantizationIn(config, `${repository.id}/config.json`));
  return unstacked(joined);
}

/**
 * The stored weights, checked to be exactly the architecture's. As in Transformers, a tied head may be stored under
 * either name or both, and one that differs from the embedding is a weight of its own.
 */
export async function findWeights(files: ModelFiles): Promise<StoredWeights> {
  const { repository, architecture, listed, loadInBits } = files;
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
  const specs = Array.from(stored, ([name, entry]) => {
    const isLinear = isLinearWeight(architecture, name);
    return [name, { ...entry, isLinear, packing: isLinear ? entry.packed?.packing : undefined }] as const;
  });
  return quantizedTo(loadInBits, new Map(specs));
}

/** Our kernels read bf16 matrices as they are; stock operators need the type of the arithmetic. */
export function frozenType(engine: Engine, { dtype, shape }: Pick<StoredTensor, "dtype" | "shape">): DType {
  return engine.kernels && (dtype === "bfloat16" || engine.bf16) && shape.length === 2 ? "bfloat16" : engine.dtype;
}

const bytesOf = (spec: WeightSpec, dtype: DType): number =>
  spec.packing ? packedBytes(spec.shape, spec.packing) : tensorBytes({ count: countOf(spec.shape), dtype });

/**
 * A GPU that computes in fp32, such as a T4, is fastest on fp32 weights. If those would take over half of the budget,
 * linear layers that are stored in bf16 stay so, and are widened for each product. Returns those layers.
 */
export function narrowWeights(engine: Engine, weights: ReadonlyMap<string, WeightSpec>): Set<WeightSpec> {
  if (engine.device === "cpu" || engine.dtype !== "float32") return new Set();
  const specs = [...weights.values()];
  const isLarge = sum(specs.map((spec) => bytesOf(spec, "float32"))) > engine.memoryBudget / 2;
  return new Set(
    specs.filter(({ isLinear, dtype, packing }) => isLarge && isLinear && dtype === "bfloat16" && !packing),
  );
}

function frozenTypes(engine: Engine, weights: ReadonlyMap<string, WeightSpec>): (spec: WeightSpec) => DType {
  const narrow = narrowWeights(engine, weights);
  return (spec) => (narrow.has(spec) ? "bfloat16" : frozenType(engine, spec));
}

/** The memory that `loadWeights` will take for these weights. */
export function frozenBytes(engine: Engine, weights: ReadonlyMap<string, WeightSpec>): number {
  const typeOf = frozenTypes(engine, weights);
  return sum(Array.from(weights.values(), (spec) => bytesOf(spec, typeOf(spec))));
}

/** Reads frozen weights. This and `frozenBytes` are the two places that choose how a linear layer is held. */
export function loadWeights(engine: Engine, stored: StoredWeights): Weights {
  const typeOf = frozenTypes(engine, stored);
  return Object.fromEntries(
    Array.from(stored, ([name, entry]) => {
      if (entry.packing) return [name, readQuantized(name, entry, entry.packing, engine.device)];
      const tensor = readTensor(name, entry, typeOf(entry), engine.device);
      return [name, entry.isLinear ? denseWeight(tensor) : tensor];
    }),
  );
}

/** Writes the weights under the publisher's names, or else under those that they were read with. */
function writeWeights(path: string, files: ModelFiles, model: Decoder, dtype: "float32" | "bfloat16"): void {
  const { rename, published, unused, stacksExperts } = files.architecture;
  const listed = files.listed ?? [];
  const readAs = new Map(listed.map(([name]) => [rename?.(name) ?? name, name]));
  const tensors = new Map<string, DeferredTensor>();
  for (const [name, { shape }] of Object.entries(model.weights)) {
    tensors.set(published?.(name) ?? readAs.get(name) ?? name, { shape, make: () => model.merged(name) });
  }
  for (const [name, entry] of listed.filter(([name]) => unused?.test(name))) {
    tensors.set(name, { shape: entry.shape, make: () => readTensor(name, entry, entry.dtype, "cpu") });
  }
  writeTensors(path, stacksExperts ? restacked(tensors, listed) : tensors, dtype);
}

function untied(config: JsonObject): JsonObject {
  const text = config.text_config as JsonObject | undefined;
  return { ...config, tie_word_embeddings: false, ...(text?.tie_word_embeddings ? { text_config: untied(text) } : {}) };
}

/** Writes a folder of dense weights that Transformers loads, with the adapter, if there is one, merged in. */
export function writeModel(folder: string, files: ModelFiles, model: Decoder, dtype: "float32" | "bfloat16"): void {
  writeWeights(join(folder, WEIGHTS_FILE), files, model, dtype);
  const hasOwnHead = model.architecture.head === HEAD;
  // Transformers 4 reads torch_dtype, and 5 reads dtype.
  const change = (config: JsonObject): JsonObject => ({
    ...unquantized(hasOwnHead ? untied(config) : config),
    dtype,
    torch_dtype: dtype,
  });
  writeText(join(folder, "config.json"), editedConfig(files.configText, change));
  writeCompanions(folder, files.companions);
}
