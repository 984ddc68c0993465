/** The variances that formulas.ts approximates, measured on drawn rewards with the trainer's own advantages. */
import { z } from "zod";
import { must } from "../../util/errors.js";
import { validate } from "../../util/files.js";
import { deviation, mean, range } from "../../util/numbers.js";
import { standardise } from "../advantages.js";
import { checkGroup } from "./formulas.js";
import { Draws } from "./normal-draws.js";

export interface SimulationOptions {
  means: readonly number[];
  /** Of Gaussian rewards. Without them rewards are 0 or 1, and a mean is the chance of a 1. */
  variances?: readonly number[];
  answers: number;
  /** Groups to draw (default: 10,000). */
  trials?: number;
  seed?: number;
}

const PLACE = "simulateAdvantageVariance";
const effort = z.object({ trials: z.int().min(2).max(1e6).default(10_000), seed: z.int().min(0).default(0) });
const chances = z.object({ means: z.array(z.number().min(0).max(1, "the mean of a 0/1 reward is at most 1")) });

/** For each thought, the variance of its advantage, and of the advantage of one answer under it. */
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
