import { type Chain, forward } from "../nn/chain.js";
import { Head } from "../nn/head.js";
import type { Layout } from "../nn/layout.js";
import type { Adapter } from "../nn/lora.js";
import type { Network, Weights } from "../nn/modules.js";
import { Pass, type Sampling } from "../nn/pass.js";
import type { Engine } from "../runtime/engine.js";
import { bridge } from "../tensor/bridge.js";
import { scope } from "../tensor/scope.js";
import { concat, op, type Tensor, tensor } from "../tensor/tensor.js";
import { must } from "../util/errors.js";
import { range } from "../util/numbers.js";
import type { Architecture } from "./architecture.js";

export interface PassOptions {
  sampling?: Sampling;
  /** LoRA's dropout. The seed fixes the masks, so a recomputed layer repeats them. */
  dropout?: { rate: number; seed: number };
  /** The image features of each view in the layout. */
  features?(key: string): Tensor;
}

/** Runs an architecture on weights that others own. Policy and reference are two decoders on one base model. */
export class Decoder implements Network {
  constructor(
    readonly engine: Engine,
    readonly architecture: Architecture,
    readonly weights: Weights,
    readonly adapter?: Adapter,
  ) {}

  indices(values: readonly number[]): Tensor {
    return tensor(values, "int64", this.engine.device);
  }

  /** A pass over the layout that ends in the head's input at `rows`. */
  chain(layout: Layout, rows: readonly number[], { sampling, dropout, features }: PassOptions = {}): Chain {
    const { blocks, finalNorm } = this.architecture;
    const pass = new Pass(this, layout, sampling, dropout?.rate);
    return {
      layers: blocks.length,
      first: () => scope(() => this.embed(layout, features)),
      layer: (index, x) => {
        if (dropout) bridge().seed(this.engine.device, dropout.seed + index);
        return scope(() => must(blocks[index]).forward(pass, x));
      },
      last: (x) => scope(() => finalNorm(pass, x.indexSelect(this.indices(rows)))),
    };
  }

  hidden(layout: Layout, rows: readonly number[], options?: PassOptions): Tensor {
    return scope(() => forward(this.chain(layout, rows, options)));
  }

  head(temperature: number): Head {
    return new Head(this.engine, must(this.weights[this.architecture.head]), temperature);
  }

  private embed({ tokens, views = [] }: Layout, features: PassOptions["features"]): Tensor {
    const table = must(this.weights[this.architecture.embedding]);
    const words = op("embedding", table, this.indices(tokens)).to(this.engine.dtype);
    if (views.length === 0) return words;
    const slots = this.indices(views.flatMap(({ start, count }) => range(count, start)));
    return op("index_copy", words, 0, slots, concat(views.map(({ key }) => must(features)(key))));
  }
}
