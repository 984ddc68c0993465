/** Llama 3, SmolLM2 and their kin. */

import type { JsonObject } from "../../util/files.js";
import { type Architecture, type Family, stackBlocks, textConfig } from "../architecture.js";
import { selfAttention } from "../nn/attention/self-attention.js";
import { preNormBlock } from "../nn/block.js";
import { gatedMlp } from "../nn/mlp.js";
import { rotary } from "../nn/rope.js";

/** The language model under the module `prefix`, which a vision family chooses. */
export function llamaDecoder(config: JsonObject, place: string, prefix: string): Architecture {
  const c = textConfig(config, place);
  const [rope, bias] = [rotary(c.rope), Boolean(config.attention_bias)];
  return stackBlocks(c, prefix, (block) =>
    preNormBlock(block, c, {
      attention: selfAttention(block.at("self_attn"), c, { rope, qkvBias: bias, outputBias: bias }),
      mlp: gatedMlp(block.at("mlp"), c, { hasBias: Boolean(config.mlp_bias) }),
    }),
  );
}

export const llama: Family = (config, place) => llamaDecoder(config, place, "model");
