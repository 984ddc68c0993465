import { must } from "../base/errors.js";
import type { ObjectiveSettings } from "../config/schema.js";
import { op, type Tensor, tensor } from "../tensor/tensor.js";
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

/**
 * The clipped policy loss with its KL term, for the tokens of `terms` in order:
 *
 *     −min(r·A, clip(r)·A) + beta·(exp(d) − d − 1),   r = exp(lp − lp_old),   d = lp_ref − lp
 */
export function policyLoss(
  logProbs: Tensor,
  terms: readonly Term[],
  { beta, epsilon, epsilonHigh }: Pick<ObjectiveSettings, "beta" | "epsilon" | "epsilonHigh">,
): Loss {
  const listed = (of: (term: Term) => number[]): Tensor => tensor(terms.flatMap(of), logProbs.dtype, logProbs.device);
  const spread = (of: (term: Term) => number): Tensor => listed((term) => term.positions.map(() => of(term)));
  const advantages = spread((term) => term.advantage);
  const ratio = safeExp(logProbs.sub(terms[0]?.old ? listed((term) => must(term.old)) : logProbs.detach()));
  const [plain, bounded] = [ratio.mul(advantages), ratio.clamp(1 - epsilon, 1 + epsilonHigh).mul(advantages)];
  const clipped = op("lt.Tensor", bounded, plain);
  const gain = op("where.self", clipped, bounded, plain);
  const weights = spread((term) => term.weight);
  if (beta === 0) return { loss: gain.mul(-1).mul(weights).sum(), clipped };
  const d = listed((term) => must(term.reference)).sub(logProbs);
  const kl = safeExp(d).sub(d).sub(1);
  return { loss: kl.mul(beta).sub(gain).mul(weights).sum(), kl, clipped };
}
