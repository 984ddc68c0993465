/** What the decoder, the sampler and the memory plan know of a block. The rest is its family's business. */
import type { Tensor } from "../../engine/tensor/tensor.js";
import { sum } from "../../util/numbers.js";
import type { CacheState } from "./cache.js";
import type { Pass, PassInput } from "./pass.js";

export type { CacheState };

/** How attention departs from each token seeing all that comes before it. */
export interface AttentionPattern {
  /** A token sees so many keys at most, its own among them. */
  window?: number;
  /** The tokens of one view of an image also see those after them in it. */
  wholeViews?: boolean;
}

/** How many numbers are saved for the backward pass, for each token: by our CPU kernels, and by stock operators. */
export type Activations = Record<"kernels" | "stock", number>;

/** A block, or a part of one, from [T, D] to [T, D]. */
export interface Block {
  cacheStates: readonly CacheState[];
  /** All that it asks of `Pass.input`. */
  inputs: readonly PassInput[];
  activations: Activations;
  /** Numbers that it makes and frees again, for each token, beyond what a dense block of those activations does. */
  temporaries?: number;
  /** Set if the calls that it makes depend on the values that it computes, so that no graph can record them. */
  isDynamic?: boolean;
  attentionPattern?: AttentionPattern;
  forward(pass: Pass, x: Tensor): Tensor;
}

/** A part that ends in a linear layer, which can add its result `onto` the residual stream in the same call. */
export interface Sublayer extends Block {
  forward(pass: Pass, x: Tensor, onto?: Tensor): Tensor;
}

/** Of RMS norms over so many numbers in all. The kernels compute a norm's result again. */
export const savedByNorms = (size: number): Activations => ({ kernels: size, stock: 2.5 * size });

/** A block that runs `forward` with these parts, and itself saves `activations`. */
export function blockOf(parts: readonly Block[], activations: Activations, forward: Block["forward"]): Block {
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
