/** The clipped policy loss and its KL term, on one micro-batch's log-probabilities. */
import type { ObjectiveSettings } from "../config/schema.js";
import { op, type Tensor, tensor } from "../engine/tensor/tensor.js";
import { must } from "../util/errors.js";
import { importanceWeights, type MismatchSettings } from "./mismatch.js";
import type { Term } from "./terms.js";

const LARGEST_EXPONENT = 20;

/** Continues exp along its tangent above 20, so that any log-ratio has a finite value and a gradient of the right sign. */
function safeExp(x: Tensor): Tensor {
  const capped = x.clamp(null, LARGEST_EXPONENT);
  return capped.exp().mul(x.sub(capped).add(1));
}

export interface Loss {
  loss: Tensor;
  /** `kl` and `clipped` have a value for each token, in the order of `logProbs`. There is no `kl` without a reference. */
  kl?: Tensor;
  clipped: Tensor;
}

type LossSettings = Pick<
  ObjectiveSettings,
  | "beta"
  | "epsilon"
  | "epsilonHigh"
  | "lossType"
  | "importanceSamplingLevel"
  | "cispoCap"
  | "useBiasCorrectionKl"
  | "teacherWeight"
> &
  MismatchSettings;

/** Replaces each token's value by the mean over its term. */
function termMeans(values: Tensor, terms: readonly Term[]): Tensor {
  const owners = tensor(
    terms.flatMap((term, i) => term.positions.map(() => i)),
    "int64",
    values.device,
  );
  const counts = tensor(
    terms.map((term) => term.positions.length),
    values.dtype,
    values.device,
  );
  return op("index_add", op("zeros_like", counts), 0, owners, values).div(counts).indexSelect(owners);
}

/** What the policy gains by each token: min(r·A, clip(r)·A), or with cispo detach(min(r, cap))·A·lp. */
function gainOf(
  ratio: Tensor,
  advantages: Tensor,
  logProbs: Tensor,
  settings: LossSettings,
): { gain: Tensor; clipped: Tensor } {
  if (settings.lossType === "cispo") {
    const gain = ratio.detach().clamp(null, settings.cispoCap).mul(advantages).mul(logProbs);
    return { gain, clipped: op("gt.Scalar", ratio, settings.cispoCap) };
  }
  const [plain, bounded] = [
    ratio.mul(advantages),
    ratio.clamp(1 - settings.epsilon, 1 + settings.epsilonHigh).mul(advantages),
  ];
  const clipped = op("lt.Tensor", bounded, plain);
  return { gain: op("where.self", clipped, bounded, plain), clipped };
}

function splitByTerm(values: Tensor, terms: readonly Term[]): number[][] {
  const left = values.numbers();
  return terms.map(({ positions }) => left.splice(0, positions.length));
}

/** A term that has no `old` was sampled by the present weights, so its own log-probabilities stand in, and r = 1. */
function oldLogProbs(logProbs: Tensor, terms: readonly Term[]): Tensor {
  const present = logProbs.detach();
  if (!terms.some((term) => term.old)) return present;
  const own = terms.every((term) => term.old) ? [] : splitByTerm(present, terms);
  const values = terms.flatMap((term, i) => term.old ?? must(own[i]));
  return tensor(values, logProbs.dtype, logProbs.device);
}

/** Multiplies the gain of the tokens that a server sampled by their importance weights, which carry no gradient. */
function corrected(gain: Tensor, old: Tensor, terms: readonly Term[], settings: MismatchSettings): Tensor {
  if (!terms.some((term) => term.sampled) || !settings.vllmImportanceSamplingCorrection) return gain;
  const weights = splitByTerm(old, terms).flatMap((own, i) => {
    const { sampled } = must(terms[i]);
    return sampled ? importanceWeights({ old: own, sampled }, settings) : own.map(() => 1);
  });
  return gain.mul(tensor(weights, gain.dtype, gain.device));
}

/**
 * The policy loss with its KL term, for the tokens of `terms` in order:
 *
 *     −gain + beta·(exp(d) − d − 1),   r = exp(lp − lp_old),   d = lp_ref − lp
 *
 * A teacher adds teacherWeight·(lp_teacher − lp_old) to each token's advantage. The gradient of that is the gradient of the
 * reverse KL to the teacher at the token, in the mean over what the policy might have sampled there.
 */
export function policyLoss(logProbs: Tensor, terms: readonly Term[], settings: LossSettings): Loss {
  const listed = (of: (term: Term) => number[]): Tensor => tensor(terms.flatMap(of), logProbs.dtype, logProbs.device);
  const spread = (of: (term: Term) => number): Tensor => listed((term) => term.positions.map(() => of(term)));
  const old = oldLogProbs(logProbs, terms);
  const logRatio = logProbs.sub(old);
  const ratio = safeExp(settings.importanceSamplingLevel === "sequence" ? termMeans(logRatio, terms) : logRatio);
  const rewarded = spread((term) => term.advantage);
  const taught = terms[0]?.teacher && listed((term) => must(term.teacher)).sub(old);
  const advantages = taught ? rewarded.add(taught.mul(settings.teacherWeight)) : rewarded;
  const { gain: plainGain, clipped } = gainOf(ratio, advantages, logProbs, settings);
  const gain = corrected(plainGain, old, terms, settings);
  const weights = spread((term) => term.weight);
  if (settings.beta === 0) return { loss: gain.mul(-1).mul(weights).sum(), clipped };
  const d = listed((term) => must(term.reference)).sub(logProbs);
  // The estimate is right for tokens that the present weights drew, so a stale token counts by its ratio.
  const klLogWeight = settings.useBiasCorrectionKl
    ? logRatio
    : logRatio.detach().mul(spread((term) => Number(term.isStale === true)));
  const kl = safeExp(d).sub(d).sub(1).mul(safeExp(klLogWeight));
  return { loss: kl.mul(settings.beta).sub(gain).mul(weights).sum(), kl, clipped };
}
