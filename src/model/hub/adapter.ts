/** LoRA adapters as PEFT stores them. */
import { join } from "node:path";
import { z } from "zod";
import { scope } from "../../engine/tensor/scope.js";
import { op, type Tensor, zeros } from "../../engine/tensor/tensor.js";
import { must, phraseOf, UserError } from "../../util/errors.js";
import { type Notify, warning } from "../../util/events.js";
import { jsonObject, readJson, validate, writeJson } from "../../util/files.js";
import { option, phrase } from "../../util/phrase.js";
import { type Architecture, adaptableShapes, HEAD_MODULE } from "../architecture.js";
import { type Adapter, loraScale } from "../nn/lora.js";
import { openRepository, type Repository, requireFile } from "./repository.js";
import { checkTensors, listTensors, readTensor, type StoredTensor, sameValues, writeTensors } from "./safetensors.js";
import { type StoredMatrix, unstackedLora } from "./stacked-experts.js";

export const ADAPTER_CONFIG = "adapter_config.json";
export const ADAPTER_WEIGHTS = "adapter_model.safetensors";

/** PEFT doubles rank and alpha for a stack of experts that holds both gate and up. No other layer may differ. */
const forStacks = z
  .record(z.string(), z.number().positive())
  .refine(
    (sizes) =>
      Object.keys(sizes).every((key) => key.endsWith("gate_up_proj")) && new Set(Object.values(sizes)).size < 2,
    "layers with sizes of their own are not supported",
  )
  .nullish();

const understood = z.looseObject({
  peft_type: z.literal("LORA", "only LORA adapters are supported"),
  r: z.int().positive(),
  lora_alpha: z.number().positive(),
  use_rslora: z.boolean().nullish(),
  bias: z.literal("none", "trained biases are not supported").nullish(),
  // Other initialisations, such as PiSSA, also change the base weights.
  init_lora_weights: z
    .union(
      [z.boolean(), z.enum(["gaussian", "eva", "orthogonal"])],
      "this initialisation changes the base model's weights",
    )
    .nullish(),
  target_modules: z.union([z.string(), z.array(z.string())]).nullish(),
  target_parameters: z
    .array(z.string().regex(/(gate\.weight|gate_up_proj|down_proj)$/, "only routers and experts are supported"))
    .nullish(),
  rank_pattern: forStacks,
  alpha_pattern: forStacks,
  base_model_name_or_path: z.string().nullish(),
  revision: z.string().nullish(),
});
/** Options that do not change what a stored adapter computes. The layers that it covers are read from its weights. */
const HARMLESS = new Set(
  `auto_mapping eva_config exclude_modules inference_mode layers_pattern layers_to_transform lora_dropout
  megatron_core peft_version qalora_group_size runtime_config task_type`.split(/\s+/),
);

export type AdapterConfig = z.output<typeof understood>;

/** The way on for any adapter that changes more of a model than LoRA's matrices do. */
const MERGE_FIRST = phrase`Merge it into its base model with PEFT's merge_and_unload(), save the result and its tokenizer
    with save_pretrained(), and give that folder as ${option("model")}.`;

export function readAdapterConfig(path: string): AdapterConfig {
  const stored = readJson(path, jsonObject);
  try {
    const config = validate(understood, stored, path);
    for (const [key, value] of Object.entries(config)) {
      const isSet = value && (typeof value !== "object" || Object.keys(value).length > 0);
      if (isSet && !(key in understood.shape) && !HARMLESS.has(key)) {
        throw new UserError(`${path}: the option ${key} is not supported`);
      }
    }
    return config;
  } catch (error) {
    throw error instanceof UserError ? new UserError(phrase`${phraseOf(error)}. ${MERGE_FIRST}`) : error;
  }
}

const keyOf = (module: string, matrix: "A" | "B"): string => `base_model.model.${module}.lora_${matrix}.weight`;

/** Whether a module is the one that PEFT's `target` names. */
export function isTarget(module: string, target: string): boolean {
  return module === target || module.endsWith(`.${target}`);
}

export interface StoredAdapter extends Omit<Adapter, "layers"> {
  modules: string[];
  tensors: Map<string, StoredMatrix>;
  /**
   * Each module's own scale. A module of a lower rank than the adapter's is padded with zeros, which training leaves at
   * zero.
   */
  scales: Map<string, number>;
}

/** The key under which PEFT saves the head's own weight, beside an adapter on the head. */
const HEAD_COPY = `base_model.model.${HEAD_MODULE}.base_layer.weight`;

/** Finds an adapter and checks it against the model, and against its stored `head` if that is at hand. Needs no engine. */
export async function openAdapter(
  id: string,
  architecture: Architecture,
  notify: Notify,
  head?: StoredTensor,
): Promise<StoredAdapter> {
  const repository = await openRepository(id, undefined, ADAPTER_CONFIG, notify);
  const config = readAdapterConfig(await requireFile(repository, ADAPTER_CONFIG));
  if (architecture.stacksExperts && config.target_parameters?.length)
    throw new UserError(phrase`${id} adapts routers or experts, which is not supported in this family. ${MERGE_FIRST}`);
  const path = await requireFile(repository, ADAPTER_WEIGHTS);
  const renamed = (key: string): string =>
    key.replace(/(?<=^base_model\.model\.).*/, (name) => architecture.rename?.(name) ?? name);
  const listed = new Map(Array.from(listTensors(path), ([key, entry]) => [renamed(key), entry]));
  const copy = listed.get(HEAD_COPY);
  if (copy && head && !sameValues(head, copy)) {
    throw new UserError(phrase`${path} holds a ${HEAD_MODULE} that differs from the model's. ${MERGE_FIRST}`);
  }
  listed.delete(HEAD_COPY);
  // PEFT's all-linear also covers the towers that we never run, such as Gemma 4's for audio.
  const idle = [...listed.keys()].filter((key) => architecture.unused?.test(key.replace(/^base_model\.model\./, "")));
  for (const key of idle) listed.delete(key);
  if (idle.length > 0)
    notify(
      warning(
        `${path} also adapts layers that are not run here, as in ${idle[0]}. Checkpoints and exports leave that part out.`,
      ),
    );
  // PEFT saves the embedding unasked when tokens were added, so the config alone does not show every such weight.
  const other = [...listed.keys()].find((key) => !/\.lora_[AB]\.weight$/.test(key));
  if (other) throw new UserError(phrase`${path} holds ${other}, which is not LoRA on a linear layer. ${MERGE_FIRST}`);
  const shapes = adaptableShapes(architecture);
  const tensors = unstackedLora(listed, shapes, config.target_parameters ?? []);
  const isPartial = config.layers_to_transform != null || config.exclude_modules != null;
  const promised = Array.isArray(config.target_modules) && !isPartial ? config.target_modules : [];
  const usual = { rank: config.r, alpha: config.lora_alpha, stabilised: config.use_rslora ?? false };
  const [[rank = usual.rank], [alpha = usual.alpha]] = [
    Object.values(config.rank_pattern ?? {}),
    Object.values(config.alpha_pattern ?? {}),
  ];
  const expected = new Map<string, number[]>();
  const sizes = new Map<string, Omit<Adapter, "layers">>();
  for (const [module, [outputs, inputs]] of shapes) {
    const a = tensors.get(keyOf(module, "A"));
    if (!a && !tensors.has(keyOf(module, "B")) && !promised.some((target) => isTarget(module, target))) continue;
    const own = a?.part && !module.endsWith("down_proj") ? { ...usual, rank, alpha } : usual;
    expected.set(keyOf(module, "A"), [own.rank, inputs]).set(keyOf(module, "B"), [outputs, own.rank]);
    sizes.set(module, own);
  }
  checkTensors(tensors, expected, path);
  if (sizes.size === 0) throw new UserError(`${path} holds no weights.`);
  const widest = [...sizes.values()].reduce((most, own) => (own.rank > most.rank ? own : most));
  const scales = new Map(Array.from(sizes, ([module, own]) => [module, loraScale(own)]));
  return { ...widest, modules: [...sizes.keys()], tensors, scales };
}

export function loadAdapter({ modules, tensors, scales, ...sizes }: StoredAdapter, device: string): Adapter {
  const scale = loraScale(sizes);
  const layers = scope(() => {
    const wholes = new Map<StoredTensor, Tensor>();
    const read = (key: string, rankAxis: 0 | 1, gain: number): Tensor => {
      const stored = must(tensors.get(key));
      const { whole = stored, cut } = stored.part ?? {};
      if (!wholes.has(whole)) wholes.set(whole, readTensor(key, whole, "float32", device));
      const matrix = must(wholes.get(whole));
      const rank = must(stored.shape[rankAxis]);
      if (!cut && rank === sizes.rank && gain === 1) return matrix;
      const filled = zeros(stored.shape.with(rankAxis, sizes.rank), "float32", device);
      scope(() => void op("copy_", filled.narrow(rankAxis, 0, rank), (cut?.(matrix) ?? matrix).mul(gain)));
      return filled;
    };
    return modules.map((module) => [
      module,
      { a: read(keyOf(module, "A"), 0, 1), b: read(keyOf(module, "B"), 1, must(scales.get(module)) / scale), scale },
    ]);
  });
  return { ...sizes, layers: Object.fromEntries(layers) };
}

/** An adapter's matrices under PEFT's names. */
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
  const ofTheseKinds = [...adaptableShapes(base.architecture).keys()].filter((module) =>
    kinds.some((kind) => isTarget(module, kind)),
  );
  const hasTower = base.architecture.vision || base.architecture.embedding.includes(".language_model.");
  const coversEveryBlock = !hasTower && modules.length === ofTheseKinds.length;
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
