/** What a family makes of a config.json, and the parts of that which the families share. */
import { z } from "zod";
import type { Block } from "../nn/block.js";
import { type Layer, type LinearShapes, Modules, type WeightShapes } from "../nn/modules.js";
import { type JsonObject, validate } from "../util/files.js";
import { range } from "../util/numbers.js";
import { ropeFrequencies } from "./rope-config.js";
import type { Vision } from "./vision.js";

export interface Architecture {
  vocabSize: number;
  hiddenSize: number;
  contextLength: number;
  /** The names of these two weights, which are one if they are tied. */
  embedding: string;
  head: string;
  blocks: Block[];
  finalNorm: Layer;
  /** Of the blocks and the final norm. */
  modules: Modules;
  /** Today's name of a weight or module that older files name otherwise. */
  rename?(name: string): string;
  vision?: Vision;
}

/** `place` names the config.json in errors; `processor` is the image processor's config. */
export type Family = (config: JsonObject, place: string, processor?: JsonObject) => Architecture;

export const HEAD = "lm_head.weight";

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
    quantization_config: z.null("quantised weights are not supported").optional(),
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
  ropeFrequencies: number[];
  tiedHead: boolean;
}

export function textConfig(config: JsonObject, place: string): TextConfig {
  const c = validate(common, config, place);
  const headDim = c.head_dim ?? Math.floor(c.hidden_size / c.num_attention_heads);
  return {
    vocabSize: c.vocab_size,
    hiddenSize: c.hidden_size,
    intermediateSize: c.intermediate_size,
    layers: c.num_hidden_layers,
    heads: c.num_attention_heads,
    kvHeads: c.num_key_value_heads ?? c.num_attention_heads,
    headDim,
    contextLength: c.max_position_embeddings,
    normEps: c.rms_norm_eps,
    ropeFrequencies: ropeFrequencies(config, headDim, place),
    tiedHead: c.tie_word_embeddings,
  };
}

/** An embedding, a family's blocks and a final norm under the module `prefix`, and a head. */
export function stackBlocks(
  c: TextConfig,
  prefix: string,
  block: (modules: Modules, index: number) => Block,
): Architecture {
  const modules = new Modules(prefix);
  const embedding = `${prefix}.embed_tokens.weight`;
  return {
    vocabSize: c.vocabSize,
    hiddenSize: c.hiddenSize,
    contextLength: c.contextLength,
    embedding,
    head: c.tiedHead ? embedding : HEAD,
    blocks: range(c.layers).map((index) => block(modules.at(`layers.${index}`), index)),
    finalNorm: modules.rmsNorm("norm", c.hiddenSize, c.normEps),
    modules,
  };
}

/** Every layer that LoRA can adapt: those of the blocks and the tower's. */
export function adaptableShapes({ modules, vision }: Architecture): LinearShapes {
  return new Map([...modules.linears, ...(vision?.modules.linears ?? [])]);
}

/** Every weight, under Hugging Face's name. */
export function weightShapes({ vocabSize, hiddenSize, embedding, head, modules, vision }: Architecture): WeightShapes {
  const table = [vocabSize, hiddenSize];
  return new Map([[embedding, table], ...(vision?.modules.shapes ?? []), ...modules.shapes, [head, table]]);
}
