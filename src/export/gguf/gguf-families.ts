/** What llama.cpp calls each family, and what it must be told of a config.json. */
import type { ModelFiles } from "../../hub/model.js";
import { ropeFrequencies } from "../../models/rope-config.js";
import { UserError } from "../../util/errors.js";
import type { JsonObject } from "../../util/files.js";
import { f32, type Metadata, text, u32 } from "./gguf-file.js";

/** Of a config.json that its family has accepted. */
type Config = Record<string, number> & JsonObject;

export interface GgufFamily {
  name: string;
  /** Without the family's name before them. */
  keys: Metadata;
  /** Set where llama.cpp turns neighbours in a head, and Transformers its two halves. */
  interleavedHeadDim?: number;
  /** Vectors that follow from the config, by their names in the file. */
  constants?: Record<string, number[]>;
  /** How llama.cpp will differ from Transformers on this model. */
  caveat?: string;
}

const headDimOf = (c: Config): number => c.head_dim ?? Number(c.hidden_size) / Number(c.num_attention_heads);

function ropeOf(c: Config): { type: string; theta: number } & Config {
  const nested = (c.rope_scaling ?? c.rope_parameters ?? {}) as Config;
  const type = String(nested.rope_type ?? nested.type ?? "default");
  return { ...nested, type, theta: nested.rope_theta ?? c.rope_theta ?? 10000 } as ReturnType<typeof ropeOf>;
}

function unsupported(what: string): never {
  throw new UserError(`GGUF export does not cover ${what}. Export the model with --format safetensors.`);
}

function decoder(name: string, c: Config, { contextLength, vocabSize }: ModelFiles["architecture"]): GgufFamily {
  const [rope, headDim] = [ropeOf(c), headDimOf(c)];
  const keys: Metadata = {
    vocab_size: u32(vocabSize),
    context_length: u32(contextLength),
    embedding_length: u32(Number(c.hidden_size)),
    block_count: u32(Number(c.num_hidden_layers)),
    feed_forward_length: u32(Number(c.intermediate_size)),
    "attention.head_count": u32(Number(c.num_attention_heads)),
    "attention.head_count_kv": u32(Number(c.num_key_value_heads ?? c.num_attention_heads)),
    "attention.key_length": u32(headDim),
    "attention.value_length": u32(headDim),
    "attention.layer_norm_rms_epsilon": f32(c.rms_norm_eps ?? 1e-6),
    "rope.dimension_count": u32(headDim),
    "rope.freq_base": f32(rope.theta),
  };
  if (rope.type === "default") return { name, keys };
  if (rope.type === "linear") {
    return {
      name,
      keys: { ...keys, "rope.scaling.type": text("linear"), "rope.scaling.factor": f32(Number(rope.factor)) },
    };
  }
  if (rope.type !== "llama3" || name !== "llama")
    unsupported(`the RoPE type "${rope.type}" in a ${c.model_type} model`);
  // llama.cpp divides each plain frequency by its entry here.
  const slowings = ropeFrequencies(c, headDim, "config.json").map(
    (slowed, i) => rope.theta ** ((-2 * i) / headDim) / slowed,
  );
  return { name, keys, constants: { "rope_freqs.weight": slowings } };
}

type Describe = (c: Config, architecture: ModelFiles["architecture"]) => GgufFamily;

const FAMILIES = new Map<unknown, Describe>(
  Object.entries<Describe>({
    llama: (c, architecture) => ({ ...decoder("llama", c, architecture), interleavedHeadDim: headDimOf(c) }),
    qwen2: (c, architecture) => decoder("qwen2", c, architecture),
    qwen3: (c, architecture) => decoder("qwen3", c, architecture),
  }),
);

export function ggufFamilyOf({ config, architecture }: ModelFiles): GgufFamily {
  const describe = FAMILIES.get(config.model_type);
  if (!describe) unsupported(`the architecture "${config.model_type}", only ${[...FAMILIES.keys()].join(", ")}`);
  return describe(config as Config, architecture);
}
