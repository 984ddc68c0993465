/**
 * The forward and backward passes over one micro-batch and all below it. They are generators that pause between
 * passes, outside any scope, so that a long tree does not hold up the event loop.
 */

import { noGrad, Owner, scope } from "../engine/tensor/scope.js";
import { concat, type Tensor } from "../engine/tensor/tensor.js";
import type { Decoder, PassOptions } from "../model/decoder.js";
import { backward } from "../model/nn/chain.js";
import type { TargetSequence } from "../objective/terms.js";
import { must } from "../util/errors.js";
import { keyedInteger } from "../util/random.js";
import { type MicroBatch, tokensOf } from "./micro-batches.js";
import { type Keeps, TrunkPiece } from "./trunk.js";

export type Passes<Result = void> = Generator<void, Result>;
type Batch = MicroBatch<TargetSequence>;

const isOnePass = ({ pieces, children }: Batch): boolean => pieces.length === 1 && children.length === 0;

/** Each pass has dropout masks of its own. */
function optionsOf<Options extends PassOptions>(options: Options, ...key: (string | number)[]): Options {
  const { dropout } = options;
  return dropout ? { ...options, dropout: { ...dropout, seed: keyedInteger([dropout.seed, ...key]) } } : options;
}

/** The pieces of a batch that others go on from. */
class Trunk implements Disposable {
  readonly pieces: TrunkPiece[] = [];

  *forward(model: Decoder, batch: Batch, options: PassOptions, keeps: Keeps): Passes {
    let start = 0;
    for (const [i, layout] of batch.pieces.entries()) {
      const rows = batch.rows.map((row) => row - start).filter((row) => row >= 0 && row < layout.tokens.length);
      const inherited = this.pieces.at(-1)?.handsOn ?? options.inherited;
      this.pieces.push(new TrunkPiece(model, layout, rows, { ...optionsOf(options, "piece", i), inherited }, keeps));
      start += layout.tokens.length;
      yield;
    }
  }

  /** The head's input at the batch's rows, which are in the order of the pieces. */
  hidden(): Tensor {
    return concat(this.pieces.flatMap(({ hidden }) => hidden?.detach() ?? []));
  }

  optionsOfChild<Options extends PassOptions>(options: Options, i: number): Options {
    return { ...optionsOf(options, "child", i), inherited: must(this.pieces.at(-1)).handsOn };
  }

  [Symbol.dispose](): void {
    for (const piece of this.pieces) piece[Symbol.dispose]();
  }
}

/** The log-probability at each position of each term, in the order of `byTerm`. */
export function* forwardPasses(
  model: Decoder,
  batch: Batch,
  temperature: number,
  options: PassOptions = {},
): Passes<number[]> {
  const logProbsAt = (hidden: () => Tensor): number[] =>
    noGrad(() =>
      model
        .head(temperature)
        .logProbs(hidden(), model.indices(batch.tokens))
        .indexSelect(model.indices(batch.picks))
        .numbers(),
    );
  if (isOnePass(batch)) return logProbsAt(() => model.hidden(must(batch.pieces[0]), batch.rows, options));
  using trunk = new Trunk();
  yield* trunk.forward(model, batch, options, "nothing");
  const found = [batch.terms.length > 0 ? logProbsAt(() => trunk.hidden()) : []];
  for (const [i, child] of batch.children.entries()) {
    found.push(yield* forwardPasses(model, child, temperature, trunk.optionsOfChild(options, i)));
    yield;
  }
  return found.flat();
}

export interface BackwardOptions extends PassOptions {
  temperature: number;
  /** Keep only each layer's input, and compute the layer again for its backward pass. The gradient is the same. */
  recompute: boolean;
  /** So many tokens of trunks may keep their graphs while their children run. Others are recomputed. Default: none. */
  trunkTokens?: number;
}

/** Adds the gradient of `loss` to the model's trained weights. It is called with each part's log-probabilities. */
export function* backwardPasses<T extends TargetSequence>(
  model: Decoder,
  batch: MicroBatch<T>,
  options: BackwardOptions,
  loss: (logProbs: Tensor, part: MicroBatch<T>) => Tensor,
): Passes {
  const { temperature, recompute, trunkTokens = 0 } = options;
  const gradientAt = (hidden: Tensor): Tensor =>
    model
      .head(temperature)
      .backward(hidden.detach(), model.indices(batch.tokens), (distinct) =>
        loss(distinct.indexSelect(model.indices(batch.picks)), { ...batch, children: [] }),
      );
  if (isOnePass(batch)) {
    const throughHead = (hidden: Tensor): void => hidden.backward(gradientAt(hidden));
    return scope(() => backward(model.chain(must(batch.pieces[0]), batch.rows, options), recompute, throughHead));
  }

  const left = recompute ? -1 : trunkTokens - tokensOf(batch);
  using trunk = new Trunk();
  using owner = new Owner();
  yield* trunk.forward(model, batch, options, left >= 0 ? "graph" : "inputs");
  const gradient = batch.terms.length > 0 ? owner.keep(() => gradientAt(trunk.hidden())) : undefined;
  for (const [i, child] of batch.children.entries()) {
    const below = { ...trunk.optionsOfChild(options, i), trunkTokens: left >= 0 ? left : trunkTokens };
    yield* backwardPasses(model, child, below, loss);
    yield;
  }
  let end = batch.rows.length;
  for (const piece of trunk.pieces.toReversed()) {
    const count = piece.hidden?.size(0) ?? 0;
    end -= count;
    scope(() => piece.backward(count > 0 ? gradient?.narrow(0, end, count) : undefined));
    yield;
  }
}

function atOnce<Result>(passes: Passes<Result>): Result {
  for (;;) {
    const { done, value } = passes.next();
    if (done) return value;
  }
}

export const logProbsOf = (...args: Parameters<typeof forwardPasses>): number[] => atOnce(forwardPasses(...args));
export const backwardPass = <T extends TargetSequence>(...args: Parameters<typeof backwardPasses<T>>): void =>
  atOnce(backwardPasses(...args));
