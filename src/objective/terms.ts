import type { ObjectiveSettings } from "../config/schema.js";
import type { Sequence } from "../model/nn/layout.js";
import { leafPaths, levels, paths, type Tree, type TreeNode } from "../rollout/tree.js";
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

type Reduction = Pick<ObjectiveSettings, "lossType" | "maskTruncatedCompletions"> &
  Partial<Pick<ObjectiveSettings, "answerWeight">> & { useVllm?: boolean };

/** The terms of a step, by their nodes. */
type Terms = ReadonlyMap<TreeNode, Term>;

const tokensIn = (nodes: readonly TreeNode[], terms: Terms): number =>
  sum(nodes.map((node) => terms.get(node)?.positions.length ?? 0));

/**
 * Adds to the weights of the tokens in `parts`, each of which is a node or a whole response. Their sum is divided by
 *
 *     grpo         the parts, each part's sum first being divided by its own tokens
 *     dr_grpo      the parts × their token limit
 *     dapo, cispo  their tokens
 */
function weigh(parts: TreeNode[][], terms: Terms, { lossType }: Reduction, limit: number, share = 1): void {
  const all = tokensIn(parts.flat(), terms);
  for (const part of parts) {
    const divisors = {
      grpo: parts.length * tokensIn(part, terms),
      dr_grpo: parts.length * limit,
      dapo: all,
      cispo: all,
    };
    for (const term of part.flatMap((node) => terms.get(node) ?? [])) term.weight += share / divisors[lossType];
  }
}

function termOf(tree: Tree, path: readonly TreeNode[], settings: Reduction): Term | undefined {
  const { logprobs, advantage, finish } = must(path.at(-1));
  const tokens = [...tree.tokens, ...path.flatMap((node) => node.tokens)];
  const positions = logprobs.flatMap((logprob, i) => (logprob === null ? [] : [tokens.length - logprobs.length + i]));
  if (positions.length === 0 || (settings.maskTruncatedCompletions && finish === "length")) return undefined;
  return {
    tokens,
    positions,
    thought: tree.children.indexOf(must(path[0])),
    level: path.length - 1,
    advantage,
    weight: 0,
    ...(settings.useVllm && { sampled: logprobs.filter((logprob) => logprob !== null) }),
  };
}

/**
 * A term for each node with sampled tokens, grouped by tree. The loss adds the levels up, the last times `answerWeight`.
 * With "tokens" it is instead reduced over whole responses, as plain GRPO's is. `limits` has each level's token limit.
 */
export function termsOf(trees: readonly Tree[], settings: Reduction, limits: readonly number[]): Term[][] {
  const { answerWeight = 1 } = settings;
  const byTree = trees.map((tree) =>
    paths(tree).flatMap((path): [TreeNode, Term][] => {
      const term = termOf(tree, path, settings);
      return term ? [[must(path.at(-1)), term]] : [];
    }),
  );
  const terms = new Map(byTree.flat());
  if (answerWeight === "tokens") weigh(trees.flatMap(leafPaths), terms, settings, sum(limits));
  else {
    for (const [level, limit] of limits.entries()) {
      const nodes = trees.flatMap((tree) => levels(tree)[level] ?? []).map((node) => [node]);
      weigh(nodes, terms, settings, limit, level > 0 && level === limits.length - 1 ? answerWeight : 1);
    }
  }
  return byTree.map((pairs) => pairs.map(([, term]) => term));
}
