/** Mistral: Llama's block, in which every layer may attend within a sliding window. */

import type { JsonObject } from "../../util/files.js";
import { type Architecture, type Family, stackBlocks, textConfig, windowOf } from "../architecture.js";
import { type AttentionOptions, selfAttention } from "../nn/attention/self-attention.js";
import { preNormBlock } from "../nn/block.js";
import { gatedMlp } from "../nn/mlp.js";
import { rotary } from "../nn/rope.js";

/** The language model under the module `prefix`. */
export function mistralDecoder(
  config: JsonObject,
  place: string,
  prefix: string,
  queryScale?: AttentionOptions["queryScale"],
): Architecture {
  const c = textConfig({ max_position_embeddings: 131072, num_key_value_heads: 8, ...config }, place);
  const options = { rope: rotary(c.rope), window: windowOf(config, place, 4096), queryScale };
  return stackBlocks(c, prefix, (block) =>
    preNormBlock(block, c, {
      attention: selfAttention(block.at("self_attn"), c, options),
      mlp: gatedMlp(block.at("mlp"), c),
    }),
  );
}

export const mistral: Family = (config, place) => mistralDecoder(config, place, "model");
