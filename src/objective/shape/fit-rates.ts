/** The seconds of each part of a step's work, fitted to timed steps. */
import { sum } from "../../util/numbers.js";
import type { Rates, Work } from "./work.js";

/** Seconds by phase. `update` has the reference's pass too. */
export interface TimedStep {
  work: Work;
  sample: number;
  score: number;
  update: number;
}

/** The a ≥ 0 and b ≥ 0 with the least squared error in y = a·u + b·v. */
function fit(points: readonly [u: number, v: number, y: number][]): [a: number, b: number] {
  const dot = (i: 0 | 1 | 2, j: 0 | 1 | 2): number => sum(points.map((point) => point[i] * point[j]));
  const [uu, uv, vv, uy, vy] = [dot(0, 0), dot(0, 1), dot(1, 1), dot(0, 2), dot(1, 2)];
  const determinant = uu * vv - uv ** 2;
  const both: [number, number] = [(vv * uy - uv * vy) / determinant, (uu * vy - uv * uy) / determinant];
  if (determinant > 1e-9 * uu * vv && both.every((rate) => rate >= 0)) return both;
  return uy ** 2 * vv > vy ** 2 * uu ? [uy / uu, 0] : [0, vy / vv];
}

/**
 * Each phase is fitted alone, since passes and prompt tokens both stay much the same from step to step. So reading the
 * prompts for the sampler counts to the passes, and the optimizer to the prompts' tokens.
 */
export function fitRates(steps: readonly TimedStep[]): Rates {
  const [passes, sampling] = fit(steps.map(({ work, sample }) => [work.passes, work.responseTokens, sample]));
  const [promptTokens, training] = fit(
    steps.map(({ work, update }) => [work.promptTokens, work.responseTokens, update]),
  );
  const responses = sum(steps.map(({ score }) => score)) / sum(steps.map(({ work }) => work.responses));
  // Noise in the timings must not make tokens free.
  const total = sum(steps.map(({ sample, update }) => sample + update));
  const least = (0.01 * total) / sum(steps.map(({ work }) => work.responseTokens));
  return { passes, promptTokens, responseTokens: Math.max(least, sampling + training), responses };
}
