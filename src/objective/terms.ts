import { must } from "../base/errors.js";
import { levels, paths, type Tree } from "../rollout/tree.js";

/** A sequence, and the positions in it whose log-probabilities are wanted. */
export interface Scored {
  tokens: number[];
  positions: number[];
}

/** One node's part in the loss. */
export interface Term extends Scored {
  level: number;
  advantage: number;
  /** Each token's share of the step's loss. It is fixed before micro-batching, so no split changes the gradient. */
  weight: number;
  /** Log-probabilities under the reference, and under the policy that sampled the node, once they are known. */
  reference?: number[];
  old?: number[];
}

/**
 * A term for each node with sampled tokens, grouped by tree. The loss is the mean over prompts of the sum over levels
 * of the mean over a level's nodes of the mean over a node's tokens.
 */
export function termsOf(trees: readonly Tree[]): Term[][] {
  return trees.map((tree) => {
    const nodes = levels(tree).map((level) => level.length);
    return paths(tree).flatMap((path) => {
      const { logprobs, advantage } = must(path.at(-1));
      const tokens = [...tree.tokens, ...path.flatMap((node) => node.tokens)];
      const positions = logprobs.flatMap((logprob, i) =>
        logprob === null ? [] : [tokens.length - logprobs.length + i],
      );
      const level = path.length - 1;
      const weight = 1 / (trees.length * must(nodes[level]) * positions.length);
      return positions.length > 0 ? [{ tokens, positions, level, advantage, weight }] : [];
    });
  });
}
