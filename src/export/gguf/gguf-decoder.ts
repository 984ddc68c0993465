/** The GGUF metadata that every decoder needs, whatever its family. */

import type { Tensor } from "../../engine/tensor/tensor.js";
import type { Architecture } from "../../model/architecture.js";
import { ropeFrequencies, ropeParameters, ropeShape } from "../../model/rope-config.js";
import { UserError } from "../../util/errors.js";
import type { JsonObject } from "../../util/files.js";
import { range } from "../../util/numbers.js";
import { option, phrase } from "../../util/phrase.js";
import { f32, type Metadata, text, u32 } from "./gguf-file.js";

export interface GgufFamily {
  name: string;
  /** Metadata keys, without the family's name that precedes them in the file. */
  keys: Metadata;
  /** llama.cpp's names for those of a block's modules that do not have the usual ones. */
  modules?: Record<string, string>;
  /** The same for the language model's modules outside its blocks. */
  outer?: Record<string, string>;
  /** Changes a weight's values or their order. `name` is llama.cpp's. */
  adjust?(name: string, weight: Tensor): Tensor;
  /** Vectors that follow from the config, by their names in the file. */
  constants?: Record<string, readonly number[]>;
}

/**
 * `config` is the language model's, and its family has accepted it. `trainedLength` is the longest sequence that the
 * limits of the model's run allowed.
 */
export type Describe = (config: JsonObject, architecture: Architecture, trainedLength: number) => GgufFamily;

export function unsupported(what: string): never {
  throw new UserError(
    phrase`GGUF export does not cover ${what}. Export the model with ${option("format", "safetensors")}.`,
  );
}

export const headDimOf = (c: JsonObject): number =>
  Number(c.head_dim ?? Math.floor(Number(c.hidden_size) / Number(c.num_attention_heads)));

export function ropeOf(c: JsonObject): JsonObject {
  const nested = ropeParameters(c, "config.json");
  return { rope_theta: 10000, ...c, ...nested, rope_type: nested.rope_type ?? nested.type ?? "default" };
}

/** The n for which every n-th layer, and no other, is marked. llama.cpp knows no other pattern. */
export function periodOf(marked: readonly boolean[], what: string): number {
  const period = marked.indexOf(true) + 1 || marked.length + 1;
  return marked.every((is, i) => is === ((i + 1) % period === 0)) ? period : unsupported(`uneven gaps between ${what}`);
}

function ropeScalingOf(name: string, c: JsonObject, rotaryDim: number): Pick<GgufFamily, "keys" | "constants"> {
  const rope = ropeOf(c);
  const original = Number(rope.original_max_position_embeddings ?? rope.max_position_embeddings);
  const scaling = {
    "rope.scaling.type": text(String(rope.rope_type)),
    "rope.scaling.factor": f32(Number(rope.factor)),
  };
  const isPlainYarn =
    rope.factor && rope.truncate !== false && (rope.beta_fast || 32) === 32 && (rope.beta_slow || 1) === 1;
  if (rope.rope_type === "default") return { keys: {} };
  if (rope.rope_type === "linear") return { keys: scaling };
  if (rope.rope_type === "yarn" && isPlainYarn) {
    // llama.cpp sharpens attention by YaRN's usual amount, and then by this key.
    const { scale } = ropeShape(c, headDimOf(c), "config.json", { isPartial: true });
    const further = scale / (1 + 0.1 * Math.log(Math.max(1, Number(rope.factor))));
    const sharper = further === 1 ? undefined : f32(further);
    return {
      keys: { ...scaling, "rope.scaling.original_context_length": u32(original), "rope.scaling.attn_factor": sharper },
    };
  }
  if (rope.rope_type !== "llama3" || name !== "llama") unsupported(`this RoPE of type "${rope.rope_type}" in ${name}`);
  // llama.cpp divides each plain frequency by its entry here.
  const slowed = ropeFrequencies(c, rotaryDim, "config.json");
  const slowings = range(rotaryDim / 2).map(
    (i) => Number(rope.rope_theta) ** ((-2 * i) / rotaryDim) / Number(slowed[i]),
  );
  return { keys: {}, constants: { "rope_freqs.weight": slowings } };
}

export function decoder(name: string, c: JsonObject, architecture: Architecture, own: Metadata = {}): GgufFamily {
  const [rope, headDim] = [ropeOf(c), headDimOf(c)];
  const rotaryDim = Math.floor(headDim * Number(rope.partial_rotary_factor ?? 1));
  const scaled = ropeScalingOf(name, c, rotaryDim);
  const keys = {
    vocab_size: u32(architecture.vocabSize),
    context_length: u32(architecture.contextLength),
    embedding_length: u32(architecture.hiddenSize),
    block_count: u32(architecture.blocks.length),
    feed_forward_length: u32(Number(c.intermediate_size)),
    "attention.head_count": u32(Number(c.num_attention_heads)),
    "attention.head_count_kv": u32(Number(c.num_key_value_heads ?? c.num_attention_heads)),
    "attention.key_length": u32(headDim),
    "attention.value_length": u32(headDim),
    "attention.layer_norm_rms_epsilon": f32(Number(c.rms_norm_eps ?? 1e-6)),
    "rope.dimension_count": u32(rotaryDim),
    "rope.freq_base": f32(Number(rope.rope_theta)),
  };
  if (c.attention_bias && !["llama", "granite", "qwen2"].includes(name)) unsupported(`attention_bias in ${name}`);
  return { name, keys: { ...keys, ...scaled.keys, ...own }, constants: scaled.constants };
}

/**
 * A decoder whose query and key rows are reordered. For these families llama.cpp's RoPE pairs neighbouring rows of a
 * head, and Transformers' pairs rows i and i + headDim/2.
 */
export function interleavedDecoder(...[name, c, ...rest]: Parameters<typeof decoder>): GgufFamily {
  const headDim = headDimOf(c);
  return {
    ...decoder(name, c, ...rest),
    adjust: (stored, weight) =>
      /\.attn_[qk]\./.test(stored)
        ? weight.reshape(weight.size(0) / headDim, 2, headDim / 2, -1).permute(0, 2, 1, 3)
        : weight,
  };
}
