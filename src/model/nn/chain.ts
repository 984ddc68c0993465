/** A forward pass as a chain of layers, so that gradient checkpointing can keep only each layer's input. */

import { noGrad, scope } from "../../engine/tensor/scope.js";
import type { Tensor } from "../../engine/tensor/tensor.js";
import { must } from "../../util/errors.js";
import { range } from "../../util/numbers.js";

export interface Chain {
  layers: number;
  first(): Tensor;
  layer(index: number, x: Tensor): Tensor;
  last(x: Tensor): Tensor;
}

export function forward(chain: Chain): Tensor {
  return scope(() => {
    let x = chain.first();
    for (let index = 0; index < chain.layers; index++) {
      const input = x;
      x = chain.layer(index, input);
      input.free();
    }
    return chain.last(x);
  });
}

/**
 * Runs the forward and the backward pass. `fromOutput` must call `backward` on something computed from the chain's
 * output. With `recompute`, each layer is computed again for its backward pass, which saves memory and gives the same
 * gradient.
 */
export function backward(chain: Chain, recompute: boolean, fromOutput: (output: Tensor) => void): void {
  scope(() => {
    if (!recompute) {
      const output = forward(chain);
      // The output may depend on nothing that is trained, as when only the vision tower is and the batch has no image.
      return fromOutput(output.requiresGrad ? output : output.leaf());
    }
    const layers = range(chain.layers);
    const first = chain.first();
    const inputs = [first.detach()];
    for (const index of layers) inputs.push(noGrad(() => chain.layer(index, must(inputs.at(-1)))));

    /** Runs one link of the chain on the last input that is kept, frees that input, and returns its gradient. */
    const back = (link: (input: Tensor) => void): Tensor =>
      scope(() => {
        const kept = must(inputs.pop());
        const input = kept.leaf();
        kept.free();
        link(input);
        return input.grad();
      });
    let gradient = back((output) => fromOutput(chain.last(output)));
    for (const index of layers.toReversed()) {
      const above = gradient;
      gradient = back((input) => chain.layer(index, input).backward(above));
      above.free();
    }
    if (first.requiresGrad) first.backward(gradient);
  });
}
