/** How nearly independent the estimates of a prompt's thought values are, which the paper's formulas assume. */
import { must } from "../../util/errors.js";
import { mean, sum } from "../../util/numbers.js";
import { isFlat } from "../advantages.js";

export interface CovarianceDiagnostics {
  /** The share of rows whose diagonal exceeds the sum of the other magnitudes. */
  rowDominance: number;
  /** Σ diagonal² / Σ all entries². */
  diagonalEnergy: number;
  /** How many prompts the means are over. */
  prompts: number;
}

/** The covariance of the thoughts whose estimate varies, without the factor 1/(repeats − 1), which no diagnostic needs. */
function covarianceOf(repeats: readonly (readonly (number | null)[])[]): number[][] {
  const centred = (repeats[0] ?? [])
    .map((_, k) => repeats.map((values) => values[k]))
    .filter((series): series is number[] => series.every((value) => typeof value === "number") && !isFlat(series))
    .map((series) => {
      const centre = mean(series);
      return series.map((value) => value - centre);
    });
  return centred.map((a) => centred.map((b) => sum(a.map((value, r) => value * must(b[r])))));
}

/**
 * Gives means over prompts, from estimates as [prompt][repeat][thought]. A thought whose estimate never moves, or is ever
 * missing, has no covariance to judge and is left out. Undefined if no prompt has two thoughts left.
 */
export function covarianceDiagnostics(
  estimates: readonly (readonly (readonly (number | null)[])[])[],
): CovarianceDiagnostics | undefined {
  const matrices = estimates.map(covarianceOf).filter((matrix) => matrix.length >= 2);
  if (matrices.length === 0) return undefined;
  // The margin keeps rounding from settling a tie, which 0/1 rewards often give.
  const dominates = (row: number[], i: number): boolean => 2 * must(row[i]) > sum(row.map(Math.abs)) * (1 + 1e-12);
  const energy = (entries: number[]): number => sum(entries.map((entry) => entry ** 2));
  return {
    rowDominance: mean(matrices.map((matrix) => matrix.filter(dominates).length / matrix.length)),
    diagonalEnergy: mean(
      matrices.map((matrix) => energy(matrix.map((row, i) => must(row[i]))) / energy(matrix.flat())),
    ),
    prompts: matrices.length,
  };
}
