/** What llama.cpp calls each family, and what it must be told of a config.json. */

import { concat, type Tensor } from "../../engine/tensor/tensor.js";
import { windowOf } from "../../model/architecture.js";
import type { ModelFiles } from "../../model/hub/model.js";
import type { JsonObject } from "../../util/files.js";
import { range } from "../../util/numbers.js";
import {
  type Describe,
  decoder,
  type GgufFamily,
  headDimOf,
  interleavedDecoder,
  periodOf,
  ropeOf,
  unsupported,
} from "./gguf-decoder.js";
import { f32, flag, list, u32 } from "./gguf-file.js";

/**
 * llama.cpp ignores the sliding windows of some families. It computes the same as Transformers only while a text fits
 * within the window, so the file states that as its context length.
 */
function withinWindow(family: GgufFamily, window: number | undefined): GgufFamily {
  const context = Math.min(Number(family.keys.context_length?.value), window ?? Infinity);
  return { ...family, keys: { ...family.keys, context_length: u32(context) } };
}

const granite: Describe = (c, architecture) =>
  interleavedDecoder("granite", c, architecture, {
    embedding_scale: f32(Number(c.embedding_multiplier ?? 1)),
    residual_scale: f32(Number(c.residual_multiplier ?? 1)),
    logit_scale: f32(Number(c.logits_scaling ?? 1)),
    "attention.scale": f32(Number(c.attention_multiplier ?? 1)),
    // llama.cpp reads this as whether Granite has RoPE at all.
    "rope.scaling.finetuned": flag(c.model_type === "granite" || c.position_embedding_type === "rope"),
  });

const granitemoehybrid: Describe = (c, ...rest) =>
  granite({ ...c, intermediate_size: c.shared_intermediate_size ?? 1024 }, ...rest);

const mistral: Describe = (c, architecture) =>
  withinWindow(
    interleavedDecoder("llama", { num_key_value_heads: 8, ...c }, architecture),
    windowOf(c, "config.json", 4096),
  );

const smollm3: Describe = (c, architecture) => {
  const listed = c.no_rope_layers as number[] | undefined;
  const hasRope = (i: number): boolean => Boolean(listed?.[i] ?? (i + 1) % Number(c.no_rope_layer_interval ?? 4));
  if (range(architecture.blocks.length).some((i) => hasRope(i) === ((i + 1) % 4 === 0))) {
    unsupported("a SmolLM3 that leaves RoPE out elsewhere than in every fourth layer");
  }
  const slides = (c.layer_types as string[] | undefined)?.includes("sliding_attention") ?? c.use_sliding_window;
  if (c.mlp_bias) unsupported("mlp_bias in smollm3");
  const family = interleavedDecoder("smollm3", { num_key_value_heads: 4, rope_theta: 2e6, ...c }, architecture);
  return withinWindow(family, slides ? windowOf(c, "config.json") : undefined);
};

/**
 * llama.cpp takes LongRoPE's long factors for every text once it is started with more than the original context. The file
 * must give the factors that the model was trained with, so it states the original context where those were the short
 * ones, and holds the long ones twice where they were not.
 */
const phi3: Describe = (c, architecture, trainedLength) => {
  const [rope, window] = [ropeOf(c), windowOf(c, "config.json")];
  const plain = rope.long_factor ? { ...rope, rope_scaling: {} } : c;
  const family = decoder("phi3", { rms_norm_eps: 1e-5, ...plain }, architecture);
  if (headDimOf(c) * Number(c.num_attention_heads) !== c.hidden_size) unsupported("a Phi with a head_dim of its own");
  if (!rope.long_factor) return withinWindow(family, window);
  const original = Number(c.original_max_position_embeddings ?? 4096);
  const stated = Number(c.max_position_embeddings ?? 4096);
  const factor = Math.max(1, Number(rope.factor ?? stated / original));
  const sharpness = Number(rope.attention_factor ?? Math.sqrt(1 + Math.log(factor) / Math.log(original)));
  const isLong = trainedLength > original;
  const keys = {
    ...family.keys,
    context_length: u32(isLong ? stated : original),
    "rope.scaling.original_context_length": u32(original),
    "rope.scaling.attn_factor": f32(sharpness),
  };
  const constants = {
    "rope_factors_long.weight": rope.long_factor as number[],
    "rope_factors_short.weight": (isLong ? rope.long_factor : rope.short_factor) as number[],
  };
  return withinWindow({ ...family, keys, constants }, window);
};

const GEMMA = {
  hidden_size: 2304,
  intermediate_size: 9216,
  num_attention_heads: 8,
  num_key_value_heads: 4,
  head_dim: 256,
};

const gemma3: Describe = (config, architecture) => {
  const c: JsonObject = { ...GEMMA, ...config };
  const byKind = (c.rope_parameters ?? {}) as Record<string, JsonObject | undefined>;
  const rope_scaling = { rope_theta: c.rope_theta ?? 1e6, ...byKind.full_attention, ...(c.rope_scaling as JsonObject) };
  const local = ropeOf({ rope_theta: c.rope_local_base_freq ?? 1e4, rope_scaling: byKind.sliding_attention });
  if (local.rope_type !== "default") unsupported("stretched RoPE in Gemma's sliding layers");
  const full = (c.layer_types as string[] | undefined)?.map((kind) => kind === "full_attention");
  const keys = {
    "attention.sliding_window": u32(windowOf(c, "config.json", 4096) ?? architecture.contextLength),
    "attention.sliding_window_pattern": u32(
      full ? periodOf(full, "full layers") : Number(c.sliding_window_pattern ?? 6),
    ),
    "rope.freq_base_swa": f32(Number(local.rope_theta)),
  };
  // llama.cpp has the published models' scale of attention built in. Any other goes into the queries' norm.
  const assumed =
    architecture.blocks.length === 62 ? architecture.hiddenSize / Number(c.num_attention_heads) : headDimOf(c);
  const correction = Math.sqrt(Math.floor(assumed) / Number(c.query_pre_attn_scalar ?? 256));
  return {
    ...decoder("gemma3", { ...c, rope_scaling }, architecture, keys),
    modules: {
      post_attention_layernorm: "post_attention_norm",
      pre_feedforward_layernorm: "ffn_norm",
      post_feedforward_layernorm: "post_ffw_norm",
    },
    // Gemma stores each norm's gain minus 1, and llama.cpp stores the gain.
    adjust: (name, weight) =>
      name.includes("_norm.") ? weight.add(1).mul(name.includes("q_norm") ? correction : 1) : weight,
  };
};

const qwen3_moe: Describe = (c, architecture) => {
  const experts = Number(c.num_experts ?? c.num_local_experts ?? 128);
  const hasDense = [...architecture.modules.linears.keys()].some((name) => name.endsWith(".mlp.up_proj"));
  if (hasDense || !c.norm_topk_prob) unsupported("a Qwen3-MoE with dense layers, or without norm_topk_prob");
  return decoder("qwen3moe", { num_key_value_heads: 4, ...c }, architecture, {
    expert_count: u32(experts),
    expert_used_count: u32(Number(c.num_experts_per_tok ?? 8)),
    expert_feed_forward_length: u32(Number(c.moe_intermediate_size ?? 768)),
  });
};

/** llama.cpp files Qwen3.5's gated delta rules under its names for state-space layers. */
const QWEN35_MODULES = {
  post_attention_layernorm: "post_attention_norm",
  "linear_attn.in_proj_qkv": "attn_qkv",
  "linear_attn.in_proj_z": "attn_gate",
  "linear_attn.in_proj_a": "ssm_alpha",
  "linear_attn.in_proj_b": "ssm_beta",
  "linear_attn.conv1d": "ssm_conv1d",
  "linear_attn.norm": "ssm_norm",
  "linear_attn.out_proj": "ssm_out",
  "linear_attn.A_log": "ssm_a",
  "linear_attn.dt_bias": "ssm_dt.bias",
};

const qwen35: Describe = (config, architecture) => {
  const c = { num_key_value_heads: 4, head_dim: 256, partial_rotary_factor: 0.25, ...config } as typeof config;
  const [keyHeads, valueHeads] = [Number(c.linear_num_key_heads ?? 16), Number(c.linear_num_value_heads ?? 32)];
  const size = Number(c.linear_key_head_dim ?? 128);
  if (size !== (c.linear_value_head_dim ?? 128)) unsupported("delta rules whose keys and values differ in size");
  const kinds = c.layer_types as string[] | undefined;
  const full = kinds?.map((kind) => kind === "full_attention");
  const sections = (ropeOf(c).mrope_section ?? [11, 11, 10]) as number[];
  const keys = {
    full_attention_interval: u32(full ? periodOf(full, "attention layers") : Number(c.full_attention_interval ?? 4)),
    "rope.dimension_sections": list(
      "INT32",
      range(4).map((axis) => sections[axis] ?? 0),
    ),
    "ssm.conv_kernel": u32(Number(c.linear_conv_kernel_dim ?? 4)),
    "ssm.state_size": u32(size),
    "ssm.group_count": u32(keyHeads),
    "ssm.time_step_rank": u32(valueHeads),
    "ssm.inner_size": u32(size * valueHeads),
  };

  /**
   * Reorders value heads. Transformers keeps those of one key head together, and llama.cpp takes one from each key head
   * in turn.
   */
  const inTurn = (weight: Tensor, rows = 1): Tensor =>
    weight
      .reshape(rows, keyHeads, valueHeads / keyHeads, -1)
      .permute(0, 2, 1, 3)
      .reshape(-1);

  function adjust(name: string, weight: Tensor): Tensor {
    if (/attn_qkv|ssm_conv1d/.test(name)) {
      const values = 2 * keyHeads * size;
      return concat([weight.narrow(0, 0, values).reshape(-1), inTurn(weight.narrow(0, values, valueHeads * size))]);
    }
    if (name.endsWith("ssm_a")) return inTurn(weight.exp().mul(-1));
    if (/attn_gate|ssm_(alpha|beta|dt)/.test(name)) return inTurn(weight);
    if (name.includes("ssm_out")) return inTurn(weight, weight.size(0));
    return /(?<!ssm)_norm\./.test(name) ? weight.add(1) : weight;
  }
  return { ...decoder("qwen35", c, architecture, keys), modules: QWEN35_MODULES, adjust };
};

const FAMILIES = new Map<unknown, Describe>(
  Object.entries<Describe>({
    gemma3,
    gemma3_text: gemma3,
    granite,
    granitemoehybrid,
    llama: (c, architecture) => interleavedDecoder("llama", c, architecture),
    mistral,
    phi3,
    qwen2: (c, architecture) => decoder("qwen2", c, architecture),
    qwen3: (c, architecture) => decoder("qwen3", c, architecture),
    qwen3_5: qwen35,
    qwen3_5_text: qwen35,
    qwen3_moe,
    smollm3,
  }),
);

export function ggufFamilyOf({ config, architecture }: ModelFiles, trainedLength: number): GgufFamily {
  const describe = FAMILIES.get(config.model_type);
  if (!describe) unsupported(`the architecture "${config.model_type}", only ${[...FAMILIES.keys()].join(", ")}`);
  return describe((config.text_config ?? config) as JsonObject, architecture, trainedLength);
}
