import type { Engine } from "../runtime/engine.js";
import type { Handoff } from "./block.js";
import type { Range } from "./layout.js";

/** What a sampler keeps between passes. Each token has a slot, and a sequence is a list of ranges, so a fork copies nothing. */
export class Cache implements Disposable {
  used = 0;
  private readonly stores = new Map<Handoff, Disposable>();

  constructor(private readonly engine: Engine) {}

  reserve(count: number): Range {
    this.used += count;
    return { start: this.used - count, count };
  }

  storeOf<Store extends Disposable>(handoff: Handoff<Store>): Store {
    if (!this.stores.has(handoff)) this.stores.set(handoff, handoff.newStore(this.engine));
    return this.stores.get(handoff) as Store;
  }

  [Symbol.dispose](): void {
    for (const store of this.stores.values()) store[Symbol.dispose]();
  }
}
