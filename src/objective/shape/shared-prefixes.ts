/**
 * Estimates how many of n siblings would share a prefix with one sampled node. The node's log-probabilities tell that for
 * any n, so trees of one shape say what other shapes would cost. Below, c counts those siblings, the node among them.
 */
import type { SiblingSampling } from "../../rollout/siblings.js";
import type { TreeNode } from "../../rollout/tree.js";
import { cached } from "../../util/cached.js";
import { mean, sum } from "../../util/numbers.js";
import type { Branching, SampledNode } from "./work.js";

type Drawn = Pick<TreeNode, "logprobs">;

interface Sharing {
  /** For each token until c is all but surely 1: the chance of the node's tokens so far, and the mean of 1/c. */
  tokens: { chance: number; share: number }[];
  /** The chance of the whole node, and the mean of c at its end. */
  chance: number;
  size: number;
  /** The node's share of a token below it, which each of the c reaches with this chance. */
  shareBelow(chance: number): number;
}

const NEGLIGIBLE = 1e-4;

/** The mean of 1 / successes among so many tries at this chance, given that one particular try succeeds. */
function shareAmong(tries: number, chance: number): number {
  return tries * chance < NEGLIGIBLE ? 1 : -Math.expm1(tries * Math.log1p(-Math.min(1, chance))) / (tries * chance);
}

function independent({ logprobs }: Drawn, siblings: number): Sharing {
  const tokens: Sharing["tokens"] = [];
  let chance = 1;
  for (const logprob of logprobs) {
    chance *= Math.exp(logprob ?? 0);
    if (siblings * chance >= NEGLIGIBLE) tokens.push({ chance, share: shareAmong(siblings, chance) });
  }
  const size = 1 + (siblings - 1) * chance;
  return { tokens, chance, size, shareBelow: (below) => shareAmong(siblings, chance * below) };
}

/**
 * The distribution of c after one more token. Evenly spaced uniforms give a token of chance q to c·q of c branches,
 * rounded up or down.
 */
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

function stratified({ logprobs }: Drawn, siblings: number): Sharing {
  const tokens: Sharing["tokens"] = [];
  let [chance, sizes] = [1, new Map([[siblings, 1]])];
  const over = (quantity: (size: number) => number): number => {
    let total = 0;
    for (const [size, weight] of sizes) total += weight * quantity(size);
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

function sharingOf(node: Drawn, siblings: number, sampling: SiblingSampling): Sharing {
  return { independent, stratified }[sampling](node, siblings);
}

/**
 * The variance of a mean over so many siblings, as a share of what independent ones would have. It takes each distinct
 * node to have a reward of its own, so that the variance follows that of the nodes' counts: (E c − n·p) / (1 − p).
 */
export function varianceShare(nodes: readonly Drawn[], siblings: number, sampling: SiblingSampling): number {
  if (sampling === "independent") return 1;
  const estimates = nodes.map((node) => stratified(node, siblings));
  if (!(mean(estimates.map(({ chance }) => chance)) < 1 - NEGLIGIBLE)) return 1;
  const spread = sum(estimates.map(({ size, chance }) => size - siblings * chance));
  return Math.min(1, Math.max(0, spread / sum(estimates.map(({ chance }) => 1 - chance))));
}

/** Stands for the siblings that have equal tokens. `weight` is their share of all nodes at their level. */
interface DistinctNode {
  length: number;
  weight: number;
  sharing(siblings: number): Sharing;
  below: DistinctNode[];
}

type Weighted = [node: SampledNode, weight: number];

const spread = ([{ children = [] }, weight]: [Pick<SampledNode, "children">, number]): Weighted[] =>
  children.map((child) => [child, weight / children.length]);

/** `auto` prices dozens of shapes in every step, so equal nodes are priced once. */
function merged(nodes: readonly Weighted[], sampling: SiblingSampling): DistinctNode[] {
  const groups = new Map<string, [Weighted, ...Weighted[]]>();
  for (const one of nodes) {
    const text = one[0].tokens.join();
    if (!groups.get(text)?.push(one)) groups.set(text, [one]);
  }
  return Array.from(groups.values(), (group) => {
    const [[node]] = group;
    return {
      length: node.tokens.length,
      weight: sum(group.map(([, weight]) => weight)),
      sharing: cached((siblings: number) => sharingOf(node, siblings, sampling)),
      below: merged(group.flatMap(spread), sampling),
    };
  });
}

/** A token that c nodes share counts 1/c for each, so the sum over the sampled nodes estimates the distinct ones. */
function ownTokens({ length, weight, sharing }: DistinctNode, siblings: number, above?: Sharing): number {
  const { tokens } = sharing(siblings);
  let count = length - tokens.length;
  for (const { chance, share } of tokens) count += share * (above?.shareBelow(siblings * chance * share) ?? 1);
  return weight * siblings * count;
}

/** From one sampled tree, estimates how many distinct tokens a tree of any shape would have under that prompt. */
export function distinctTokensOf(
  tree: { children: SampledNode[] },
  sampling: SiblingSampling,
): (shape: Branching) => number {
  const kinds = merged(spread([tree, 1]), sampling);
  const ofThoughts = cached((thoughts: number) => sum(kinds.map((thought) => ownTokens(thought, thoughts))));
  return ({ thoughts, answers }) => {
    let count = ofThoughts(thoughts);
    for (const { sharing, below } of kinds)
      for (const answer of below) count += thoughts * ownTokens(answer, answers, sharing(thoughts));
    return count;
  };
}
