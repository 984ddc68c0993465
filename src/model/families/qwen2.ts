/** Qwen2 and Qwen2.5: queries, keys and values have a bias. */

import type { JsonObject } from "../../util/files.js";
import { type Architecture, type Family, stackBlocks, type TextConfig, textConfig } from "../architecture.js";
import { selfAttention } from "../nn/attention/self-attention.js";
import { preNormBlock } from "../nn/block.js";
import { gatedMlp } from "../nn/mlp.js";
import { rotary } from "../nn/rope.js";

export const qwen2Config = (config: JsonObject, place: string): TextConfig =>
  textConfig({ max_position_embeddings: 32768, ...config }, place);

/**
 * Builds the language model under the module `prefix`. A vision family gives `axes`, the position axis that each RoPE
 * frequency reads.
 */
export function qwen2Decoder(c: TextConfig, prefix: string, axes?: number[]): Architecture {
  const rope = rotary(c.rope, axes);
  return stackBlocks(c, prefix, (block) =>
    preNormBlock(block, c, {
      attention: selfAttention(block.at("self_attn"), c, { rope, qkvBias: true }),
      mlp: gatedMlp(block.at("mlp"), c),
    }),
  );
}

export const qwen2: Family = (config, place) => qwen2Decoder(qwen2Config(config, place), "model");
