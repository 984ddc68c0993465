/** Turns each node of a step's trees into a term of the loss, with its weight. docs/method.md has the formulas. */
import type { ObjectiveSettings } from "../config/schema.js";
import type { Sequence } from "../model/nn/layout.js";
import { leafPaths, levels, paths, type Tree, type TreeNode } from "../rollout/tree.js";
import { must } from "../util/errors.js";
import { largest, range, sum } from "../util/numbers.js";

/** A sequence, and the positions in it whose log-probabilities are wanted. */
export interface TargetSequence extends Sequence {
  positions: number[];
}

/** One node's part in the loss. */
export interface Term extends TargetSequence {
  /** The number of the root's child that the node is, or lies under. */
  thought: number;
  level: number;
  advantage: number;
  /** Each token's share of the step's loss. It is fixed before micro-batching, so no split changes the gradient. */
  weight: number;
  /** Log-probabilities under the reference, and under the policy that sampled the node, once they are known. */
  reference?: number[];
  old?: number[];
  /** Whether earlier weights sampled the node, before the first step that trains on it. */
  isStale?: boolean;
  /** Log-probabilities under the teacher, if there is one. */
  teacher?: number[];
  /** A vLLM server's log-probabilities, if it sampled the node with the same weights that give `old`. */
  sampled?: number[];
  /** The same from the local sampler. They are compared with `old`, and the loss does not use them. */
  decoded?: number[];
}

type Reduction = Pick<ObjectiveSettings, "lossType" | "maskTruncatedCompletions"> &
  Partial<Pick<ObjectiveSettings, "answerWeight">> & { useVllm?: boolean };

/** The terms of a step, by their nodes. */
type Terms = ReadonlyMap<TreeNode, Term[]>;

const defined = (terms: readonly (Term | undefined)[]): Term[] => terms.filter((term) => term !== undefined);

const tokensIn = (nodes: readonly TreeNode[], terms: Terms): number =>
  sum(nodes.flatMap((node) => terms.get(node) ?? []).map(({ positions }) => positions.length));

/** The parts of one tree over which the loss takes a mean. Each part is a node, or with `answerWeight` "tokens" a response. */
interface TreeParts {
  parts: TreeNode[][];
  /** The most tokens that a part can have. */
  limit: number;
  factor: number;
}

/**
 * Adds to the weights of the tokens in one level of a step's trees. Each of the step's `prompts` counts the same,
 * whatever the shape of its tree, and one whose tree lacks this level adds nothing to it. A token's weight is
 *
 *     grpo         1 / (prompts × its tree's parts × its part's tokens)
 *     dr_grpo      1 / (prompts × its tree's parts × the token limit)
 *     dapo, cispo  (the share of the prompts that have this level) / (the level's tokens in the step)
 *
 * Under dapo and cispo, a tree with half as many parts as another has each of its tokens counted twice.
 */
function weigh(trees: readonly TreeParts[], prompts: number, terms: Terms, { lossType }: Reduction): void {
  const mostParts = largest(trees.map(({ parts }) => parts.length));
  const tokens = sum(trees.map(({ parts }) => (mostParts / parts.length) * tokensIn(parts.flat(), terms)));
  for (const { parts, limit, factor } of trees) {
    const pooled = tokens * (parts.length / mostParts) * (prompts / trees.length);
    for (const part of parts) {
      const divisors = {
        grpo: prompts * parts.length * tokensIn(part, terms),
        dr_grpo: prompts * parts.length * limit,
        dapo: pooled,
        cispo: pooled,
      };
      for (const term of part.flatMap((node) => terms.get(node) ?? [])) term.weight += factor / divisors[lossType];
    }
  }
}

/** A node's term, followed by one for each of its `sequences`. One with no sampled token is undefined. */
function termsAt(tree: Tree, path: readonly TreeNode[], settings: Reduction, isStale: boolean): (Term | undefined)[] {
  const { logprobs: own, sequences = [], advantage, finish } = must(path.at(-1));
  if (settings.maskTruncatedCompletions && finish === "length") return [];
  const whole = { tokens: [...tree.tokens, ...path.flatMap((node) => node.tokens)], logprobs: own };
  return [whole, ...sequences].map(({ tokens, logprobs }) => {
    const start = tokens.length - logprobs.length;
    const positions = logprobs.flatMap((logprob, i) => (logprob === null ? [] : [start + i]));
    if (positions.length === 0) return undefined;
    const sampled = logprobs.filter((logprob) => logprob !== null);
    return {
      tokens,
      positions,
      thought: tree.children.indexOf(must(path[0])),
      level: path.length - 1,
      advantage,
      weight: 0,
      // The weights that sampled a stale tree are gone, so only the sampler's log-probabilities can stand for them.
      ...(isStale ? { old: sampled, isStale } : settings.useVllm ? { sampled } : { decoded: sampled }),
    };
  });
}

/**
 * Gives a term for each node with sampled tokens, grouped by tree. The loss adds up a tree's levels, the last of them times
 * `answerWeight`. With "tokens" it is instead reduced over whole responses, as plain GRPO's is.
 *
 * `limits` has each level's token limit, for all trees or by a tree's index. `policyVersion` is the number of updates that
 * the present weights have had, and a tree with another version is stale.
 */
export function termsOf(
  trees: readonly Tree[],
  settings: Reduction,
  limits: readonly number[] | ((index: number) => readonly number[]),
  policyVersion?: number,
): Term[][] {
  const { answerWeight = 1 } = settings;
  const byTree = trees.map((tree) => {
    const isStale = policyVersion !== undefined && (tree.policyVersion ?? policyVersion) !== policyVersion;
    return paths(tree).map((path) => ({ node: must(path.at(-1)), found: termsAt(tree, path, settings, isStale) }));
  });
  const partsByTree = trees.map((tree, i): TreeParts[] => {
    const own = typeof limits === "function" ? limits(i) : limits;
    if (answerWeight === "tokens") return [{ parts: leafPaths(tree), limit: sum(own), factor: 1 }];
    return levels(tree).map((nodes, level, all) => ({
      parts: nodes.map((node) => [node]),
      limit: own[level] ?? Infinity,
      factor: level > 0 && level === all.length - 1 ? answerWeight : 1,
    }));
  });
  const terms = new Map(byTree.flat().map(({ node, found }) => [node, defined(found)]));
  for (const level of range(Math.max(0, ...partsByTree.map((own) => own.length)))) {
    const ofLevel = partsByTree.flatMap((own) => own[level] ?? []);
    weigh(ofLevel, trees.length, terms, settings);
  }
  // A tree's own terms stay together, depth first, so that its micro-batches share their prefixes.
  return byTree.map((nodes) =>
    defined([...nodes.map(({ found }) => found[0]), ...nodes.flatMap(({ found }) => found.slice(1))]),
  );
}
