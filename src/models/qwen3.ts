/** Qwen3: each head's queries and keys are normalised. */

import { selfAttention } from "../nn/attention/self-attention.js";
import { gatedMlp } from "../nn/mlp.js";
import { preNormBlock } from "../nn/pre-norm.js";
import { rotary } from "../nn/rope.js";
import { type Family, stackBlocks, textConfig } from "./architecture.js";

export const qwen3: Family = (config, place) => {
  const c = textConfig({ max_position_embeddings: 32768, head_dim: 128, ...config }, place);
  const [rope, bias] = [rotary(c.ropeFrequencies), Boolean(config.attention_bias)];
  return stackBlocks(c, "model", (block) =>
    preNormBlock(block, c, {
      attention: selfAttention(block.at("self_attn"), c, {
        rope,
        qkvBias: bias,
        outputBias: bias,
        headNorm: (modules, name) => modules.rmsNorm(name, c.headDim, c.normEps),
      }),
      mlp: gatedMlp(block.at("mlp"), c),
    }),
  );
};
