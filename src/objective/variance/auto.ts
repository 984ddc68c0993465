/** `--answers auto`: M from running estimates. Cost is counted in tokens, so a resumed run makes the same choices. */
import { z } from "zod";
import type { ObjectiveSettings } from "../../config/schema.js";
import { levels, type Tree } from "../../rollout/tree.js";
import { mean, sum } from "../../util/numbers.js";
import { chooseBranching, treeCost } from "./branching.js";
import { addSums, componentsOf, NO_SUMS, rewardGroup, sumsOf, varianceSums } from "./components.js";

/** The estimates rest mostly on the last so many trees. */
const MEMORY = 32;
/** One answer shows no variance within a thought, so after this many such rollouts one has two. */
const PROBE_AFTER = 7;

export const autoState = z.object({
  answers: z.int().min(1),
  /** Rollouts in a row that had one answer. */
  singles: z.int(),
  sums: varianceSums,
  /** Decayed sums over trees: their count, and the mean tokens of a prompt, a thought and an answer. */
  tokens: z.object({ trees: z.number(), prompt: z.number(), thought: z.number(), answer: z.number() }),
});
export type AutoState = z.output<typeof autoState>;

export const AUTO_START: AutoState = {
  answers: 2,
  singles: 0,
  sums: NO_SUMS,
  tokens: { trees: 0, prompt: 0, thought: 0, answer: 0 },
};

type AutoSettings = Pick<ObjectiveSettings, "thoughts" | "autoBudget" | "autoMaxAnswers" | "autoPromptCost">;

/** The M that `plan` would recommend for the budget, as far as it fits with the run's K. */
export function nextAuto(state: AutoState, trees: readonly Tree[], settings: AutoSettings): AutoState {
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
  let answers = knows ? chooseBranching(components, costs, budget).answers : state.answers;
  answers = Math.min(autoMaxAnswers, Math.max(answers, singles >= PROBE_AFTER ? 2 : 1));
  while (answers > 1 && treeCost(costs, { thoughts, answers }) > budget) answers--;
  return { answers, singles, sums, tokens };
}
