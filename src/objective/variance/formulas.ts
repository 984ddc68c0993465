/** The paper's first-order (delta method) variances of standardised advantages. */
import { z } from "zod";
import { must, UserError } from "../../util/errors.js";
import { validate } from "../../util/files.js";
import { deviation, mean, sum } from "../../util/numbers.js";
import { isFlat } from "../advantages.js";

const group = z.object({
  means: z.array(z.number()).min(2, "expected two or more thoughts"),
  variances: z.array(z.number().min(0)),
  answers: z.int().min(1),
});

export function checkGroup(place: string, means: readonly number[], variances: readonly number[], answers: number) {
  validate(group, { means, variances, answers }, place);
  if (variances.length !== means.length) {
    throw new UserError(`${place}: ${means.length} means need as many variances, not ${variances.length}.`);
  }
}

/** For each thought i, Σ_k term(i = k, 1/K + z_i·z_k/(K − 1)) · s_k² / D². */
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
