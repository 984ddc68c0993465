import type { ObjectiveSettings } from "../config/schema.js";
import { op, type Tensor, tensor } from "../engine/tensor/tensor.js";
import { must } from "../util/errors.js";
import { importanceWeights, type MismatchSettings } from "./mismatch.js";
import type { Term } from "./terms.js";

const LARGEST_EXPONENT = 20;

/** exp, continued along its tangent above 20: finite for any log-ratio, and still pulling the right way. */
function safeExp(x: Tensor): Tensor {
  const capped = x.clamp(null, LARGEST_EXPONENT);
  return capped.exp().mul(x.sub(capped).add(1));
}

export interface Loss {
  loss: Tensor;
  /** For each token, in the order of `logProbs`. KL is absent without a reference. */
  kl?: Tensor;
  clipped: Tensor;
}

type LossSettings = Pick<
  ObjectiveSettings,
  "beta" | "epsilon" | "epsilonHigh" | "lossType" | "importanceSamplingLevel" | "cispoCap" | "useBiasCorrectionKl"
> &
  MismatchSettings;

/** Each token's value replaced by the mean over its term. */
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

/** The gain of tokens that a server sampled, times their importance weights, which carry no gradient. */
function corrected(gain: Tensor, old: Tensor, terms: readonly Term[], settings: MismatchSettings): Tensor {
  if (!terms[0]?.sampled || !settings.vllmImportanceSamplingCorrection) return gain;
  const waiting = old.numbers();
  const weights = terms.flatMap(({ positions, sampled }) =>
    importanceWeights({ old: waiting.splice(0, positions.length), sampled: must(sampled) }, settings),
  );
  return gain.mul(tensor(weights, gain.dtype, gain.device));
}

/**
 * The policy loss with its KL term, for the tokens of `terms` in order:
 *
 *     −gain + beta·(exp(d) − d − 1),   r = exp(lp − lp_old),   d = lp_ref − lp
 */
export function policyLoss(logProbs: Tensor, terms: readonly Term[], settings: LossSettings): Loss {
  const listed = (of: (term: Term) => number[]): Tensor => tensor(terms.flatMap(of), logProbs.dtype, logProbs.device);
  const spread = (of: (term: Term) => number): Tensor => listed((term) => term.positions.map(() => of(term)));
  const old = terms[0]?.old ? listed((term) => must(term.old)) : logProbs.detach();
  const logRatio = logProbs.sub(old);
  const ratio = safeExp(settings.importanceSamplingLevel === "sequence" ? termMeans(logRatio, terms) : logRatio);
  const { gain: plainGain, clipped } = gainOf(
    ratio,
    spread((term) => term.advantage),
    logProbs,
    settings,
  );
  const gain = corrected(plainGain, old, terms, settings);
  const weights = spread((term) => term.weight);
  if (settings.beta === 0) return { loss: gain.mul(-1).mul(weights).sum(), clipped };
  const d = listed((term) => must(term.reference)).sub(logProbs);
  const plainKl = safeExp(d).sub(d).sub(1);
  const kl = settings.useBiasCorrectionKl ? plainKl.mul(safeExp(logRatio)) : plainKl;
  return { loss: kl.mul(settings.beta).sub(gain).mul(weights).sum(), kl, clipped };
}
