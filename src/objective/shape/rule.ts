/** Which K and M give the least noisy gradient, for each second or within a budget. docs/variance.md has the rule. */
import { must } from "../../util/errors.js";
import { range } from "../../util/numbers.js";
import {
  addSums,
  type Components,
  componentsOf,
  INDEPENDENT,
  NO_SUMS,
  type VarianceShares,
  type VarianceSums,
} from "../variance/components.js";
import { Draws } from "../variance/normal-draws.js";
import type { Branching } from "./work.js";

export interface Candidate extends Branching {
  /** Of a step, in any one unit. */
  cost: number;
  shares?: VarianceShares;
}

/** A pilot often estimates `between` as 0, which would put everything into answers. */
export const LEAST_BETWEEN = 0.05;
export const TOLERANCE = 0.02;
/**
 * The noise of having drawn these prompts, which no tree lowers, as a share of the rewards' variance under a prompt.
 * The gradients in results/ give about 0.1 on the quickstart and 0.2 on products.
 */
const PROMPT_NOISE = 0.15;
const RESAMPLES = 1000;

/** Proportional to the part of the gradient's noise over its signal that comes from sampling the tree. */
export function treeNoise({ between, within }: Components, candidate: Omit<Candidate, "cost">): number {
  const { thoughts, answers, shares = INDEPENDENT } = candidate;
  const ofThoughts = Math.max(between, LEAST_BETWEEN * within) * shares.thoughts;
  return (ofThoughts + (within * shares.answers) / answers) / (thoughts - 1);
}

/** The inverse of the gradient's signal over noise for each unit of cost, up to a factor. */
export function noiseTimesCost(components: Components, candidate: Candidate): number {
  return (PROMPT_NOISE * (components.between + components.within) + treeNoise(components, candidate)) * candidate.cost;
}

export type Criterion = (components: Components, candidate: Candidate) => number;

/** Of those within 2% of the least, the best with the fewest answers. So answers that agree give M = 1. */
export function choose<C extends Candidate>(components: Components, candidates: readonly C[], criterion: Criterion): C {
  const scored = candidates.map((candidate) => ({ candidate, loss: criterion(components, candidate) }));
  const enough = Math.min(...scored.map(({ loss }) => loss)) * (1 + TOLERANCE);
  const near = scored.filter(({ loss }) => loss <= enough);
  return must(near.sort((a, b) => a.candidate.answers - b.candidate.answers || a.loss - b.loss)[0]).candidate;
}

/** 1, 2, 3, 4, 6, 8, 12, 16 and so on, from `least`, and then `most`. The criteria are too flat to need more. */
export function ladder(least: number, most: number): number[] {
  const rungs = range(Math.ceil(Math.log2(most))).flatMap((power) => [2 ** power, 1.5 * 2 ** power]);
  return [...rungs.filter((count) => Number.isInteger(count) && count >= least && count < most), most];
}

export type BranchingInterval = Record<keyof Branching | keyof Components, [low: number, high: number]>;

/** 95% percentile intervals, from resampling whole trees. Undefined where `componentsOf` is, or for one tree. */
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
