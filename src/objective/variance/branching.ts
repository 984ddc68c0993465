/** The K and M that give the least noisy thought gradient for a budget. docs/variance.md has the rule. */
import { must, UserError } from "../../util/errors.js";
import { range } from "../../util/numbers.js";
import { addSums, type Components, componentsOf, NO_SUMS, type RewardGroup, sumsOf } from "./components.js";
import { Draws } from "./normal-draws.js";

/** In any one unit, such as seconds or tokens. */
export interface Costs {
  prompt: number;
  thought: number;
  answer: number;
}

export interface Branching {
  thoughts: number;
  answers: number;
}

/** A pilot often estimates `between` as 0, which would put the whole budget into answers. */
const LEAST_BETWEEN = 0.05;
const TOLERANCE = 0.02;
/** With that floor, this many answers are within the tolerance of infinitely many. */
const MOST_ANSWERS = 1 / (LEAST_BETWEEN * TOLERANCE);
/** A budget computed as the cost of a tree must fit that tree. */
const ROUNDING = 1 + 1e-12;
const RESAMPLES = 1000;

export function treeCost(costs: Costs, { thoughts, answers }: Branching): number {
  return costs.prompt + thoughts * (costs.thought + answers * costs.answer);
}

/** Proportional to the thought gradient's noise over its signal. */
export function gradientNoise({ between, within }: Components, { thoughts, answers }: Branching): number {
  return (Math.max(between, LEAST_BETWEEN * within) + within / answers) / (thoughts - 1);
}

/** For each M that fits, from 1 up, the most thoughts that fit with it. */
function candidates(costs: Costs, budget: number, fixedThoughts?: number): Branching[] {
  const { prompt, thought, answer } = costs;
  if (
    ![prompt, thought, answer, budget].every((cost) => Number.isFinite(cost) && cost >= 0) ||
    thought + answer === 0
  ) {
    throw new UserError(
      "Costs and budget must be finite and at least 0, and a thought with an answer must have a cost.",
    );
  }
  const least = fixedThoughts ?? 2;
  if (!Number.isInteger(least) || least < 2) throw new UserError("Choosing M takes two or more thoughts to compare.");
  const found: Branching[] = [];
  for (let answers = 1; answers <= MOST_ANSWERS; answers++) {
    const most = Math.floor((budget * ROUNDING - prompt) / (thought + answers * answer));
    if (most < least) break;
    found.push({ thoughts: fixedThoughts ?? most, answers });
  }
  if (found.length > 0) return found;
  const [has, needs] = [budget, treeCost(costs, { thoughts: least, answers: 1 })].map((cost) => +cost.toPrecision(4));
  throw new UserError(`A budget of ${has} is too small: ${least} thoughts with one answer each cost ${needs}.`);
}

function best(components: Components, options: readonly Branching[]): Branching {
  const noises = options.map((option) => gradientNoise(components, option));
  const enough = Math.min(...noises) * (1 + TOLERANCE);
  return must(options[noises.findIndex((noise) => noise <= enough)]);
}

/** The smallest M whose noise is within 2% of the least that fits `budget`, the cost of one tree. */
export function chooseBranching(
  components: Components,
  costs: Costs,
  budget: number,
  fixedThoughts?: number,
): Branching {
  return best(components, candidates(costs, budget, fixedThoughts));
}

export type BranchingInterval = Record<keyof Branching | keyof Components, [low: number, high: number]>;

/** 95% percentile intervals, from resampling whole trees. Undefined where `varianceComponents` is, or for one tree. */
export function branchingInterval(
  groups: readonly RewardGroup[],
  costs: Costs,
  budget: number,
  { seed = 0, fixedThoughts }: { seed?: number; fixedThoughts?: number } = {},
): BranchingInterval | undefined {
  const options = candidates(costs, budget, fixedThoughts);
  const trees = groups.map((group) => sumsOf([group]));
  const draws = new Draws(["bootstrap", seed]);
  const resamples = range(RESAMPLES).flatMap(() => {
    const components = componentsOf(trees.reduce((total) => addSums(total, draws.pick(trees)), NO_SUMS));
    return components ? [{ ...components, ...best(components, options) }] : [];
  });
  if (trees.length < 2 || resamples.length === 0) return undefined;
  const interval = (name: keyof BranchingInterval): [number, number] => {
    const sorted = resamples.map((resample) => resample[name]).sort((a, b) => a - b);
    const tail = Math.floor(0.025 * sorted.length);
    return [must(sorted[tail]), must(sorted.at(-1 - tail))];
  };
  return {
    thoughts: interval("thoughts"),
    answers: interval("answers"),
    between: interval("between"),
    within: interval("within"),
  };
}
