/** What llama.cpp calls each family, and what it must be told of a config.json. */

import { concat, type Tensor } from "../../engine/tensor/tensor.js";
import { type Architecture, windowOf } from "../../model/architecture.js";
import { gemma4Config } from "../../model/families/gemma4.js";
import { lfm2Config } from "../../model/families/lfm2.js";
import { MINISTRAL_DEFAULTS } from "../../model/families/ministral3.js";
import { olmoRopes } from "../../model/families/olmo3.js";
import { qwen35MoeConfig } from "../../model/families/qwen3_5_moe.js";
import { VL_EXPERT_DEFAULTS } from "../../model/families/qwen3_vl_moe.js";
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
import { f32, flag, list, type Metadata, u32 } from "./gguf-file.js";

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

const ministral3: Describe = (config, architecture) => {
  const c = { ...MINISTRAL_DEFAULTS, ...config };
  const rope = ropeOf(c);
  const family = interleavedDecoder("mistral3", c, architecture, {
    "attention.temperature_scale": f32(Number(rope.llama_4_scaling_beta)),
    "rope.scaling.original_context_length": u32(Number(rope.original_max_position_embeddings)),
  });
  return withinWindow(family, windowOf(c, "config.json"));
};

const NORMS_AFTER = { post_attention_layernorm: "post_attention_norm", post_feedforward_layernorm: "post_ffw_norm" };

const olmo3: Describe = (c, architecture) => {
  const { full, sliding } = olmoRopes(c, "config.json");
  if (ropeOf({ rope_scaling: sliding }).rope_type !== "default" || sliding.rope_theta !== full.rope_theta)
    unsupported("an OLMo whose sliding layers have a RoPE of their own");
  if (architecture.head === architecture.embedding) unsupported("an OLMo with a tied head");
  const isFull = (c.layer_types as string[] | undefined)?.map((kind) => kind === "full_attention");
  const keys = {
    "attention.sliding_window": u32(windowOf(c, "config.json", 4096) ?? architecture.contextLength),
    "attention.sliding_window_pattern": u32(isFull ? periodOf(isFull, "full layers") : 4),
  };
  const family = decoder("olmo2", { rms_norm_eps: 1e-5, ...c, rope_scaling: full }, architecture, keys);
  return { ...family, modules: NORMS_AFTER };
};

const LFM2_MODULES = {
  operator_norm: "attn_norm",
  ffn_norm: "ffn_norm",
  "self_attn.q_layernorm": "attn_q_norm",
  "self_attn.k_layernorm": "attn_k_norm",
  "self_attn.out_proj": "attn_output",
  "conv.conv": "shortconv.conv",
  "conv.in_proj": "shortconv.in_proj",
  "conv.out_proj": "shortconv.out_proj",
  "feed_forward.w1": "ffn_gate",
  "feed_forward.w2": "ffn_down",
  "feed_forward.w3": "ffn_up",
};

const lfm2: Describe = (config, architecture) => {
  const c = lfm2Config(config, "config.json");
  if (c.conv_bias) unsupported("conv_bias in lfm2");
  // llama.cpp takes a layer with no key-value heads as a convolution.
  const kvHeads = architecture.blocks.map(
    ({ cacheStates: [state] }) => (state?.per === "token" && state.shape[0]) || 0,
  );
  const keys = { "attention.head_count_kv": list("INT32", kvHeads), "shortconv.l_cache": u32(c.conv_L_cache) };
  return {
    ...decoder("lfm2", c, architecture, keys),
    modules: LFM2_MODULES,
    outer: { embedding_norm: "token_embd_norm" },
  };
};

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

const GEMMA_NORMS = { ...NORMS_AFTER, pre_feedforward_layernorm: "ffn_norm" };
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
    modules: GEMMA_NORMS,
    // Gemma stores each norm's gain minus 1, and llama.cpp stores the gain.
    adjust: (name, weight) =>
      name.includes("_norm.") ? weight.add(1).mul(name.includes("q_norm") ? correction : 1) : weight,
  };
};

const GEMMA4_NAMES = {
  modules: {
    ...GEMMA_NORMS,
    layer_scalar: "layer_output_scale.weight",
    per_layer_input_gate: "inp_gate",
    per_layer_projection: "proj",
    post_per_layer_input_norm: "post_norm",
    post_feedforward_layernorm_1: "post_ffw_norm_1",
    pre_feedforward_layernorm_2: "pre_ffw_norm_2",
    post_feedforward_layernorm_2: "post_ffw_norm_2",
    "router.proj": "ffn_gate_inp",
    "router.scale": "ffn_gate_inp.scale",
    "router.per_expert_scale": "ffn_down_exps.scale",
    "experts.0.gate_proj": "ffn_gate_exps",
    "experts.0.up_proj": "ffn_up_exps",
    "experts.0.down_proj": "ffn_down_exps",
  },
  outer: {
    embed_tokens_per_layer: "per_layer_token_embd",
    per_layer_model_projection: "per_layer_model_proj",
    per_layer_projection_norm: "per_layer_proj_norm",
  },
};

const gemma4: Describe = (config, architecture) => {
  const own = gemma4Config(config, "config.json");
  const { kinds, byKind, mixture, rope_parameters: ropes, num_kv_shared_layers: reusing } = own;
  const { full_attention: full, sliding_attention: sliding } = byKind;
  const owning = kinds.length - reusing;
  if (reusing > 0 && String(kinds.slice(owning - 2, owning)) !== "sliding_attention,full_attention")
    unsupported("a Gemma 4 that reuses keys other than those of the last two layers that have them");
  const local = ropeOf({ rope_scaling: ropes.sliding_attention });
  if (local.rope_type !== "default" || full.rope.scale !== 1) unsupported("this stretched RoPE in Gemma 4");
  const theta = Number(ropeOf({ rope_scaling: ropes.full_attention }).rope_theta);
  const sizes = { num_attention_heads: full.heads, head_dim: full.headDim, rms_norm_eps: full.normEps };
  const widths = kinds.map((_, i) => (i >= owning && own.use_double_wide_mlp ? 2 : 1) * full.intermediateSize);
  const family = decoder("gemma4", { ...sizes, attention_bias: own.attention_bias, rope_theta: theta }, architecture, {
    feed_forward_length: list("INT32", widths),
    embedding_length_per_layer_input: u32(own.hidden_size_per_layer_input ?? 0),
    final_logit_softcapping: f32(own.final_logit_softcapping ?? 0),
    "attention.head_count_kv": list(
      "INT32",
      kinds.map((kind) => byKind[kind].kvHeads),
    ),
    "attention.key_length_swa": u32(sliding.headDim),
    "attention.value_length_swa": u32(sliding.headDim),
    "attention.shared_kv_layers": u32(reusing),
    "attention.sliding_window": u32(own.window ?? architecture.contextLength),
    "attention.sliding_window_pattern": list(
      "BOOL",
      kinds.map((kind) => kind === "sliding_attention"),
    ),
    "rope.dimension_count_swa": u32(sliding.headDim),
    "rope.freq_base_swa": f32(Number(local.rope_theta)),
    ...(mixture && {
      expert_count: u32(mixture.experts),
      expert_used_count: u32(mixture.active),
      expert_feed_forward_length: u32(mixture.intermediateSize),
    }),
  });
  // llama.cpp divides each plain frequency by its entry here, so a huge entry keeps a pair from turning.
  const slowings = full.rope.frequencies.map((frequency, i) =>
    frequency ? theta ** ((-2 * i) / full.headDim) / frequency : 1e30,
  );
  return { ...family, ...GEMMA4_NAMES, constants: { "rope_freqs.weight": slowings } };
};

/** `c` has its family's defaults, where those are not Qwen3-MoE's. */
function expertKeys(c: JsonObject, { modules }: Architecture): Metadata {
  const hasDense = [...modules.linears.keys()].some((name) => name.endsWith(".mlp.up_proj"));
  if (hasDense || !c.norm_topk_prob) unsupported("a Qwen3-MoE with dense layers, or without norm_topk_prob");
  return {
    expert_count: u32(Number(c.num_experts ?? c.num_local_experts ?? 128)),
    expert_used_count: u32(Number(c.num_experts_per_tok ?? 8)),
    expert_feed_forward_length: u32(Number(c.moe_intermediate_size ?? 768)),
  };
}

const qwen3_moe: Describe = (c, architecture) =>
  decoder("qwen3moe", { num_key_value_heads: 4, ...c }, architecture, expertKeys(c, architecture));

/** How many RoPE frequencies read each axis of a token's position. */
function sectionKeys(c: JsonObject, byDefault: number[]): Metadata {
  const sections = (ropeOf(c).mrope_section ?? byDefault) as number[];
  return {
    "rope.dimension_sections": list(
      "INT32",
      range(4).map((axis) => sections[axis] ?? 0),
    ),
  };
}

const qwen3_vl_moe: Describe = (config, architecture) => {
  const num_experts = config.num_local_experts ?? VL_EXPERT_DEFAULTS.num_experts;
  const c = {
    ...VL_EXPERT_DEFAULTS,
    num_experts,
    num_key_value_heads: 16,
    rope_theta: 5e5,
    ...config,
    norm_topk_prob: true,
  };
  return decoder("qwen3vlmoe", c, architecture, {
    ...expertKeys(c, architecture),
    ...sectionKeys(c, [24, 20, 20]),
    n_deepstack_layers: u32(architecture.vision?.deepLayers ?? 0),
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
  const keys = {
    full_attention_interval: u32(full ? periodOf(full, "attention layers") : Number(c.full_attention_interval ?? 4)),
    ...sectionKeys(c, [11, 11, 10]),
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

const qwen35moe: Describe = (config, architecture, ...rest) => {
  const c = qwen35MoeConfig(config, "config.json");
  const dense = qwen35(c, architecture, ...rest);
  const shared = { expert_shared_feed_forward_length: u32(Number(c.intermediate_size)) };
  return { ...dense, name: "qwen35moe", keys: { ...dense.keys, ...expertKeys(c, architecture), ...shared } };
};

const llama: Describe = (c, architecture) => interleavedDecoder("llama", c, architecture);

const FAMILIES = new Map<unknown, Describe>(
  Object.entries<Describe>({
    gemma3,
    gemma3_text: gemma3,
    gemma4,
    gemma4_text: gemma4,
    granite,
    granitemoehybrid,
    lfm2,
    llama,
    ministral3,
    mistral,
    mistral3: (c, ...rest) => (c.model_type === "ministral3" ? ministral3 : mistral)(c, ...rest),
    olmo3,
    phi3,
    qwen2: (c, architecture) => decoder("qwen2", c, architecture),
    qwen3: (c, architecture) => decoder("qwen3", c, architecture),
    qwen3_5: qwen35,
    qwen3_5_moe: qwen35moe,
    qwen3_5_moe_text: qwen35moe,
    qwen3_5_text: qwen35,
    qwen3_moe,
    qwen3_vl_moe,
    smollm3,
    smolvlm: llama,
  }),
);

export function ggufFamilyOf({ config, architecture }: ModelFiles, trainedLength: number): GgufFamily {
  const describe = FAMILIES.get(config.model_type);
  if (!describe) unsupported(`the architecture "${config.model_type}", only ${[...FAMILIES.keys()].join(", ")}`);
  return describe((config.text_config ?? config) as JsonObject, architecture, trainedLength);
}
