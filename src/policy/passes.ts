/**
 * The forward and backward passes over one micro-batch and all below it. They are generators that pause between
 * passes, outside any scope, so that a long tree does not hold up the event loop.
 */

import { noGrad, Owner, scope } from "../engine/tensor/scope.js";
import { backwardFrom, concat, type Tensor } from "../engine/tensor/tensor.js";
import type { Decoder, PassOptions } from "../model/decoder.js";
import type { CacheState } from "../model/nn/cache.js";
import { backward, type Chain } from "../model/nn/chain.js";
import type { Layout } from "../model/nn/layout.js";
import type { Inherited } from "../model/nn/pass.js";
import type { TargetSequence } from "../objective/terms.js";
import { must } from "../util/errors.js";
import { range } from "../util/numbers.js";
import { keyedInteger } from "../util/random.js";
import { type MicroBatch, tokensOf } from "./micro-batches.js";

export type Passes<Result = void> = Generator<void, Result>;
type Batch = MicroBatch<TargetSequence>;

const isOnePass = ({ pieces, children }: Batch): boolean => pieces.length === 1 && children.length === 0;

/** Returns the options with a dropout seed for one pass, so that each pass has masks of its own. */
function optionsOf<Options extends PassOptions>(options: Options, ...key: (string | number)[]): Options {
  const { dropout } = options;
  return dropout ? { ...options, dropout: { ...dropout, seed: keyedInteger([dropout.seed, ...key]) } } : options;
}

/** What a piece of a trunk keeps for its backward pass: all of its graph, each layer's input, or nothing. */
type Keeps = "graph" | "inputs" | "nothing";

/**
 * One pass over a piece of a shared prefix. Later passes read its cache states (keys, values and recurrent states) as
 * leaves of their graphs. Their gradients gather in those leaves, and then go back through this piece.
 */
class TrunkPiece implements Disposable {
  /** The head's input at the piece's rows, if it has any. */
  readonly hidden: Tensor | undefined;
  /** The cache states that later passes inherit. */
  readonly cacheStates: Inherited;
  private readonly owner = new Owner();
  private readonly leaves = new Map<CacheState, Tensor>();
  private readonly inputs: Tensor[] = [];
  /** The cache states that the layers have produced since the last backward pass, with their graphs. */
  private produced: [CacheState, Tensor][] = [];

  constructor(
    private readonly model: Decoder,
    private readonly layout: Layout,
    private readonly rows: readonly number[],
    private readonly options: PassOptions,
    private readonly keeps: Keeps,
  ) {
    try {
      this.hidden = this.owner.keep(() => (keeps === "graph" ? this.forward() : noGrad(() => this.forward())));
      for (const [cacheState, tensor] of this.produced)
        this.leaves.set(
          cacheState,
          this.owner.keep(() => tensor.leaf()),
        );
    } catch (error) {
      this[Symbol.dispose]();
      throw error;
    }
    const earlier = (cacheState: CacheState): readonly Tensor[] =>
      (cacheState.per === "token" && options.inherited?.get(cacheState)) || [];
    this.cacheStates = new Map(
      Array.from(this.leaves, ([cacheState, leaf]) => [cacheState, [...earlier(cacheState), leaf]]),
    );
    if (keeps !== "graph") this.produced = [];
  }

  private chain(): Chain {
    const saveState = (cacheState: CacheState, tensor: Tensor): void => {
      this.produced.push([cacheState, this.owner.keep(() => tensor.reshape(...tensor.shape))]);
    };
    return this.model.chain(this.layout, this.rows.length > 0 ? this.rows : [0], { ...this.options, saveState });
  }

  private forward(): Tensor | undefined {
    const chain = this.chain();
    let x = chain.first();
    for (const index of range(chain.layers)) {
      const input = x;
      if (this.keeps === "inputs") this.inputs.push(this.owner.keep(() => input.detach()));
      x = chain.layer(index, input);
      input.free();
    }
    if (this.keeps === "inputs") this.inputs.push(this.owner.keep(() => x.detach()));
    return this.rows.length > 0 ? chain.last(x) : undefined;
  }

  /** Backpropagates from one output, if a gradient has reached it, and from the cache states produced beside it. */
  private backwardWith(output: Tensor | undefined, gradient: Tensor | undefined): void {
    const produced = this.produced.splice(0);
    const pairs = produced.map(([cacheState, tensor]): [Tensor, Tensor] => [
      tensor,
      must(this.leaves.get(cacheState)).grad(),
    ]);
    if (output && gradient) pairs.push([output, gradient]);
    backwardFrom(pairs.filter(([tensor]) => tensor.requiresGrad));
    for (const [, tensor] of produced) tensor.free();
  }

  /** Backpropagates through the piece, once all passes that continue it are done. `gradient` is the loss's at `hidden`. */
  backward(gradient: Tensor | undefined): void {
    scope(() => {
      if (this.keeps === "graph") return this.backwardWith(this.hidden, gradient);
      const chain = this.chain();
      const back = (link: (input: Tensor) => Tensor | undefined, above: Tensor | undefined): Tensor =>
        scope(() => {
          const kept = must(this.inputs.pop());
          const input = kept.leaf();
          kept.free();
          this.backwardWith(link(input), above);
          above?.free();
          return input.grad();
        });
      let above = back((x) => gradient && chain.last(x), gradient);
      for (const index of range(chain.layers).reverse()) above = back((x) => chain.layer(index, x), above);
      this.backwardWith(chain.first(), above);
    });
  }

  [Symbol.dispose](): void {
    this.owner[Symbol.dispose]();
  }
}

/** A shared prefix, computed in one or more pieces, that its micro-batch's children continue. */
class Trunk implements Disposable {
  readonly pieces: TrunkPiece[] = [];

  *forward(model: Decoder, batch: Batch, options: PassOptions, keeps: Keeps): Passes {
    let start = 0;
    for (const [i, layout] of batch.pieces.entries()) {
      const rows = batch.rows.map((row) => row - start).filter((row) => row >= 0 && row < layout.tokens.length);
      const inherited = this.pieces.at(-1)?.cacheStates ?? options.inherited;
      this.pieces.push(new TrunkPiece(model, layout, rows, { ...optionsOf(options, "piece", i), inherited }, keeps));
      start += layout.tokens.length;
      yield;
    }
  }

  /** Returns the head's input at the batch's rows, which are in the order of the pieces. */
  hidden(): Tensor {
    return concat(this.pieces.flatMap(({ hidden }) => hidden?.detach() ?? []));
  }

  optionsOfChild<Options extends PassOptions>(options: Options, i: number): Options {
    return { ...optionsOf(options, "child", i), inherited: must(this.pieces.at(-1)).cacheStates };
  }

  [Symbol.dispose](): void {
    for (const piece of this.pieces) piece[Symbol.dispose]();
  }
}

/** Returns the log-probability at each position of each sequence, in the order of `byTerm`. */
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
  /** Trunks of up to this many tokens in all keep their graphs while their children run. Others are recomputed. Default: 0. */
  trunkTokens?: number;
}

/** Adds the gradient of `loss` to the model's trained weights. `loss` is called with each part's log-probabilities. */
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
