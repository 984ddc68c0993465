/**
 * The sampler and the trainer each compute every sampled token's log-probability, by different code. Comparing the two
 * checks both on the real model at every step, at no cost.
 */
import type { Settings } from "../config/schema.js";
import { arithmeticOf } from "../engine/runtime/engine.js";
import { gapSummary, gapsOf, MEAN_GAP, mismatchMetrics, mismatchTally, ROUNDING_GAP } from "../objective/mismatch.js";
import type { Term } from "../objective/terms.js";
import type { TrainableModel } from "../setup/model.js";
import { must, UserError } from "../util/errors.js";
import { type Metrics, sum } from "../util/numbers.js";
import { option, phrase } from "../util/phrase.js";

/** The log-probabilities of each term under the present weights. */
export type LogProbs = ReadonlyMap<Term, number[]>;

/** The mean gap over all ranks' `trees`, from a new pass that has no dropout. */
async function gapWithoutDropout(trees: Term[][], temperature: number, model: TrainableModel): Promise<number> {
  const found = await model.passes.logProbsUnder(model.learner.policy, trees, temperature);
  const gaps = found.flatMap(([term, old]) => gapsOf({ old, sampled: must(term.decoded) }).map(Math.abs));
  const all = await model.ranks.gather({ total: sum(gaps), count: gaps.length });
  return sum(all.map(({ total }) => total)) / sum(all.map(({ count }) => count));
}

/** Throws if `logged`, the mean gap between the local sampler and the step's pass, is more than rounding explains. */
async function checkLocalSampler(
  logged: number,
  terms: readonly Term[][],
  { temperature, loraDropout }: Settings<"train">,
  model: TrainableModel,
): Promise<void> {
  const { engine } = model.learner.policy;
  // A low temperature magnifies the logits' rounding.
  const most = ROUNDING_GAP[arithmeticOf(engine)] / Math.min(1, temperature);
  let gap = logged;
  if (loraDropout > 0 && gap > most) {
    // The sampler has no dropout, so this can happen at every step. The node with the largest gap mostly settles it.
    const trees = terms.map((group) => group.filter(({ decoded }) => decoded));
    const sizeOf = ({ old, decoded }: Term): number =>
      sum(gapsOf({ old: must(old), sampled: must(decoded) }).map(Math.abs));
    const bySize = trees.flat().map((term) => ({ term, size: sizeOf(term) }));
    const [worst] = bySize.sort((a, b) => b.size - a.size);
    gap = await gapWithoutDropout(worst ? [[worst.term]] : [], temperature, model);
    if (gap > most) gap = await gapWithoutDropout(trees, temperature, model);
  }
  if (!(gap > most)) return;
  const cure =
    engine.flash || engine.wideProduct
      ? phrase`Try ${option("fastPaths", "none")}, and`
      : arithmeticOf(engine) === "bfloat16"
        ? phrase`Try ${option("dtype", "float32")}, and`
        : "Unless the run has diverged,";
  throw new UserError(
    phrase`The sampler's log-probabilities are ${gap.toPrecision(2)} a token from the trainer's, and rounding explains at
        most ${most.toPrecision(2)}, so the step was not trained on. ${cure} please report this with the output of
        \`grpo-ma doctor\`.`,
  );
}

/**
 * Gives the metrics of the gap for this rank's `terms` and the others', and throws if it shows that sampler and trainer
 * run different models. There is no `present` for a reused rollout, which has been checked.
 */
export async function checkedGap(
  terms: readonly Term[][],
  present: LogProbs | undefined,
  settings: Settings<"train">,
  model: TrainableModel,
): Promise<Metrics> {
  const own = terms.flat().flatMap((term) => {
    const { old, decoded, sampled = decoded } = term;
    if (sampled) return mismatchTally({ old: must(old), sampled }, settings);
    // A server may be exchanged at any time, so its stale trees are compared too. Their gap includes the lag.
    return model.vllm && present ? { gap: gapSummary({ old: must(present.get(term)), sampled: must(old) }) } : [];
  });
  const vllmImportanceSamplingCorrection = settings.useVllm && settings.vllmImportanceSamplingCorrection;
  const tallies = (await model.ranks.gather(own)).flat();
  const metrics = mismatchMetrics(tallies, { ...settings, vllmImportanceSamplingCorrection });
  const gap = present ? (metrics[MEAN_GAP] ?? 0) : 0;
  if (model.vllm) await model.vllm.checkModel(gap, terms.flat(), model);
  else await checkLocalSampler(gap, terms, settings, model);
  return metrics;
}
