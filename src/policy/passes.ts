/** The forward and backward passes over one micro-batch. */

import type { Decoder, PassOptions } from "../models/decoder.js";
import { backward } from "../nn/chain.js";
import type { TargetSequence } from "../objective/terms.js";
import { noGrad, scope } from "../tensor/scope.js";
import type { Tensor } from "../tensor/tensor.js";
import type { MicroBatch } from "./micro-batches.js";

type Batch = MicroBatch<TargetSequence>;

/** The log-probability at each position of each term, in order. */
export function logProbsOf(model: Decoder, batch: Batch, temperature: number, options?: PassOptions): number[] {
  return noGrad(() => {
    const distinct = model
      .head(temperature)
      .logProbs(model.hidden(batch.layout, batch.rows, options), model.indices(batch.tokens));
    return distinct.indexSelect(model.indices(batch.picks)).numbers();
  });
}

export interface BackwardOptions extends PassOptions {
  temperature: number;
  /** Keep only each layer's input, and compute the layer again for its backward pass. The gradient is the same. */
  recompute: boolean;
}

/** Adds the gradient of `loss`, a function of what `logProbsOf` would give, to the model's trained weights. */
export function backwardPass(
  model: Decoder,
  batch: Batch,
  options: BackwardOptions,
  loss: (logProbs: Tensor) => Tensor,
): void {
  const throughHead = (hidden: Tensor): void => {
    const onDistinct = (distinct: Tensor): Tensor => loss(distinct.indexSelect(model.indices(batch.picks)));
    hidden.backward(model.head(options.temperature).backward(hidden.detach(), model.indices(batch.tokens), onDistinct));
  };
  scope(() => backward(model.chain(batch.layout, batch.rows, options), options.recompute, throughHead));
}
