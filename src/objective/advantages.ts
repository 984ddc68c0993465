/** From the rewards in a tree's leaves to an advantage for every node. docs/method.md has the formulas. */
import type { ObjectiveSettings } from "../config/schema.js";
import { leafPaths, leaves, levels, sampledCount, type Tree } from "../rollout/tree.js";
import { present } from "../scoring/metrics.js";
import { must } from "../util/errors.js";
import { deviation, largest, mean, sum } from "../util/numbers.js";

type Scaling = Pick<ObjectiveSettings, "scaleRewards" | "scaleThoughts">;

const DEVIATION_FLOOR = 1e-4;
/** Means of the same rewards in another order differ by rounding, and that is no signal. */
const ROUNDING = 1e-14;
/** The gradient and its squared norm are fp32, and larger advantages could make them overflow. */
const LARGEST_ADVANTAGE = 2 ** 40;

export function isFlat(values: readonly number[]): boolean {
  const [first = 0] = values;
  const tolerance = ROUNDING * largest(values.map(Math.abs));
  return values.every((value) => Math.abs(value - first) <= tolerance);
}

/** Gives (value − mean) / (deviation + 1e-4), or with "none" value − mean. A null leaves the statistics and gets 0. */
export function standardise(values: readonly (number | null)[], scale: "group" | "none"): number[] {
  const scored = present(values);
  if (isFlat(scored)) return values.map(() => 0);
  // Huge values are counted in a larger unit, so that no difference overflows. A power of two changes none of their digits.
  const unit = largest(scored.map(Math.abs)) > 2 ** 500 ? 2 ** 524 : 1;
  const inUnits = scored.map((value) => value / unit);
  const centre = mean(inUnits);
  const spread =
    scale === "group"
      ? deviation(inUnits) + DEVIATION_FLOOR / unit
      : Math.max(1 / unit, largest(inUnits.map((value) => Math.abs(value - centre))) / LARGEST_ADVANTAGE);
  return values.map((value) => (value === null ? 0 : (value / unit - centre) / spread));
}

/** A node's value is the mean reward of its leaves, and its advantage is that value standardised over its level. */
export function assignAdvantages(tree: Tree, settings: Scaling): void {
  for (const level of levels(tree)) {
    const values = level.map((node) => {
      const rewards = present(leaves(node).map((leaf) => leaf.reward));
      return rewards.length > 0 ? mean(rewards) : null;
    });
    const advantages = standardise(values, level[0]?.children ? settings.scaleThoughts : settings.scaleRewards);
    for (const [i, node] of level.entries()) {
      node.advantage = advantages[i] ?? 0;
      if (node.children) node.value = values[i] ?? null;
    }
  }
}

/** Adds DAPO's soft length penalty to each reward. It is 0 until `cache` tokens before the limit, and −1 at the limit. */
export function penaliseLength(tree: Tree, limit: number, cache: number): void {
  for (const path of leafPaths(tree)) {
    const leaf = must(path.at(-1));
    const penalty = Math.min(0, (limit - cache - sum(path.map(sampledCount))) / cache);
    leaf.rewards = { ...leaf.rewards, length_penalty: penalty };
    if (typeof leaf.reward === "number") leaf.reward += penalty;
  }
}
