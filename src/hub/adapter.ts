/** LoRA adapters as PEFT stores them. */
import { join } from "node:path";
import { z } from "zod";
import { type Architecture, adaptableShapes } from "../models/architecture.js";
import { type Adapter, loraScale } from "../nn/lora.js";
import type { Tensor } from "../tensor/tensor.js";
import { must, UserError } from "../util/errors.js";
import type { Notify } from "../util/events.js";
import { readJson, writeJson } from "../util/files.js";
import { openRepository, type Repository, requireFile } from "./repository.js";
import { checkTensors, listTensors, readTensor, type StoredTensor, writeTensors } from "./safetensors.js";

export const ADAPTER_CONFIG = "adapter_config.json";
export const ADAPTER_WEIGHTS = "adapter_model.safetensors";

const understood = z.looseObject({
  peft_type: z.literal("LORA", "only LORA adapters are supported"),
  r: z.int().positive(),
  lora_alpha: z.number().positive(),
  use_rslora: z.boolean().nullish(),
  bias: z.literal("none", "trained biases are not supported").nullish(),
  // Other starts, such as PiSSA, also change the base weights.
  init_lora_weights: z
    .union([z.boolean(), z.enum(["gaussian", "eva", "orthogonal"])], "this start changes the base model's weights")
    .nullish(),
  target_modules: z.union([z.string(), z.array(z.string())]).nullish(),
  base_model_name_or_path: z.string().nullish(),
  revision: z.string().nullish(),
});
/** These do not change what a stored adapter computes; which layers it covers is read from its weights. */
const HARMLESS = new Set(
  `auto_mapping eva_config exclude_modules inference_mode layers_pattern layers_to_transform lora_dropout
  megatron_core peft_version qalora_group_size runtime_config task_type`.split(/\s+/),
);

export type AdapterConfig = z.output<typeof understood>;

export function readAdapterConfig(path: string): AdapterConfig {
  const config = readJson(path, understood);
  for (const [key, value] of Object.entries(config)) {
    const isSet = value && (typeof value !== "object" || Object.keys(value).length > 0);
    if (isSet && !(key in understood.shape) && !HARMLESS.has(key)) {
      throw new UserError(`${path}: the option ${key} is not supported.`);
    }
  }
  return config;
}

const keyOf = (module: string, matrix: "A" | "B"): string => `base_model.model.${module}.lora_${matrix}.weight`;

/** Whether a module is the one that PEFT's `target` names. */
export function isTarget(module: string, target: string): boolean {
  return module === target || module.endsWith(`.${target}`);
}

export interface StoredAdapter extends Omit<Adapter, "layers"> {
  modules: string[];
  tensors: Map<string, StoredTensor>;
}

/** Finds an adapter and checks it against the model. Needs no engine. */
export async function openAdapter(id: string, architecture: Architecture, notify: Notify): Promise<StoredAdapter> {
  const repository = await openRepository(id, undefined, ADAPTER_CONFIG, notify);
  const config = readAdapterConfig(await requireFile(repository, ADAPTER_CONFIG));
  const path = await requireFile(repository, ADAPTER_WEIGHTS);
  const renamed = (key: string): string =>
    key.replace(/(?<=^base_model\.model\.).*/, (name) => architecture.rename?.(name) ?? name);
  const tensors = new Map(Array.from(listTensors(path), ([key, entry]) => [renamed(key), entry]));
  const isPartial = config.layers_to_transform != null || config.exclude_modules != null;
  const promised = Array.isArray(config.target_modules) && !isPartial ? config.target_modules : [];
  const expected = new Map<string, number[]>();
  const modules: string[] = [];
  for (const [module, [outputs, inputs]] of adaptableShapes(architecture)) {
    const isStored = tensors.has(keyOf(module, "A")) || tensors.has(keyOf(module, "B"));
    if (!isStored && !promised.some((target) => isTarget(module, target))) continue;
    expected.set(keyOf(module, "A"), [config.r, inputs]).set(keyOf(module, "B"), [outputs, config.r]);
    modules.push(module);
  }
  checkTensors(tensors, expected, path);
  if (modules.length === 0) throw new UserError(`${path} holds no weights.`);
  return { rank: config.r, alpha: config.lora_alpha, stabilised: config.use_rslora ?? false, modules, tensors };
}

export function loadAdapter({ modules, tensors, ...sizes }: StoredAdapter, device: string): Adapter {
  const read = (key: string): Tensor => readTensor(key, must(tensors.get(key)), "float32", device);
  const layers = modules.map((module) => [
    module,
    { a: read(keyOf(module, "A")), b: read(keyOf(module, "B")), scale: loraScale(sizes) },
  ]);
  return { ...sizes, layers: Object.fromEntries(layers) };
}

/** The matrices under PEFT's names. */
export function adapterTensors(adapter: Adapter): Map<string, Tensor> {
  const tensors = new Map<string, Tensor>();
  for (const [module, { a, b }] of Object.entries(adapter.layers)) {
    tensors.set(keyOf(module, "A"), a).set(keyOf(module, "B"), b);
  }
  return tensors;
}

export function writeAdapter(
  folder: string,
  adapter: Adapter,
  base: { repository: Repository; architecture: Architecture },
  dropout: number,
): void {
  const modules = Object.keys(adapter.layers);
  const kinds = [...new Set(modules.map((module) => must(module.split(".").at(-1))))];
  // PEFT adapts every layer whose name ends in a target, a tower's too.
  const coversEveryBlock =
    !base.architecture.vision && modules.length === kinds.length * base.architecture.blocks.length;
  writeJson(join(folder, ADAPTER_CONFIG), {
    peft_type: "LORA",
    task_type: "CAUSAL_LM",
    base_model_name_or_path: base.repository.id,
    revision: base.repository.commit ?? null,
    r: adapter.rank,
    lora_alpha: adapter.alpha,
    lora_dropout: dropout,
    use_rslora: adapter.stabilised,
    bias: "none",
    target_modules: coversEveryBlock ? kinds : modules,
    inference_mode: true,
  });
  writeTensors(join(folder, ADAPTER_WEIGHTS), adapterTensors(adapter));
}
