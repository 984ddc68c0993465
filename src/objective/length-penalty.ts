import { leafPaths, sampledCount, type Tree } from "../rollout/tree.js";
import { must } from "../util/errors.js";
import { sum } from "../util/numbers.js";

/** DAPO's soft penalty: 0 until the last `cache` tokens before the limit, then falling to −1 at the limit. */
export function penaliseLength(tree: Tree, limit: number, cache: number): void {
  for (const path of leafPaths(tree)) {
    const leaf = must(path.at(-1));
    const penalty = Math.min(0, (limit - cache - sum(path.map(sampledCount))) / cache);
    leaf.rewards = { ...leaf.rewards, length_penalty: penalty };
    if (typeof leaf.reward === "number") leaf.reward += penalty;
  }
}
