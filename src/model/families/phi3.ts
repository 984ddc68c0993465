/** Phi-3, Phi-3.5, Phi-4 and Phi-4-mini: packed projections, and RoPE that may be LongRoPE and turn part of a head. */

import { type Family, stackBlocks, textConfig, windowOf } from "../architecture.js";
import { selfAttention } from "../nn/attention/self-attention.js";
import { preNormBlock } from "../nn/block.js";
import { gatedMlp } from "../nn/mlp.js";
import { rotary } from "../nn/rope.js";
import { ropeParameters } from "../rope-config.js";

/** The first Phi-3 files call LongRoPE by these names. */
const OLDER_NAMES: unknown[] = ["su", "yarn"];

export const phi3: Family = (config, place, { longestSequence = 0 } = {}) => {
  const rope = ropeParameters(config, place);
  const rope_scaling = {
    ...rope,
    ...(OLDER_NAMES.includes(rope.rope_type ?? rope.type) && { rope_type: "longrope" }),
    original_max_position_embeddings: config.original_max_position_embeddings ?? 4096,
  };
  const settings = { max_position_embeddings: 4096, rms_norm_eps: 1e-5, ...config, rope_scaling };
  const c = textConfig(settings, place, { isPartial: true, longestSequence });
  const options = { rope: rotary(c.rope), window: windowOf(config, place), packed: "qkv_proj" };
  return stackBlocks(c, "model", (block) =>
    preNormBlock(block, c, {
      attention: selfAttention(block.at("self_attn"), c, options),
      mlp: gatedMlp(block.at("mlp"), c, { packed: ["gate_up_proj", "down_proj"] }),
    }),
  );
};
