/** What the decoder, the sampler and the memory plan know of a block. The rest is its family's business. */
import type { Engine } from "../runtime/engine.js";
import type { Tensor } from "../tensor/tensor.js";
import type { Pass } from "./pass.js";

/**
 * What a layer hands from a node of the tree to the node's children: keys and values for attention. In a training pass
 * the whole tree is at hand, and the layer passes this on by itself. A sampler keeps it in a store between passes.
 */
export interface Handoff<Store extends Disposable = Disposable> {
  /** How many numbers that is, for each token of the node. */
  perToken: number;
  newStore(engine: Engine): Store;
}

/** A block, or a part of one, from [T, D] to [T, D]. */
export interface Block {
  handoffs: readonly Handoff[];
  /** How many numbers it saves for its backward pass, for each token. */
  activations: number;
  forward(pass: Pass, x: Tensor): Tensor;
}

/** A block that runs `forward` with these parts, and itself saves `activations` numbers for each token. */
export function blockOf(parts: readonly Block[], activations: number, forward: Block["forward"]): Block {
  return {
    handoffs: parts.flatMap((part) => part.handoffs),
    activations: parts.reduce((total, part) => total + part.activations, activations),
    forward,
  };
}
