import { hash } from "node:crypto";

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
