/**
 * Which K and M give the least noisy gradient, for their cost or within a budget. `auto`, `plan` and the report all use
 * this rule, which docs/method.md explains.
 */

import type { ObjectiveSettings } from "../../config/schema.js";
import { mostAutoResponses } from "../../rollout/stages.js";
import { must, UserError } from "../../util/errors.js";
import { range } from "../../util/numbers.js";
import { Draws } from "../../util/random.js";
import {
  addSums,
  type Components,
  componentsOf,
  INDEPENDENT,
  NO_SUMS,
  type VarianceShares,
  type VarianceSums,
} from "../variance/components.js";
import type { Forecast } from "./forecast.js";
import { type Branching, costOf, type Rates } from "./work.js";

export interface Candidate extends Branching {
  /** The cost of a step of this shape, in any one unit. */
  cost: number;
  shares?: VarianceShares;
}

/** `between` counts as at least this share of `within`. A pilot often estimates it as 0, which would favour only answers. */
const LEAST_BETWEEN = 0.05;
const TOLERANCE = 0.02;
/**
 * The noise of having drawn these prompts, which no tree lowers, as a share of the rewards' variance under a prompt.
 * The gradients in results/ give about 0.1 on the quickstart and 0.2 on products.
 */
const PROMPT_NOISE = 0.15;
const RESAMPLES = 1000;

/** A number proportional to the part of the gradient's noise over its signal that comes from sampling the tree. */
export function treeNoise({ between, within }: Components, candidate: Omit<Candidate, "cost">): number {
  const { thoughts, answers, shares = INDEPENDENT } = candidate;
  const ofThoughts = Math.max(between, LEAST_BETWEEN * within) * shares.thoughts;
  return (ofThoughts + (within * shares.answers) / answers) / (thoughts - 1);
}

/** The inverse of the gradient's signal over noise for each unit of cost, up to a factor. */
export function noiseTimesCost(components: Components, candidate: Candidate): number {
  return (PROMPT_NOISE * (components.between + components.within) + treeNoise(components, candidate)) * candidate.cost;
}

type Criterion = (components: Components, candidate: Candidate) => number;

/** Among the candidates within 2% of the least loss, picks the best with the fewest answers. Answers that agree give M = 1. */
export function choose<C extends Candidate>(components: Components, candidates: readonly C[], criterion: Criterion): C {
  const scored = candidates.map((candidate) => ({ candidate, loss: criterion(components, candidate) }));
  const enough = Math.min(...scored.map(({ loss }) => loss)) * (1 + TOLERANCE);
  const near = scored.filter(({ loss }) => loss <= enough);
  return must(near.sort((a, b) => a.candidate.answers - b.candidate.answers || a.loss - b.loss)[0]).candidate;
}

/** Gives 1, 2, 3, 4, 6, 8, 12, 16 and so on, from `least` up to `most`. The criteria are too flat to need finer steps. */
function ladder(least: number, most: number): number[] {
  const rungs = range(Math.ceil(Math.log2(most))).flatMap((power) => [2 ** power, 1.5 * 2 ** power]);
  return [...rungs.filter((count) => Number.isInteger(count) && count >= least && count < most), most];
}

export type ShapeLimits = Pick<ObjectiveSettings, "autoMaxThoughts" | "autoMaxAnswers">;
export type ShapeChoices = ShapeLimits & Pick<ObjectiveSettings, "thoughts" | "answers">;

/** The shapes that the settings leave open. */
export function autoShapes(settings: ShapeChoices): Branching[] {
  const { thoughts, answers, autoMaxThoughts, autoMaxAnswers } = settings;
  const shapes = (answers === "auto" ? ladder(1, autoMaxAnswers) : [answers]).flatMap((M) =>
    (thoughts === "auto" ? ladder(2, autoMaxThoughts) : [thoughts]).map((K) => ({ thoughts: K, answers: M })),
  );
  const most = thoughts === "auto" && answers === "auto" ? mostAutoResponses(settings) : Infinity;
  return shapes.filter((shape) => shape.thoughts * shape.answers <= most);
}

export type BranchingInterval = Record<keyof Branching | keyof Components, [low: number, high: number]>;

/** Gives 95% bootstrap intervals over whole trees, or undefined for one tree or if no variance can be estimated. */
export function branchingInterval(
  trees: readonly VarianceSums[],
  chosenFor: (components: Components) => Branching,
  seed = 0,
): BranchingInterval | undefined {
  const draws = new Draws(["bootstrap", seed]);
  const resamples = range(RESAMPLES).flatMap(() => {
    const components = componentsOf(trees.reduce((total) => addSums(total, draws.pick(trees)), NO_SUMS));
    return components ? [{ ...components, ...chosenFor(components) }] : [];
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

const MOST_IN_A_BUDGET: Branching = { thoughts: 1024, answers: 64 };

export interface Advice extends Candidate {
  /** The ratio of this shape's noise to that of the best tree with one answer a thought, at the same cost. */
  noiseRatio: number;
  intervals: BranchingInterval;
}

export function candidateOf(forecast: Forecast, rates: Rates, shape: Branching): Candidate {
  return { ...shape, cost: costOf(forecast.work(shape), rates), shares: forecast.shares(shape) };
}

export function varianceOf(forecast: Forecast): Components | undefined {
  return componentsOf(forecast.sums().reduce((total, sums) => addSums(total, sums), NO_SUMS));
}

/** For each M that fits the budget, gives the shape with the most thoughts that still fits. */
function within(budget: number, priced: (shape: Branching) => Candidate): Candidate[] {
  const found = ladder(1, MOST_IN_A_BUDGET.answers).flatMap((answers) => {
    let [fits, over] = [1, MOST_IN_A_BUDGET.thoughts + 1];
    while (over - fits > 1) {
      const thoughts = Math.floor((fits + over) / 2);
      [fits, over] = priced({ thoughts, answers }).cost <= budget ? [thoughts, over] : [fits, thoughts];
    }
    return fits > 1 ? [priced({ thoughts: fits, answers })] : [];
  });
  if (found.length > 0) return found;
  const [has, needs] = [budget, priced({ thoughts: 2, answers: 1 }).cost].map((cost) => +cost.toPrecision(4));
  throw new UserError(`A budget of ${has} is too small: 2 thoughts with one answer each cost ${needs}.`);
}

/** Advises the least noisy shape within a step's `budget`, or without a budget the shape that `auto` would choose. */
export function advise(
  forecast: Forecast,
  rates: Rates,
  { budget, seed, ...limits }: ShapeLimits & { budget?: number; seed?: number },
): Advice {
  const priced = (shape: Branching): Candidate => candidateOf(forecast, rates, shape);
  const [candidates, criterion] = budget
    ? [within(budget, priced), treeNoise]
    : [autoShapes({ ...limits, thoughts: "auto", answers: "auto" }).map(priced), noiseTimesCost];
  const variance = must(varianceOf(forecast));
  const singles = candidates.filter(({ answers }) => answers === 1);
  const [best, single] = [choose(variance, candidates, criterion), choose(variance, singles, criterion)];
  return {
    ...best,
    noiseRatio: best === single ? 1 : criterion(variance, best) / criterion(variance, single),
    intervals: must(branchingInterval(forecast.sums(), (drawn) => choose(drawn, candidates, criterion), seed)),
  };
}
