import type { SamplingSettings } from "../config/schema.js";
import { noGrad } from "../tensor/scope.js";
import { op, ops, type Tensor, tensor } from "../tensor/tensor.js";
import { must } from "../util/errors.js";
import { largest, range } from "../util/numbers.js";
import type { Draw } from "./branches.js";

/** Log-weights with all but the top-k, and then all but the top-p, set to −∞. */
function truncate(logWeights: Tensor, { topK, topP }: SamplingSettings): Tensor {
  if (topK === 0 && topP === 1) return logWeights;
  const count = Math.min(topK || Infinity, logWeights.size(1));
  let [best, ids] = ops("topk", logWeights, count, -1) as [Tensor, Tensor];
  if (topP < 1) {
    const shares = op("softmax.int", best, -1);
    best = best.maskedFill(op("cumsum", shares, -1).sub(shares).ge(topP), -Infinity);
  }
  return op("scatter.src", op("full_like", logWeights, -Infinity), -1, ids, best);
}

/** Inverts the cumulative distribution. It is summed in fp64, so that the tail keeps its share. */
function invert(logWeights: Tensor, uniforms: Tensor): Tensor {
  const cumulative = op("cumsum", op("softmax.int", logWeights, -1), -1, "float64");
  const total = cumulative.narrow(1, logWeights.size(1) - 1, 1);
  return op("searchsorted.Tensor", cumulative, uniforms.mul(total), false, true).clamp(0, logWeights.size(1) - 1);
}

/**
 * Draws one token for each of a row's `uniforms` from that row of `logProbs`, [rows, V]. Bans and truncation change
 * what is drawn, never the log-probability that is reported. Temperature 0 takes the likeliest token.
 */
export function drawTokens(
  logProbs: Tensor,
  uniforms: readonly (readonly number[])[],
  banned: Tensor,
  settings: SamplingSettings,
): Draw[][] {
  const most = largest(uniforms.map((row) => row.length));
  const [tokens, chosen, entropies] = noGrad(() => {
    const allowed = banned.count > 0 ? op("index_fill.int_Scalar", logProbs, 1, banned, -Infinity) : logProbs;
    const padded = uniforms.flatMap((row) => range(most).map((i) => row[i] ?? 0));
    const ids =
      settings.temperature === 0
        ? op("expand", op("argmax", allowed, -1, true), [-1, most])
        : invert(truncate(allowed, settings), tensor(padded, "float64", logProbs.device).reshape(-1, most));
    return [ids.numbers(), logProbs.gather(ids).numbers(), logProbs.exp().mul(logProbs).sum(-1).numbers()] as const;
  });
  return uniforms.map((row, r) =>
    row.map((_, i) => ({
      token: must(tokens[r * most + i]),
      logprob: must(chosen[r * most + i]),
      entropy: -must(entropies[r]),
    })),
  );
}
