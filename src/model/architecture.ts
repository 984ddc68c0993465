/**
 * `Architecture`, which a family builds from a config.json, and the helpers that the families share for building it.
 */
import { z } from "zod";
import type { Tensor } from "../engine/tensor/tensor.js";
import { type JsonObject, validate } from "../util/files.js";
import { range } from "../util/numbers.js";
import type { Block } from "./nn/block.js";
import { denseWeight } from "./nn/linear.js";
import { type Layer, type LinearShapes, Modules, type WeightShapes, type Weights } from "./nn/modules.js";
import type { RopeShape } from "./nn/rope.js";
import { type RopeOptions, ropeShape } from "./rope-config.js";
import type { Vision } from "./vision/vision.js";

export interface Architecture {
  vocabSize: number;
  hiddenSize: number;
  contextLength: number;
  /** The names of the embedding's weight and of the head's. They are the same name if the two are tied. */
  embedding: string;
  head: string;
  embeddingScale?: number;
  /** The bound of soft-capped logits, which become cap·tanh(logit / cap). */
  logitCap?: number;
  blocks: Block[];
  finalNorm: Layer;
  /** The modules of the blocks and of the final norm. */
  modules: Modules;
  /** Translates the name of a weight or a module in a stored file to the one that Transformers 5 uses. */
  rename?(name: string): string;
  /** Translates a name back to the publisher's, for a family whose published files have older names. */
  published?(name: string): string;
  /** Matches the stored weights that no pass reads. */
  unused?: RegExp;
  /** Matches the linear layers that get LoRA only when the user names them. */
  onRequest?: RegExp;
  /**
   * Whether Transformers knows this family's experts only as stacks. An export must then stack them again, and they and
   * their routers get no LoRA, since PEFT would ignore those matrices of an adapter.
   */
  stacksExperts?: boolean;
  vision?: Vision;
}

export interface FamilyContext {
  /** The image processor's config. */
  processor?: JsonObject;
  /** The most tokens that the settings let a sequence have. A prompt that they do not limit counts as one token. */
  longestSequence?: number;
}

/** `place` names the config.json in errors. */
export type Family = (config: JsonObject, place: string, context?: FamilyContext) => Architecture;

export const HEAD_MODULE = "lm_head";
export const HEAD = `${HEAD_MODULE}.weight`;

const size = z.int().positive();
const common = z
  .object({
    vocab_size: size,
    hidden_size: size,
    intermediate_size: size,
    num_hidden_layers: size.max(1024),
    num_attention_heads: size,
    num_key_value_heads: size.nullish(),
    head_dim: size.max(4096).multipleOf(2).nullish(),
    max_position_embeddings: size.default(2048),
    rms_norm_eps: z.number().positive().default(1e-6),
    tie_word_embeddings: z.boolean().default(false),
    hidden_act: z.literal("silu", "only silu is supported").default("silu"),
    use_sliding_window: z.literal(false, "sliding-window attention is not supported").nullish(),
    layer_types: z.array(z.literal("full_attention", "only full_attention is supported")).nullish(),
  })
  .refine((c) => c.num_attention_heads % (c.num_key_value_heads ?? 1) === 0, {
    path: ["num_key_value_heads"],
    error: "must divide num_attention_heads",
  });

/** The keys that the configs of all decoders have. */
export interface TextConfig {
  vocabSize: number;
  hiddenSize: number;
  intermediateSize: number;
  layers: number;
  heads: number;
  kvHeads: number;
  headDim: number;
  contextLength: number;
  normEps: number;
  rope: RopeShape;
  tiedHead: boolean;
}

export function textConfig(config: JsonObject, place: string, ropeOptions?: RopeOptions): TextConfig {
  const c = validate(common, config, place);
  const headDim = c.head_dim ?? Math.floor(c.hidden_size / c.num_attention_heads);
  const { contextLength, ...rope } = ropeShape(config, headDim, place, ropeOptions);
  return {
    vocabSize: c.vocab_size,
    hiddenSize: c.hidden_size,
    intermediateSize: c.intermediate_size,
    layers: c.num_hidden_layers,
    heads: c.num_attention_heads,
    kvHeads: c.num_key_value_heads ?? c.num_attention_heads,
    headDim,
    contextLength: contextLength(c.max_position_embeddings),
    normEps: c.rms_norm_eps,
    rope,
    tiedHead: c.tie_word_embeddings,
  };
}

/** The language model's config within a vision model's, whose head is tied if either of them says so. */
export function nestedText(outer: JsonObject, text: JsonObject): JsonObject {
  const tie_word_embeddings = outer.tie_word_embeddings || text.tie_word_embeddings || false;
  return { ...text, tie_word_embeddings };
}

/** The config's `sliding_window`. Null there means none, whatever the family's default. */
export function windowOf(config: JsonObject, place: string, byDefault: number | null = null): number | undefined {
  const schema = z.object({ sliding_window: size.nullable().default(byDefault) });
  return validate(schema, config, place).sliding_window ?? undefined;
}

/** The kind of each layer, from the config's `layer_types` or else from `byDefault`. */
export function layerTypes<const Kind extends string>(
  config: JsonObject,
  place: string,
  { layers }: TextConfig,
  kinds: readonly Kind[],
  byDefault: (index: number) => NoInfer<Kind>,
): Kind[] {
  const kind = z.enum(kinds, { error: ({ input }) => `"${input}" is not supported, only ${kinds.join(" and ")}` });
  const listed = z.object({ layer_types: z.array(kind).length(layers, "must name each layer once").nullish() });
  return validate(listed, config, place).layer_types ?? range(layers).map(byDefault);
}

/** Pairs of prefixes: a weight's in Transformers 5, and the same weight's in a stored file. */
export type Prefixes = readonly (readonly [current: string, stored: string])[];

/** The prefixes of the vision models that are published in LLaVA's layout, but for their towers'. */
export const LLAVA_PREFIXES: Prefixes = [
  ["model.language_model.", "language_model.model."],
  ["lm_head.", "language_model.lm_head."],
  ["model.multi_modal_projector.", "multi_modal_projector."],
];

/** Renames weights by their prefixes. The `others` are read but never written. */
export function renaming(published: Prefixes, others: Prefixes = []): Pick<Architecture, "rename" | "published"> {
  const swap = (name: string, pairs: Prefixes, from: 0 | 1): string => {
    const pair = pairs.find((candidate) => name.startsWith(candidate[from]));
    return pair ? pair[1 - from] + name.slice(pair[from].length) : name;
  };
  return { rename: (name) => swap(name, [...published, ...others], 1), published: (name) => swap(name, published, 0) };
}

/** Builds the usual decoder: an embedding, a family's blocks and a final norm under the module `root`, and a head. */
export function stackBlocks(
  c: TextConfig,
  root: string | Modules,
  block: (modules: Modules, index: number) => Block,
  norm: "rmsNorm" | "offsetRmsNorm" = "rmsNorm",
  normName = "norm",
): Architecture {
  const modules = typeof root === "string" ? new Modules(root) : root;
  const embedding = modules.named("embed_tokens.weight");
  return {
    vocabSize: c.vocabSize,
    hiddenSize: c.hiddenSize,
    contextLength: c.contextLength,
    embedding,
    head: c.tiedHead ? embedding : HEAD,
    blocks: range(c.layers).map((index) => block(modules.at(`layers.${index}`), index)),
    finalNorm: modules[norm](normName, c.hiddenSize, c.normEps),
    modules,
  };
}

/** Every layer that LoRA can adapt: those of the blocks, the tower's and the head. */
export function adaptableShapes(architecture: Architecture): LinearShapes {
  const { modules, vision, vocabSize, hiddenSize, stacksExperts } = architecture;
  const inBlocks = [...modules.linears].filter(([module]) => !(stacksExperts && /\.(gate$|experts\.)/.test(module)));
  return new Map([...inBlocks, ...(vision?.modules.linears ?? []), [HEAD_MODULE, [vocabSize, hiddenSize]]]);
}

/** Every weight, under Hugging Face's name. */
export function weightShapes({ vocabSize, hiddenSize, embedding, head, modules, vision }: Architecture): WeightShapes {
  const table = [vocabSize, hiddenSize];
  return new Map([[embedding, table], ...(vision?.modules.shapes ?? []), ...modules.shapes, [head, table]]);
}

/** The module that a weight is the matrix of, such as model.layers.0.mlp.up_proj, if its name ends in ".weight". */
export const moduleOf = (name: string): string => name.replace(/\.weight$/, "");

/** Whether a weight is held as a `LinearWeight`. The head is not, since it may be the embedding's table. */
export function isLinearWeight({ modules, vision }: Architecture, name: string): boolean {
  return modules.linears.has(moduleOf(name)) || (vision?.modules.linears.has(moduleOf(name)) ?? false);
}

/** Makes a model's weights of ordinary tensors, which they share. */
export function denseWeights(architecture: Architecture, tensors: Iterable<readonly [string, Tensor]>): Weights {
  return Object.fromEntries(
    Array.from(tensors, ([name, tensor]) => [name, isLinearWeight(architecture, name) ? denseWeight(tensor) : tensor]),
  );
}
