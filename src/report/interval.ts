/** A mean with Student's interval, and the test of whether several means differ. */
import { createRequire } from "node:module";
import { deviation, mean, sum } from "../util/numbers.js";

export interface Estimate {
  mean: number;
  /** Half the width of the interval, or null if there was only one value. */
  margin: number | null;
}

interface Cephes {
  stdtri(freedom: number, probability: number): number;
  incbet(a: number, b: number, x: number): number;
}

/** Cephes is loaded on first use, since most commands never need it. */
const cephes = (): Cephes => createRequire(import.meta.url)("cephes");

/** Student's t for a two-sided interval. */
export function studentT(freedom: number, confidence = 0.95): number {
  return cephes().stdtri(freedom, (1 + confidence) / 2);
}

/** The chance that groups with one true mean would have means as far apart as these: a one-way analysis of variance. */
export function chanceOfSpread(groups: readonly (readonly number[])[]): number {
  const squares = (values: readonly number[]): number =>
    values.length > 1 ? (values.length - 1) * deviation(values) ** 2 : 0;
  const all = groups.flat();
  const unexplained = sum(groups.map(squares)) / squares(all);
  if (!(unexplained < 1) || groups.length < 2 || all.length <= groups.length) return 1;
  // Cephes throws where its result would underflow, and chances that small need no telling apart.
  const [within, between] = [(all.length - groups.length) / 2, (groups.length - 1) / 2];
  return unexplained ** within < 1e-200 ? 0 : cephes().incbet(within, between, unexplained);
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
