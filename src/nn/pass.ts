import type { Engine } from "../runtime/engine.js";
import { currentScope } from "../tensor/scope.js";
import type { Cache } from "./cache.js";
import type { Layout } from "./layout.js";
import type { Adapter } from "./lora.js";
import type { Network, Weights } from "./modules.js";

/** A sampler's part in a pass: the layout's keys then name the cache's slots. */
export interface Sampling {
  cache: Cache;
  /** The slot of each of the layout's tokens. */
  slots: number[];
  decoding: boolean;
}

/** One forward pass over a layout, as the blocks see it. It lasts as long as the scope that it was made in. */
export class Pass implements Network {
  readonly engine: Engine;
  readonly weights: Weights;
  readonly adapter?: Adapter;
  private readonly inOwnScope = currentScope();
  private readonly made = new Map<unknown, unknown>();

  constructor(
    { engine, weights, adapter }: Network,
    readonly layout: Layout,
    readonly sampling?: Sampling,
    readonly loraDropout?: number,
  ) {
    this.engine = engine;
    this.weights = weights;
    this.adapter = adapter;
  }

  /** Makes something once for all the layers that ask for it by this key, such as RoPE's angles. */
  shared<T>(key: unknown, make: () => T): T {
    if (!this.made.has(key)) this.made.set(key, this.inOwnScope(make));
    return this.made.get(key) as T;
  }
}
