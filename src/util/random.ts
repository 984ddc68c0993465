import { createHash, hash } from "node:crypto";

/** Draws are functions of a key, not of the order of execution, so no generator state needs saving. */
export type Key = readonly (string | number)[];

export function keyedInteger(key: Key): number {
  return Number.parseInt(hash("sha256", JSON.stringify(key)).slice(0, 12), 16);
}

/** A number drawn uniformly from [0, 1). */
export function keyedUniform(key: Key): number {
  return keyedInteger(key) / 2 ** 48;
}

/** A sequence of draws under one key. */
export class Random {
  private count = 0;

  constructor(private readonly key: Key) {}

  /** A whole number from `low` to `high`, both included. */
  integer(low: number, high: number): number {
    return low + Math.floor(keyedUniform([...this.key, this.count++]) * (high - low + 1));
  }

  pick<T>(items: readonly T[]): T {
    return items[this.integer(0, items.length - 1)] as T;
  }

  shuffled<T>(items: readonly T[]): T[] {
    const result = [...items];
    for (let i = result.length - 1; i > 0; i--) {
      const j = this.integer(0, i);
      [result[i], result[j]] = [result[j] as T, result[i] as T];
    }
    return result;
  }
}

const BLOCK_BYTES = 4096;

/** A sequence of draws under one key, for simulations: one hash gives a thousand of them. */
export class Draws {
  private block = Buffer.alloc(0);
  private offset = 0;
  private blocks = 0;

  constructor(private readonly key: Key) {}

  /** Draws uniformly from (0, 1). */
  uniform(): number {
    if (this.offset === this.block.length) {
      const hash = createHash("shake128", { outputLength: BLOCK_BYTES });
      this.block = hash.update(JSON.stringify([...this.key, this.blocks++])).digest();
      this.offset = 0;
    }
    this.offset += 4;
    return (this.block.readUInt32LE(this.offset - 4) + 0.5) / 2 ** 32;
  }

  /** Draws from the standard normal distribution, by Box and Muller's transform. */
  normal(): number {
    return Math.sqrt(-2 * Math.log(this.uniform())) * Math.cos(2 * Math.PI * this.uniform());
  }

  pick<T>(items: readonly T[]): T {
    return items[Math.floor(this.uniform() * items.length)] as T;
  }
}
