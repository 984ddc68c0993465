/** A mean over seeds, with Student's interval. */
import { createRequire } from "node:module";
import { deviation, mean } from "../util/numbers.js";

export interface Estimate {
  mean: number;
  /** Half the width of the interval, or null if there was only one value. */
  margin: number | null;
}

/** Student's t for a two-sided interval. Cephes is loaded on first use, since most commands never need it. */
export function studentT(freedom: number, confidence = 0.95): number {
  const cephes: { stdtri(freedom: number, probability: number): number } = createRequire(import.meta.url)("cephes");
  return cephes.stdtri(freedom, (1 + confidence) / 2);
}

/** The mean and interval of the finite values, or null if none is finite. */
export function estimate(all: readonly number[], confidence = 0.95): Estimate | null {
  const values = all.filter(Number.isFinite);
  const { length } = values;
  if (length === 0) return null;
  return {
    mean: mean(values),
    margin: length > 1 ? (studentT(length - 1, confidence) * deviation(values)) / length ** 0.5 : null,
  };
}
