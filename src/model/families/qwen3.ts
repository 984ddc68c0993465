/** Qwen3: each head's queries and keys are normalised. */

import { type Architecture, type Family, stackBlocks, type TextConfig, textConfig } from "../architecture.js";
import { selfAttention } from "../nn/attention/self-attention.js";
import { preNormBlock, type Sublayer } from "../nn/block.js";
import { gatedMlp } from "../nn/mlp.js";
import type { Modules } from "../nn/modules.js";
import { rotary } from "../nn/rope.js";

/** Builds a layer's mixture of experts, or returns undefined for a layer with the usual MLP. */
export type Experts = (modules: Modules, c: TextConfig, index: number) => Sublayer | undefined;

interface Variant {
  hasBias: boolean;
  /** For a vision family, the position axis that each RoPE frequency reads. */
  axes?: number[];
  experts?: Experts;
}

/** The language model under the module `prefix`. */
export function qwen3Decoder(c: TextConfig, prefix: string, { hasBias, axes, experts }: Variant): Architecture {
  const rope = rotary(c.rope, axes);
  return stackBlocks(c, prefix, (block, index) =>
    preNormBlock(block, c, {
      attention: selfAttention(block.at("self_attn"), c, {
        rope,
        qkvBias: hasBias,
        outputBias: hasBias,
        headNorm: (modules, name) => modules.rmsNorm(name, c.headDim, c.normEps),
      }),
      mlp: experts?.(block.at("mlp"), c, index) ?? gatedMlp(block.at("mlp"), c),
    }),
  );
}

export const qwen3: Family = (config, place) => {
  const c = textConfig({ max_position_embeddings: 32768, head_dim: 128, ...config }, place);
  return qwen3Decoder(c, "model", { hasBias: Boolean(config.attention_bias) });
};
