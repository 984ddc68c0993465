import type { ObjectiveSettings } from "../config/schema.js";
import { leaves, levels, type Tree } from "../rollout/tree.js";
import { present } from "../scoring/reward-values.js";
import { deviation, largest, mean } from "../util/numbers.js";

type Scaling = Pick<ObjectiveSettings, "scaleRewards" | "scaleThoughts">;

const DEVIATION_FLOOR = 1e-4;
/** Means of the same rewards in another order differ by rounding, and that is no signal. */
const ROUNDING = 1e-14;

export function isFlat(values: readonly number[]): boolean {
  const [first = 0] = values;
  const tolerance = ROUNDING * largest(values.map(Math.abs));
  return values.every((value) => Math.abs(value - first) <= tolerance);
}

/** (value − mean) / (deviation + 1e-4). A null leaves the statistics and gets 0. */
export function standardise(values: readonly (number | null)[], scale: "group" | "none"): number[] {
  const scored = present(values);
  if (isFlat(scored)) return values.map(() => 0);
  const [centre, spread] = [mean(scored), scale === "group" ? deviation(scored) + DEVIATION_FLOOR : 1];
  return values.map((value) => (value === null ? 0 : (value - centre) / spread));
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
