/** What a step has to compute, counted on its trees, and what that costs. */
import type { ObjectiveSettings } from "../../config/schema.js";
import { type Sequence, TokenTrie } from "../../model/nn/layout.js";
import type { TreeNode } from "../../rollout/tree.js";
import { largest, sum } from "../../util/numbers.js";

export interface Branching {
  thoughts: number;
  answers: number;
}

/** All that is read of a node. */
export interface Grown extends Pick<TreeNode, "tokens" | "logprobs" | "reward"> {
  children?: Grown[];
}

export interface GrownTree {
  tree: { tokens: number[]; children: Grown[] };
  prompt?: Pick<Sequence, "views">;
}

/** A token that several sequences share counts once. */
export interface Work {
  /** Decoding steps, which all branches take together. */
  passes: number;
  promptTokens: number;
  responseTokens: number;
  /** Those that rewards score. */
  responses: number;
}

/** What one of each costs, in any one unit. */
export type Rates = Work;

export function costOf(work: Work, rates: Rates): number {
  return sum((Object.keys(work) as (keyof Work)[]).map((part) => work[part] * rates[part]));
}

export type RateSettings = Pick<ObjectiveSettings, "autoPassCost" | "autoPromptCost" | "autoRewardCost">;

export function ratesOf({ autoPassCost, autoPromptCost, autoRewardCost }: RateSettings): Rates {
  return { passes: autoPassCost, promptTokens: autoPromptCost, responseTokens: 1, responses: autoRewardCost };
}

function responsesUnder(nodes: readonly Grown[]): Grown[][] {
  return nodes.flatMap((node) =>
    node.children?.length ? responsesUnder(node.children).map((below) => [node, ...below]) : [[node]],
  );
}

/** The sampled tokens of each response. */
export function responseLengths({ tree }: GrownTree): number[] {
  const sampled = ({ logprobs }: Grown): number => logprobs.filter((logprob) => logprob !== null).length;
  return responsesUnder(tree.children).map((path) => sum(path.map(sampled)));
}

function distinctTokens({ tree }: GrownTree): number {
  const trie = new TokenTrie();
  for (const path of responsesUnder(tree.children)) trie.add(path.flatMap(({ tokens }) => tokens));
  return trie.size;
}

/** Of the trees of one step. */
export function workOf(trees: readonly GrownTree[]): Work {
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
