import { range } from "../util/numbers.js";
import { type Key, Random } from "../util/random.js";

/** Which of `count` rows a strategy takes, in their order: all, first:N, end:N or random:N, where N may be a percentage. */
export function sampleOf(strategy: string, count: number, key: Key): number[] {
  const [kind, amount = ""] = strategy.split(":");
  if (kind === "all") return range(count);
  const wanted = amount.endsWith("%") ? (Number.parseFloat(amount) * count) / 100 : Number(amount);
  const size = Math.min(count, Math.ceil(wanted));
  if (kind !== "random") return range(size, kind === "first" ? 0 : count - size);
  return new Random(key)
    .shuffled(range(count))
    .slice(0, size)
    .sort((a, b) => a - b);
}
