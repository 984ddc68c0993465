import type { ObjectiveSettings } from "../config/schema.js";
import type { Sequence } from "../nn/layout.js";
import { levels, paths, type Tree } from "../rollout/tree.js";
import { must } from "../util/errors.js";
import { sum } from "../util/numbers.js";

/** A sequence, and the positions in it whose log-probabilities are wanted. */
export interface TargetSequence extends Sequence {
  positions: number[];
}

/** One node's part in the loss. */
export interface Term extends TargetSequence {
  /** Which of the root's children it is, or lies under. */
  thought: number;
  level: number;
  advantage: number;
  /** Each token's share of the step's loss. It is fixed before micro-batching, so no split changes the gradient. */
  weight: number;
  /** Log-probabilities under the reference, and under the policy that sampled the node, once they are known. */
  reference?: number[];
  old?: number[];
  /** What a vLLM server gave for the same tokens, if one sampled them. */
  sampled?: number[];
}

type Reduction = Pick<ObjectiveSettings, "lossType" | "maskTruncatedCompletions"> & { useVllm?: boolean };

/**
 * A term for each node with sampled tokens, grouped by tree. The loss adds the levels up, and divides a level's sum by
 *
 *     grpo         its nodes in the step, each node's sum first being divided by its own tokens
 *     dr_grpo      its nodes in the step × its token limit, from `limits`
 *     dapo, cispo  its tokens in the step
 */
export function termsOf(
  trees: readonly Tree[],
  { lossType, maskTruncatedCompletions, useVllm }: Reduction,
  limits: readonly number[],
): Term[][] {
  const terms = trees.map((tree) =>
    paths(tree).flatMap((path): Term[] => {
      const { logprobs, advantage, finish } = must(path.at(-1));
      const tokens = [...tree.tokens, ...path.flatMap((node) => node.tokens)];
      const positions = logprobs.flatMap((logprob, i) =>
        logprob === null ? [] : [tokens.length - logprobs.length + i],
      );
      if (positions.length === 0 || (maskTruncatedCompletions && finish === "length")) return [];
      return [
        {
          tokens,
          positions,
          thought: tree.children.indexOf(must(path[0])),
          level: path.length - 1,
          advantage,
          weight: 0,
          ...(useVllm && { sampled: logprobs.filter((logprob) => logprob !== null) }),
        },
      ];
    }),
  );
  for (const [level, limit] of limits.entries()) {
    const own = terms.flat().filter((term) => term.level === level);
    const nodes = sum(trees.map((tree) => levels(tree)[level]?.length ?? 0));
    const tokens = sum(own.map((term) => term.positions.length));
    for (const term of own) {
      term.weight =
        1 / { grpo: nodes * term.positions.length, dr_grpo: nodes * limit, dapo: tokens, cispo: tokens }[lossType];
    }
  }
  return terms;
}
