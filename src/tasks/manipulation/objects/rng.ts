import { type Key, keyedInteger } from "../../../util/random.js";

/** A cheap random number generator. Its key is hashed once, and each draw passes a counter through MurmurHash3's finalizer. */
export class Rng {
  private counter: number;
  private readonly salt: number;

  constructor(key: Key) {
    const seed = keyedInteger(key);
    [this.counter, this.salt] = [seed | 0, Math.floor(seed / 2 ** 32)];
  }

  /** Draws uniformly from [low, high). */
  between(low: number, high: number): number {
    this.counter = (this.counter + 0x9e3779b9) | 0;
    let bits = Math.imul(this.counter ^ (this.counter >>> 16), 0x85ebca6b) ^ this.salt;
    bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
    return low + ((high - low) * ((bits ^ (bits >>> 16)) >>> 0)) / 2 ** 32;
  }

  chance(probability: number): boolean {
    return this.between(0, 1) < probability;
  }

  pick<T>(items: readonly T[]): T {
    return items[Math.floor(this.between(0, items.length))] as T;
  }
}
