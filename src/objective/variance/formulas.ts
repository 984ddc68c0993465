/** The paper's first-order (delta method) variances of standardised advantages, and a simulation that measures them. */
import { z } from "zod";
import { must, UserError } from "../../util/errors.js";
import { validate } from "../../util/files.js";
import { deviation, mean, range, sum } from "../../util/numbers.js";
import { Draws } from "../../util/random.js";
import { isFlat, standardise } from "../advantages.js";

const groupSchema = z.object({
  means: z.array(z.number()).min(2, "expected two or more thoughts"),
  variances: z.array(z.number().min(0)),
  answers: z.int().min(1),
});

function checkGroup(place: string, means: readonly number[], variances: readonly number[], answers: number) {
  validate(groupSchema, { means, variances, answers }, place);
  if (variances.length !== means.length) {
    throw new UserError(`${place}: ${means.length} means need as many variances, not ${variances.length}.`);
  }
}

/** Gives, for each thought i, Σ_k term(i = k, 1/K + z_i·z_k/(K − 1)) · s_k² / D². */
function propagate(
  place: string,
  means: readonly number[],
  variances: readonly number[],
  answers: number,
  term: (isOwn: boolean, coupling: number) => number,
): number[] {
  checkGroup(place, means, variances, answers);
  if (isFlat(means)) throw new UserError(`${place}: the means are all equal, and the formula divides by their spread.`);
  const [K, centre, D] = [means.length, mean(means), deviation(means)];
  const scores = means.map((value) => (value - centre) / D);
  return scores.map(
    (zi, i) => sum(scores.map((zk, k) => term(i === k, 1 / K + (zi * zk) / (K - 1)) * must(variances[k]))) / D ** 2,
  );
}

/**
 * The variance of each thought's advantage, when thought k's rewards have mean `means[k]` and variance `variances[k]`
 * and each thought gets `answers` answers. It holds where the noise is small beside the spread of the means.
 */
export function thoughtAdvantageVariance(
  means: readonly number[],
  variances: readonly number[],
  answers: number,
): number[] {
  const term = (isOwn: boolean, coupling: number): number => (Number(isOwn) - coupling) ** 2 / answers;
  return propagate("thoughtAdvantageVariance", means, variances, answers, term);
}

/** For each thought, the variance of the advantage of one answer under it. See `thoughtAdvantageVariance`. */
export function answerAdvantageVariance(
  means: readonly number[],
  variances: readonly number[],
  answers: number,
): number[] {
  return propagate("answerAdvantageVariance", means, variances, answers, (isOwn, coupling) => {
    const [K, M] = [means.length, answers];
    // Of a thought's M answers, at most one is the answer itself.
    const squares = (M - 1) * (coupling / M) ** 2 + (Number(isOwn) - coupling / M) ** 2;
    return ((K * M - 1) / (M * (K - 1))) * squares;
  });
}

export interface SimulationOptions {
  means: readonly number[];
  /** The variances of Gaussian rewards. Without them rewards are 0 or 1, and a mean is the chance of a 1. */
  variances?: readonly number[];
  answers: number;
  /** How many groups to draw (default: 10,000). */
  trials?: number;
  seed?: number;
}

const PLACE = "simulateAdvantageVariance";
const effort = z.object({ trials: z.int().min(2).max(1e6).default(10_000), seed: z.int().min(0).default(0) });
const chances = z.object({ means: z.array(z.number().min(0).max(1, "the mean of a 0/1 reward is at most 1")) });

/** Measures on drawn rewards the variance of each thought's advantage, and of the advantage of one answer under it. */
export function simulateAdvantageVariance(options: SimulationOptions): { thoughts: number[]; answers: number[] } {
  const { means, variances, answers } = options;
  const { trials, seed } = validate(effort, options, PLACE);
  checkGroup(PLACE, means, variances ?? validate(chances, options, PLACE).means, answers);
  const draws = new Draws(["advantage variance", seed]);
  const reward = (centre: number, k: number): number =>
    variances ? centre + Math.sqrt(must(variances[k])) * draws.normal() : Number(draws.uniform() < centre);
  const groups = range(trials).map(() => {
    const rewards = means.map((centre, k) => range(answers).map(() => reward(centre, k)));
    return {
      thoughts: standardise(rewards.map(mean), "group"),
      answers: standardise(rewards.flat(), "group").filter((_, j) => j % answers === 0),
    };
  });
  const variance = (level: "thoughts" | "answers"): number[] =>
    means.map((_, k) => deviation(groups.map((group) => must(group[level][k]))) ** 2);
  return { thoughts: variance("thoughts"), answers: variance("answers") };
}
