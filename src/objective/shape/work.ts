/** What a step has to compute, counted on its trees, and what each part of that costs. */
import type { ObjectiveSettings } from "../../config/schema.js";
import { type Sequence, TokenTrie } from "../../model/nn/layout.js";
import type { TreeNode } from "../../rollout/tree.js";
import { largest, sum } from "../../util/numbers.js";

export interface Branching {
  thoughts: number;
  answers: number;
}

/** The fields of a node from which work is counted, which stored trees have too. */
export interface SampledNode extends Pick<TreeNode, "tokens" | "logprobs" | "reward"> {
  children?: SampledNode[];
}

export interface SampledTree {
  tree: { tokens: number[]; children: SampledNode[] };
  prompt?: Pick<Sequence, "views">;
}

/** The work of one step. A token that several sequences share counts once. */
export interface Work {
  /** Decoding steps, which all branches take together. */
  passes: number;
  promptTokens: number;
  responseTokens: number;
  /** The responses that rewards have to score. */
  responses: number;
}

/** The cost of one pass, one token and one response, in any one unit. */
export type Rates = Work;

export function costOf(work: Work, rates: Rates): number {
  return sum((Object.keys(work) as (keyof Work)[]).map((part) => work[part] * rates[part]));
}

export type RateSettings = Pick<ObjectiveSettings, "autoPassCost" | "autoPromptCost" | "autoRewardCost">;

export function ratesOf({ autoPassCost, autoPromptCost, autoRewardCost }: RateSettings): Rates {
  return { passes: autoPassCost, promptTokens: autoPromptCost, responseTokens: 1, responses: autoRewardCost };
}

function responsesUnder(nodes: readonly SampledNode[]): SampledNode[][] {
  return nodes.flatMap((node) =>
    node.children?.length ? responsesUnder(node.children).map((below) => [node, ...below]) : [[node]],
  );
}

/** The number of sampled tokens in each response. */
export function responseLengths({ tree }: SampledTree): number[] {
  const sampled = ({ logprobs }: SampledNode): number => logprobs.filter((logprob) => logprob !== null).length;
  return responsesUnder(tree.children).map((path) => sum(path.map(sampled)));
}

function distinctTokens({ tree }: SampledTree): number {
  const trie = new TokenTrie();
  for (const path of responsesUnder(tree.children)) trie.add(path.flatMap(({ tokens }) => tokens));
  return trie.size;
}

/** Counts the work of the step that these trees make up. */
export function workOf(trees: readonly SampledTree[]): Work {
  const prompts = new TokenTrie();
  for (const { tree, prompt } of trees) prompts.add(tree.tokens, prompt?.views);
  const lengths = trees.flatMap(responseLengths);
  return {
    passes: largest(lengths),
    promptTokens: prompts.size,
    responseTokens: sum(trees.map(distinctTokens)),
    responses: lengths.length,
  };
}

/** A step's work and the seconds of its phases. `update` includes the reference's pass. */
export interface TimedStep {
  work: Work;
  sample: number;
  score: number;
  update: number;
}

/** The a ≥ 0 and b ≥ 0 with the least squared error in y = a·u + b·v. */
function fit(points: readonly [u: number, v: number, y: number][]): [a: number, b: number] {
  const dot = (i: 0 | 1 | 2, j: 0 | 1 | 2): number => sum(points.map((point) => point[i] * point[j]));
  const [uu, uv, vv, uy, vy] = [dot(0, 0), dot(0, 1), dot(1, 1), dot(0, 2), dot(1, 2)];
  const determinant = uu * vv - uv ** 2;
  const both: [number, number] = [(vv * uy - uv * vy) / determinant, (uu * vy - uv * uy) / determinant];
  if (determinant > 1e-9 * uu * vv && both.every((rate) => rate >= 0)) return both;
  return uy ** 2 * vv > vy ** 2 * uu ? [uy / uu, 0] : [0, vy / vv];
}

/**
 * Fits the seconds of each part of the work to timed steps. Each phase is fitted alone, since passes and prompt tokens
 * both vary little between steps. So the sampler's prefill is charged to the passes, and the optimizer to the prompts.
 */
export function fitRates(steps: readonly TimedStep[]): Rates {
  const [passes, sampling] = fit(steps.map(({ work, sample }) => [work.passes, work.responseTokens, sample]));
  const [promptTokens, training] = fit(
    steps.map(({ work, update }) => [work.promptTokens, work.responseTokens, update]),
  );
  const responses = sum(steps.map(({ score }) => score)) / sum(steps.map(({ work }) => work.responses));
  // Noise in the timings must not make tokens free.
  const total = sum(steps.map(({ sample, update }) => sample + update));
  const least = (0.01 * total) / sum(steps.map(({ work }) => work.responseTokens));
  return { passes, promptTokens, responseTokens: Math.max(least, sampling + training), responses };
}
