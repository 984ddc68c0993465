/**
 * Qwen3.5: most layers are gated delta rules, and the rest are attention with a gate on its output. The published
 * models have Qwen3-VL's tower, without its deep features.
 */
import { z } from "zod";
import { type JsonObject, jsonObject, validate } from "../../util/files.js";
import {
  type Architecture,
  type Family,
  type FamilyContext,
  layerTypes,
  nestedText,
  stackBlocks,
  textConfig,
} from "../architecture.js";
import { selfAttention } from "../nn/attention/self-attention.js";
import { type Block, blockOf, type Sublayer, savedByNorms } from "../nn/block.js";
import { gatedMlp } from "../nn/mlp.js";
import type { Modules } from "../nn/modules.js";
import { gatedDeltaNet } from "../nn/recurrent/gated-delta.js";
import { rotary } from "../nn/rope.js";
import { LANGUAGE_MODEL, nestedName, readProcessor } from "../vision/qwen-vision.js";
import type { Experts } from "./qwen3.js";
import { interleavedAxes, qwen3Vision, towerConfig } from "./qwen3_vl.js";

const DEFAULTS = { max_position_embeddings: 32768, num_key_value_heads: 4, head_dim: 256, partial_rotary_factor: 0.25 };
const size = z.int().positive();
const ownConfig = z
  .object({
    full_attention_interval: size.default(4),
    attn_output_gate: z.literal(true, "only true is supported").nullish(),
    output_gate_type: z.enum(["swish", "silu"], "only swish is supported").nullish(),
    linear_num_key_heads: size.default(16),
    linear_num_value_heads: size.default(32),
    linear_key_head_dim: size.default(128),
    linear_value_head_dim: size.default(128),
    linear_conv_kernel_dim: size.min(2).max(64).default(4),
  })
  .refine((c) => c.linear_num_value_heads % c.linear_num_key_heads === 0, {
    path: ["linear_num_key_heads"],
    error: "must divide linear_num_value_heads",
  });

function qwen35Decoder(config: JsonObject, place: string, prefix: string, experts?: Experts): Architecture {
  const c = textConfig({ ...DEFAULTS, ...config, layer_types: null }, place, { isPartial: true });
  const own = validate(ownConfig, config, place);
  const kinds = layerTypes(config, place, c, ["full_attention", "linear_attention"], (index) =>
    (index + 1) % own.full_attention_interval ? "linear_attention" : "full_attention",
  );
  const [rope, bias] = [
    rotary(c.rope, interleavedAxes(config, place, c, [11, 11, 10])),
    Boolean(config.attention_bias),
  ];

  const attention = (modules: Modules): Sublayer =>
    selfAttention(modules.at("self_attn"), c, {
      rope,
      gated: true,
      qkvBias: bias,
      outputBias: bias,
      headNorm: (heads, name) => heads.offsetRmsNorm(name, c.headDim, c.normEps),
    });
  const deltaRule = (modules: Modules): Sublayer =>
    gatedDeltaNet(modules.at("linear_attn"), {
      ...c,
      keyHeads: own.linear_num_key_heads,
      valueHeads: own.linear_num_value_heads,
      keyDim: own.linear_key_head_dim,
      valueDim: own.linear_value_head_dim,
      taps: own.linear_conv_kernel_dim,
    });

  function block(modules: Modules, index: number): Block {
    const mixer = kinds[index] === "full_attention" ? attention(modules) : deltaRule(modules);
    const mlp: Sublayer = experts?.(modules.at("mlp"), c, index) ?? gatedMlp(modules.at("mlp"), c);
    const inputNorm = modules.offsetRmsNorm("input_layernorm", c.hiddenSize, c.normEps);
    const mlpNorm = modules.offsetRmsNorm("post_attention_layernorm", c.hiddenSize, c.normEps);
    return blockOf([mixer, mlp], savedByNorms(2 * c.hiddenSize), (pass, x) => {
      const h = mixer.forward(pass, inputNorm(pass, x), x);
      return mlp.forward(pass, mlpNorm(pass, h), h);
    });
  }
  return stackBlocks(c, prefix, block, "offsetRmsNorm");
}

/** `mtp` is a head that drafts further tokens, for servers. */
export const qwen35Text = (config: JsonObject, place: string, experts?: Experts): Architecture => ({
  ...qwen35Decoder(config, place, "model", experts),
  rename: (name) => name.replace(`${LANGUAGE_MODEL}.`, "model."),
  unused: /^(mtp|model\.visual)\./,
});

export const qwen3_5_text: Family = (config, place) => qwen35Text(config, place);

const outer = z.object({
  image_token_id: z.int().min(0).default(248056),
  text_config: jsonObject,
  vision_config: towerConfig.nullish(),
});

export function qwen35Model(
  config: JsonObject,
  place: string,
  { processor }: FamilyContext,
  experts?: Experts,
): Architecture {
  const { image_token_id, text_config, vision_config } = validate(outer, config, place);
  const decoder = qwen35Decoder(nestedText(config, text_config), place, LANGUAGE_MODEL, experts);
  const tower = vision_config && { ...vision_config, deepstack_visual_indexes: [] };
  return {
    ...decoder,
    rename: nestedName,
    unused: /^mtp\./,
    vision: tower ? qwen3Vision(tower, readProcessor(processor, place), image_token_id, decoder.hiddenSize) : undefined,
  };
}

export const qwen3_5: Family = (config, place, context = {}) => qwen35Model(config, place, context);
