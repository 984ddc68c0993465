import { createHash } from "node:crypto";
import type { Key } from "../../util/random.js";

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
