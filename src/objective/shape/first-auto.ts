/**
 * `--answers auto` as runs with `autoRule` 1 began it, which go on so. It takes every token of a tree to be computed,
 * and keeps K.
 */
import { z } from "zod";
import type { ObjectiveSettings } from "../../config/schema.js";
import { levels, type Tree } from "../../rollout/tree.js";
import { mean, range, sum } from "../../util/numbers.js";
import { addSums, componentsOf, NO_SUMS, rewardGroup, sumsOf, varianceSums } from "../variance/components.js";
import { MEMORY, PROBE_AFTER } from "./auto.js";
import { type Candidate, choose, LEAST_BETWEEN, TOLERANCE, treeNoise } from "./rule.js";
import type { Branching } from "./work.js";

/** With the floor on `between`, this many answers are within the tolerance of infinitely many. */
const MOST_ANSWERS = 1 / (LEAST_BETWEEN * TOLERANCE);
/** A budget computed as the cost of a tree must fit that tree. */
const ROUNDING = 1 + 1e-12;

type Costs = Record<"prompt" | "thought" | "answer", number>;

export function treeCost(costs: Costs, { thoughts, answers }: Branching): number {
  return costs.prompt + thoughts * (costs.thought + answers * costs.answer);
}

/** For each M that fits, the most thoughts that fit with it. */
export function shapesWithin(budget: number, costs: Costs): Candidate[] {
  return range(MOST_ANSWERS, 1).flatMap((answers) => {
    const thoughts = Math.floor((budget * ROUNDING - costs.prompt) / (costs.thought + answers * costs.answer));
    return thoughts >= 2 ? [{ thoughts, answers, cost: budget }] : [];
  });
}

export const firstAutoState = z.object({
  answers: z.int().min(1),
  /** Rollouts in a row that had one answer. */
  singles: z.int(),
  sums: varianceSums,
  /** Decayed sums over trees: their count, and the mean tokens of a prompt, a thought and an answer. */
  tokens: z.object({ trees: z.number(), prompt: z.number(), thought: z.number(), answer: z.number() }),
});
export type FirstAutoState = z.output<typeof firstAutoState>;

export const FIRST_AUTO_START: FirstAutoState = {
  answers: 2,
  singles: 0,
  sums: NO_SUMS,
  tokens: { trees: 0, prompt: 0, thought: 0, answer: 0 },
};

type AutoSettings = Pick<ObjectiveSettings, "autoBudget" | "autoMaxAnswers" | "autoPromptCost"> & { thoughts: number };

/** The least noisy M for the budget, as far as it fits with the run's K. */
export function nextFirstAuto(state: FirstAutoState, trees: readonly Tree[], settings: AutoSettings): FirstAutoState {
  const { thoughts, autoBudget, autoMaxAnswers, autoPromptCost } = settings;
  const decay = (1 - 1 / MEMORY) ** trees.length;
  const lengthAt = (depth: number): number =>
    sum(trees.map((tree) => mean((levels(tree)[depth] ?? []).map((node) => node.tokens.length))));
  const tokens = {
    trees: decay * state.tokens.trees + trees.length,
    prompt: decay * state.tokens.prompt + sum(trees.map((tree) => tree.tokens.length)),
    thought: decay * state.tokens.thought + lengthAt(0),
    answer: decay * state.tokens.answer + lengthAt(1),
  };
  const costs = { ...tokens, prompt: autoPromptCost * tokens.prompt };
  const budget = autoBudget * treeCost(costs, { thoughts, answers: 1 });
  const sums = addSums(state.sums, sumsOf(trees.map(rewardGroup)), decay);
  const singles = state.answers === 1 ? state.singles + 1 : 0;
  const components = componentsOf(sums);
  // Rewards that never differ say nothing about M.
  const knows = components && components.between + components.within > 0;
  let answers = knows ? choose(components, shapesWithin(budget, costs), treeNoise).answers : state.answers;
  answers = Math.min(autoMaxAnswers, Math.max(answers, singles >= PROBE_AFTER ? 2 : 1));
  while (answers > 1 && treeCost(costs, { thoughts, answers }) > budget) answers--;
  return { answers, singles, sums, tokens };
}
