/** A server's kernels differ from the trainer's, so its samples are slightly off-policy. Importance weights correct that. */
import type { VllmSettings } from "../config/settings/machine-settings.js";
import { must } from "../util/errors.js";
import { largest, type Metrics, sum } from "../util/numbers.js";

export type MismatchSettings = Pick<
  VllmSettings,
  `vllmImportanceSampling${"Correction" | "Mode" | "ClipMax" | "ClipMin"}`
>;

/** One node's log-probabilities: the trainer's, with the weights that sampled it, and the sampler's. */
export interface Mismatch {
  old: readonly number[];
  sampled: readonly number[];
}

export const gapsOf = ({ old, sampled }: Mismatch): number[] => old.map((logProb, i) => logProb - must(sampled[i]));

/** Gives exp(lp_old − lp_sampled) for each token, or once for the whole node, before and after the bounds. */
function ratiosOf(node: Mismatch, settings: MismatchSettings): { raw: number; bounded: number }[] {
  const mode = settings.vllmImportanceSamplingMode;
  const [low, high] = [settings.vllmImportanceSamplingClipMin ?? 0, settings.vllmImportanceSamplingClipMax ?? Infinity];
  return (mode.startsWith("sequence") ? [sum(gapsOf(node))] : gapsOf(node)).map(Math.exp).map((raw) => {
    const clipped = Math.min(Math.max(raw, low), high);
    return { raw, bounded: clipped === raw || mode.endsWith("truncate") ? clipped : 0 };
  });
}

/** Gives the importance weight of each of the node's tokens. */
export function importanceWeights(node: Mismatch, settings: MismatchSettings): number[] {
  const ratios = ratiosOf(node, settings);
  return node.old.map((_, i) => must(ratios[i] ?? ratios[0]).bounded);
}

interface Summary {
  count: number;
  sum: number;
  min: number;
  max: number;
}

/** The summaries of one node, which ranks exchange to compute the step's metrics. A stale node has no importance weights. */
export type MismatchTally = { gap: Summary; ratio?: Summary; modified?: Summary };

const summary = (values: number[]): Summary => ({
  count: values.length,
  sum: sum(values),
  min: -largest(values.map((value) => -value)),
  max: largest(values),
});

export const gapSummary = (node: Mismatch): Summary => summary(gapsOf(node).map(Math.abs));

export function mismatchTally(node: Mismatch, settings: MismatchSettings): MismatchTally {
  const ratios = ratiosOf(node, settings);
  return {
    gap: gapSummary(node),
    ratio: summary(ratios.map(({ bounded }) => bounded)),
    modified: summary(ratios.map(({ raw, bounded }) => Number(raw !== bounded))),
  };
}

/**
 * The largest mean gap that rounding explains at temperature 1, in nats a token. bf16 gives a few hundredths, and fp32 a few
 * millionths.
 */
export const ROUNDING_GAP = { bfloat16: 0.15, float32: 0.01 };

export const MEAN_GAP = "sampling/sampling_logp_difference/mean";

/** The metrics of the gap between sampler and trainer, under TRL's names. */
export function mismatchMetrics(tallies: readonly MismatchTally[], settings: MismatchSettings): Metrics {
  if (tallies.length === 0) return {};
  const all = (part: keyof MismatchTally, statistic: keyof Summary): number[] =>
    tallies.flatMap((tally) => tally[part]?.[statistic] ?? []);
  const mean = (part: keyof MismatchTally): number => sum(all(part, "sum")) / sum(all(part, "count"));
  return {
    [MEAN_GAP]: mean("gap"),
    "sampling/sampling_logp_difference/max": largest(all("gap", "max")),
    ...(settings.vllmImportanceSamplingCorrection &&
      tallies.some(({ ratio }) => ratio) && {
        "sampling/importance_sampling_ratio/min": all("ratio", "min").reduce((a, b) => Math.min(a, b)),
        "sampling/importance_sampling_ratio/mean": mean("ratio"),
        "sampling/importance_sampling_ratio/max": largest(all("ratio", "max")),
        "sampling/frac_modified_importance_sampling_ratio": mean("modified"),
      }),
  };
}
