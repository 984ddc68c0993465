/** The forward and backward passes over one micro-batch. */
import { must } from "../base/errors.js";
import { range } from "../base/numbers.js";
import type { Decoder, PassOptions } from "../models/decoder.js";
import type { Scored } from "../objective/terms.js";
import { noGrad, scope } from "../tensor/scope.js";
import type { Tensor } from "../tensor/tensor.js";
import type { MicroBatch } from "./batches.js";

type Batch = MicroBatch<Scored>;

/** The log-probability at each position of each term, in order. */
export function logProbsOf(model: Decoder, batch: Batch, temperature: number): number[] {
  return noGrad(() => {
    const distinct = model
      .head(temperature)
      .logProbs(model.hidden(batch.layout, batch.rows), model.indices(batch.tokens));
    return distinct.rows(model.indices(batch.picks)).numbers();
  });
}

export interface BackwardOptions extends PassOptions {
  temperature: number;
  /** Keep only each layer's input, and compute the layer again for its backward pass. The gradient is the same. */
  recompute: boolean;
}

/** Adds the gradient of `loss`, a function of what `logProbsOf` would give, to the model's trained weights. */
export function accumulate(
  model: Decoder,
  batch: Batch,
  options: BackwardOptions,
  loss: (logProbs: Tensor) => Tensor,
): void {
  const throughHead = (hidden: Tensor): void => {
    const onDistinct = (distinct: Tensor): Tensor => loss(distinct.rows(model.indices(batch.picks)));
    hidden.backward(model.head(options.temperature).backward(hidden.detach(), model.indices(batch.tokens), onDistinct));
  };
  scope(() => {
    if (!options.recompute) return throughHead(model.hidden(batch.layout, batch.rows, options));
    const pass = model.prepare(batch.layout, options);
    const layers = range(model.architecture.layers);
    const embedded = model.embed(pass);
    const inputs = [embedded.detach()];
    for (const index of layers) inputs.push(noGrad(() => model.layer(index, must(inputs.at(-1)), pass)));

    /** Runs a stage on the newest input kept, which it frees, and returns the gradient there. */
    const back = (stage: (input: Tensor) => void): Tensor =>
      scope(() => {
        const kept = must(inputs.pop());
        const input = kept.leaf();
        kept.free();
        stage(input);
        return input.grad();
      });
    let gradient = back((output) => throughHead(model.finish(output, batch.rows)));
    for (const index of layers.toReversed()) {
      const above = gradient;
      gradient = back((input) => model.layer(index, input, pass).backward(above));
      above.free();
    }
    if (embedded.requiresGrad) embedded.backward(gradient);
  });
}
