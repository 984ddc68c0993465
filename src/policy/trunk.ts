/** A piece of a prefix that later passes go on from. Their gradients gather in what it handed on, and then go back through it. */

import { noGrad, Owner, scope } from "../engine/tensor/scope.js";
import { backwardFrom, type Tensor } from "../engine/tensor/tensor.js";
import type { Decoder, PassOptions } from "../model/decoder.js";
import type { CacheState } from "../model/nn/block.js";
import type { Chain } from "../model/nn/chain.js";
import type { Layout } from "../model/nn/layout.js";
import type { Inherited } from "../model/nn/pass.js";
import { must } from "../util/errors.js";
import { range } from "../util/numbers.js";

/** What it keeps for its backward pass: all of its graph, each layer's input, or nothing. */
export type Keeps = "graph" | "inputs" | "nothing";

export class TrunkPiece implements Disposable {
  /** The head's input at the piece's rows, if it has any. */
  readonly hidden: Tensor | undefined;
  /** What the passes after it inherit. */
  readonly handsOn: Inherited;
  private readonly owner = new Owner();
  private readonly leaves = new Map<CacheState, Tensor>();
  private readonly inputs: Tensor[] = [];
  /** What the layers have handed on since the last backward pass, with their graphs. */
  private handed: [CacheState, Tensor][] = [];

  constructor(
    private readonly model: Decoder,
    private readonly layout: Layout,
    private readonly rows: readonly number[],
    private readonly options: PassOptions,
    private readonly keeps: Keeps,
  ) {
    try {
      this.hidden = this.owner.keep(() => (keeps === "graph" ? this.forward() : noGrad(() => this.forward())));
      for (const [cacheState, tensor] of this.handed)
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
    this.handsOn = new Map(
      Array.from(this.leaves, ([cacheState, leaf]) => [cacheState, [...earlier(cacheState), leaf]]),
    );
    if (keeps !== "graph") this.handed = [];
  }

  private chain(): Chain {
    const handOn = (cacheState: CacheState, tensor: Tensor): void => {
      this.handed.push([cacheState, this.owner.keep(() => tensor.reshape(...tensor.shape))]);
    };
    return this.model.chain(this.layout, this.rows.length > 0 ? this.rows : [0], { ...this.options, handOn });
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

  /** Goes back from one output, if a gradient has reached it, and from all that was handed on beside it. */
  private backwardWith(output: Tensor | undefined, gradient: Tensor | undefined): void {
    const handed = this.handed.splice(0);
    const pairs = handed.map(([cacheState, tensor]): [Tensor, Tensor] => [
      tensor,
      must(this.leaves.get(cacheState)).grad(),
    ]);
    if (output && gradient) pairs.push([output, gradient]);
    backwardFrom(pairs.filter(([tensor]) => tensor.requiresGrad));
    for (const [, tensor] of handed) tensor.free();
  }

  /** Call it after every pass that went on from this one. `gradient` is the loss's at `hidden`. */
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
