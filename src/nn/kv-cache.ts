import type { Engine } from "../runtime/engine.js";
import { Owner } from "../tensor/scope.js";
import { op, type Tensor, zeros } from "../tensor/tensor.js";
import { KEY_ALIGNMENT } from "./attention.js";

/** One layer's keys and values, each [slots, key-value heads, head dimension]. */
export class KvCache implements Disposable {
  private readonly owner = new Owner();
  private pools?: [keys: Tensor, values: Tensor];

  constructor(private readonly engine: Engine) {}

  /** Writes new keys and values at `slots`, which lie below `used`, and returns the whole pools. */
  write(slots: Tensor, used: number, k: Tensor, v: Tensor): [Tensor, Tensor] {
    if (!this.pools || used > this.pools[0].size(0)) {
      const shape = [Math.ceil((1.5 * used) / KEY_ALIGNMENT) * KEY_ALIGNMENT, k.size(1), k.size(2)];
      this.pools = [this.enlarged(this.pools?.[0], shape), this.enlarged(this.pools?.[1], shape)];
    }
    return [op("index_copy_", this.pools[0], 0, slots, k), op("index_copy_", this.pools[1], 0, slots, v)];
  }

  private enlarged(old: Tensor | undefined, shape: number[]): Tensor {
    return this.owner.keep(() => {
      const pool = zeros(shape, this.engine.dtype, this.engine.device);
      if (old) op("copy_", pool.narrow(0, 0, old.size(0)), old);
      old?.free();
      return pool;
    });
  }

  [Symbol.dispose](): void {
    this.owner[Symbol.dispose]();
  }
}
