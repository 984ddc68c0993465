/** The reward variance between and within thoughts: a one-way analysis of variance, pooled over trees. */
import { z } from "zod";
import { present } from "../../scoring/metrics.js";
import { deviation, mean } from "../../util/numbers.js";
import { isFlat } from "../advantages.js";

/** One tree's rewards, as [thought][answer]. Null is an abstention. */
export type RewardGroup = readonly (readonly (number | null)[])[];

export interface Components {
  /** The variance of the thoughts' true values under one prompt. */
  between: number;
  /** The mean variance of rewards under one thought. */
  within: number;
}

/** The variance of a mean over siblings, as a share of what independent ones would have. */
export interface VarianceShares {
  thoughts: number;
  answers: number;
}
export const INDEPENDENT: VarianceShares = { thoughts: 1, answers: 1 };

/** The sufficient statistics of the estimates. The sums of several trees add up, whatever their K and M. */
export const varianceSums = z.object({
  /** Σ (V_i − mean V)², and its degrees of freedom. */
  spread: z.number(),
  spreadFreedom: z.number(),
  /** Σ (K − 1)·mean(1/M_i): how many times `within` is expected in `spread`. */
  leak: z.number(),
  /** Σ (R_ij − V_i)², and its degrees of freedom. */
  noise: z.number(),
  noiseFreedom: z.number(),
});
export type VarianceSums = z.output<typeof varianceSums>;

export const NO_SUMS: Readonly<VarianceSums> = { spread: 0, spreadFreedom: 0, leak: 0, noise: 0, noiseFreedom: 0 };

/** Gives `decay` × `older` + `newer`. */
export function addSums(older: VarianceSums, newer: VarianceSums, decay = 1): VarianceSums {
  return {
    spread: decay * older.spread + newer.spread,
    spreadFreedom: decay * older.spreadFreedom + newer.spreadFreedom,
    leak: decay * older.leak + newer.leak,
    noise: decay * older.noise + newer.noise,
    noiseFreedom: decay * older.noiseFreedom + newer.noiseFreedom,
  };
}

const squares = (values: readonly number[]): number =>
  isFlat(values) ? 0 : (values.length - 1) * deviation(values) ** 2;

/**
 * Sums up the groups. Stratified siblings lie further from their mean than independent ones, so they have more
 * degrees of freedom.
 */
export function sumsOf(groups: readonly RewardGroup[], shares = INDEPENDENT): VarianceSums {
  const freedom = (count: number, share: number): number => (count > 1 ? count - share : 0);
  const sums = { ...NO_SUMS };
  for (const group of groups) {
    const thoughts = group.map(present).filter((rewards) => rewards.length > 0);
    if (thoughts.length === 0) continue;
    sums.spread += squares(thoughts.map(mean));
    sums.spreadFreedom += freedom(thoughts.length, shares.thoughts);
    for (const rewards of thoughts) {
      sums.leak += (shares.answers * (1 - 1 / thoughts.length)) / rewards.length;
      sums.noise += squares(rewards);
      sums.noiseFreedom += freedom(rewards.length, shares.answers);
    }
  }
  return sums;
}

/**
 * Estimates the two variances. They are undefined until some tree has had two scored thoughts, and some thought two
 * scored answers.
 */
export function componentsOf(sums: VarianceSums): Components | undefined {
  if (!(sums.spreadFreedom > 0 && sums.noiseFreedom > 0)) return undefined;
  const within = sums.noise / sums.noiseFreedom;
  return { between: Math.max(0, (sums.spread - sums.leak * within) / sums.spreadFreedom), within };
}

export function varianceComponents(groups: readonly RewardGroup[], shares = INDEPENDENT): Components | undefined {
  return componentsOf(sumsOf(groups, shares));
}

interface RewardNode {
  reward?: number | null;
  children?: readonly RewardNode[];
}

/** The squares of larger rewards could overflow, so the estimates leave those out. */
const LARGEST_REWARD = 1e100;

function rewardsUnder({ children, reward = null }: RewardNode): (number | null)[] {
  return children?.flatMap(rewardsUnder) ?? [reward !== null && Math.abs(reward) > LARGEST_REWARD ? null : reward];
}

/** Gives a tree's rewards by thought. In a deeper tree, a thought's answers are its leaves. */
export function rewardGroup(tree: { children: readonly RewardNode[] }): RewardGroup {
  return tree.children.map(rewardsUnder);
}
