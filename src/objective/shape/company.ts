/**
 * How many of n siblings would write the same tokens as one sampled node. Its log-probabilities tell that for any n, so
 * trees of one shape say what other shapes would cost. Below, c counts those siblings, the node itself among them.
 */
import type { SiblingSampling } from "../../rollout/siblings.js";
import type { TreeNode } from "../../rollout/tree.js";
import { mean, sum } from "../../util/numbers.js";

export type Drawn = Pick<TreeNode, "logprobs">;

export interface Company {
  /** After each token, until the node is as good as alone: the chance of its tokens so far, and the mean of 1/c. */
  tokens: { chance: number; share: number }[];
  /** The chance of the whole node, and the mean of c at its end. */
  chance: number;
  size: number;
  /** The node's share of a token below it, which each of the c reaches with this chance. */
  shareBelow(chance: number): number;
}

const NEGLIGIBLE = 1e-4;

/** Of so many tries at this chance, given one success: the mean of 1 / successes. */
function shareAmong(tries: number, chance: number): number {
  return tries * chance < NEGLIGIBLE ? 1 : -Math.expm1(tries * Math.log1p(-Math.min(1, chance))) / (tries * chance);
}

function independent({ logprobs }: Drawn, siblings: number): Company {
  const tokens: Company["tokens"] = [];
  let chance = 1;
  for (const logprob of logprobs) {
    chance *= Math.exp(logprob ?? 0);
    if (siblings * chance >= NEGLIGIBLE) tokens.push({ chance, share: shareAmong(siblings, chance) });
  }
  const size = 1 + (siblings - 1) * chance;
  return { tokens, chance, size, shareBelow: (below) => shareAmong(siblings, chance * below) };
}

/** Evenly spaced uniforms give a token of chance q to c·q of c branches, rounded up or down. */
function thinned(sizes: ReadonlyMap<number, number>, chance: number): Map<number, number> {
  const next = new Map<number, number>();
  const add = (size: number, weight: number): unknown => weight > 0 && next.set(size, (next.get(size) ?? 0) + weight);
  for (const [size, weight] of sizes) {
    const expected = Math.max(1, size * Math.min(1, chance));
    const fewer = Math.floor(expected);
    // A larger group is the likelier to hold this node.
    const more = ((expected - fewer) * (fewer + 1)) / expected;
    add(fewer, weight * (1 - more));
    add(fewer + 1, weight * more);
  }
  return next;
}

function stratified({ logprobs }: Drawn, siblings: number): Company {
  const tokens: Company["tokens"] = [];
  let [chance, sizes] = [1, new Map([[siblings, 1]])];
  const over = (figure: (size: number) => number): number => {
    let total = 0;
    for (const [size, weight] of sizes) total += weight * figure(size);
    return total;
  };
  for (const logprob of logprobs) {
    chance *= Math.exp(logprob ?? 0);
    if (siblings * chance < NEGLIGIBLE) sizes = new Map([[1, 1]]);
    else {
      sizes = thinned(sizes, Math.exp(logprob ?? 0));
      tokens.push({ chance, share: over((size) => 1 / size) });
    }
  }
  return { tokens, chance, size: over(Number), shareBelow: (below) => over((size) => shareAmong(size, below)) };
}

export function companyOf(node: Drawn, siblings: number, sampling: SiblingSampling): Company {
  return { independent, stratified }[sampling](node, siblings);
}

/**
 * The variance of a mean over so many siblings, as a share of what independent ones would have. It takes each distinct
 * node to have a reward of its own, so that the variance follows that of the nodes' counts: (E c − n·p) / (1 − p).
 */
export function varianceShare(nodes: readonly Drawn[], siblings: number, sampling: SiblingSampling): number {
  if (sampling === "independent") return 1;
  const companies = nodes.map((node) => stratified(node, siblings));
  if (!(mean(companies.map(({ chance }) => chance)) < 1 - NEGLIGIBLE)) return 1;
  const spread = sum(companies.map(({ size, chance }) => size - siblings * chance));
  return Math.min(1, Math.max(0, spread / sum(companies.map(({ chance }) => 1 - chance))));
}
