import { range } from "../util/numbers.js";
import { type Key, Random } from "../util/random.js";

/** Which of `count` rows a strategy takes, in their order: all, first:N, end:N or random:N, where N may be a percentage. */
export function sampleOf(strategy: string, count: number, key: Key): number[] {
  const [kind, amount = ""] = strategy.split(":");
  if (kind === "all") return range(count);
  const wanted = amount.endsWith("%") ? (Number.parseFloat(amount) * count) / 100 : Number(amount);
  // A share such as 0.07 is a hair over itself in binary, and must not round up to one row more.
  const size = Math.min(count, Math.ceil(Number(wanted.toPrecision(13))));
  if (kind !== "random") return range(size, kind === "first" ? 0 : count - size);
  return new Random(key)
    .shuffled(range(count))
    .slice(0, size)
    .sort((a, b) => a - b);
}
