import { must } from "../base/errors.js";
import { range } from "../base/numbers.js";
import type { Engine } from "../tensor/engine.js";
import { Owner } from "../tensor/scope.js";
import { op, type Tensor, zeros } from "../tensor/tensor.js";
import { KEY_ALIGNMENT } from "./attention.js";
import type { Range } from "./layout.js";

/** Keys and values in one pool of slots. A sequence is a list of ranges in it, so a fork copies nothing. */
export class KvCache implements Disposable {
  used = 0;
  private capacity = 0;
  private readonly owner = new Owner();
  /** Keys, then values, of each layer: [capacity, heads, width]. */
  private pools: Tensor[] = [];

  constructor(
    private readonly engine: Engine,
    private readonly shape: { layers: number; kvHeads: number; headWidth: number },
  ) {}

  reserve(count: number): Range {
    this.used += count;
    return { start: this.used - count, count };
  }

  /** Writes one layer's new keys and values at `slots`, and returns that layer's whole pools. */
  store(layer: number, slots: Tensor, k: Tensor, v: Tensor): [Tensor, Tensor] {
    if (this.used > this.capacity) this.grow();
    const write = (index: number, x: Tensor): Tensor => op("index_copy_", must(this.pools[index]), 0, slots, x);
    return [write(2 * layer, k), write(2 * layer + 1, v)];
  }

  private grow(): void {
    const { layers, kvHeads, headWidth } = this.shape;
    this.capacity = Math.ceil((1.5 * this.used) / KEY_ALIGNMENT) * KEY_ALIGNMENT;
    this.pools = range(2 * layers).map((index) =>
      this.owner.keep(() => {
        const pool = zeros([this.capacity, kvHeads, headWidth], this.engine.dtype, this.engine.device);
        const old = this.pools[index];
        if (old) op("copy_", pool.narrow(0, 0, old.size(0)), old);
        old?.free();
        return pool;
      }),
    );
  }

  [Symbol.dispose](): void {
    this.owner[Symbol.dispose]();
  }
}
