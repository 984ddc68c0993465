/** The contract between a family's blocks and the decoder, the sampler and the memory plan. */

import { op, type Tensor } from "../../engine/tensor/tensor.js";
import { sum } from "../../util/numbers.js";
import type { CacheState } from "./cache.js";
import type { Modules } from "./modules.js";
import type { Pass, PassInput } from "./pass.js";

/** How a layer's attention differs from plain causal attention, in which a token sees all that come before it. */
export interface AttentionPattern {
  /** The sliding window: the most keys that a token sees, its own included. */
  window?: number;
  /** Whether the tokens of one view of an image also see the later tokens of that view. */
  wholeViews?: boolean;
}

/** How many numbers are saved for the backward pass for each token, on our CPU kernels and on stock operators. */
export type Activations = Record<"kernels" | "stock", number>;

/** A transformer block, or a part of one such as its attention. It maps [T, D] to [T, D], but see `carries`. */
export interface Block {
  cacheStates: readonly CacheState[];
  /** Every input that the block reads with `Pass.input`. */
  inputs: readonly PassInput[];
  activations: Activations;
  /**
   * How many numbers the block allocates and frees for each token, beyond what a dense block with the same activations
   * does.
   */
  temporaries?: number;
  /**
   * How many further columns the block's output has, after the hidden state, for later blocks to read. Gradient
   * checkpointing keeps only that output, so nothing else may pass between blocks. The last block carries none.
   */
  carries?: number;
  /**
   * Whether the block's operator calls depend on the values that it computes, so that no CUDA graph can record them.
   */
  isDynamic?: boolean;
  attentionPattern?: AttentionPattern;
  forward(pass: Pass, x: Tensor): Tensor;
}

/** A part that ends in a linear layer, which can add its result `onto` the residual stream in the same call. */
export interface Sublayer extends Block {
  forward(pass: Pass, x: Tensor, onto?: Tensor): Tensor;
}

/**
 * The activations that RMS norms save, given their total width. The kernels recompute a norm's result, and so save
 * less.
 */
export const savedByNorms = (size: number): Activations => ({ kernels: size, stock: 2.5 * size });

/**
 * Builds a block that runs `forward`. Its needs are those of its `parts`, plus the `activations` that it saves itself.
 */
export function blockOf(
  parts: readonly Omit<Block, "forward">[],
  activations: Activations,
  forward: Block["forward"],
): Block {
  const saved = (by: keyof Activations): number => activations[by] + sum(parts.map((part) => part.activations[by]));
  return {
    cacheStates: parts.flatMap((part) => part.cacheStates),
    inputs: parts.flatMap((part) => part.inputs),
    activations: { kernels: saved("kernels"), stock: saved("stock") },
    temporaries: sum(parts.map((part) => part.temporaries ?? 0)),
    isDynamic: parts.some((part) => part.isDynamic),
    attentionPattern: parts.find((part) => part.attentionPattern)?.attentionPattern,
    forward,
  };
}

/** The usual pre-norm block: h = x + gain·attention(norm(x)), then h + gain·mlp(norm(h)). */
export function preNormBlock(
  modules: Modules,
  { hiddenSize, normEps }: { hiddenSize: number; normEps: number },
  { attention, mlp }: { attention: Block; mlp: Block },
  gain = 1,
): Block {
  const inputNorm = modules.rmsNorm("input_layernorm", hiddenSize, normEps);
  const mlpNorm = modules.rmsNorm("post_attention_layernorm", hiddenSize, normEps);
  return blockOf([attention, mlp], savedByNorms(2 * hiddenSize), (pass, x) => {
    const h = op("add.Tensor", x, attention.forward(pass, inputNorm(pass, x)), gain);
    return op("add.Tensor", h, mlp.forward(pass, mlpNorm(pass, h)), gain);
  });
}
