/** A mean over seeds, with Student's 95% interval. */
import { deviation, mean } from "../util/numbers.js";

export interface Estimate {
  mean: number;
  /** Half the width of the 95% interval; null from one seed. */
  margin: number | null;
}

/** With t = √ν·tan θ, Student's density is proportional to cos^(ν − 1) θ. This is its integral from 0. */
function mass(freedom: number, angle: number): number {
  let total = freedom % 2 ? angle : Math.sin(angle);
  for (let n = freedom % 2 ? 2 : 3; n < freedom; n += 2) {
    total = (Math.cos(angle) ** (n - 1) * Math.sin(angle) + (n - 1) * total) / n;
  }
  return total;
}

/** The 97.5th percentile of Student's t. */
export function studentT(freedom: number, confidence = 0.95): number {
  const wanted = confidence * mass(freedom, Math.PI / 2);
  let [low, high] = [0, Math.PI / 2];
  while (high - low > 1e-12) {
    const middle = (low + high) / 2;
    if (mass(freedom, middle) < wanted) low = middle;
    else high = middle;
  }
  return Math.sqrt(freedom) * Math.tan(low);
}

/** Of the values that are defined; null if none is. */
export function estimate(all: readonly number[], confidence = 0.95): Estimate | null {
  const values = all.filter(Number.isFinite);
  const { length } = values;
  if (length === 0) return null;
  return {
    mean: mean(values),
    margin: length > 1 ? (studentT(length - 1, confidence) * deviation(values)) / length ** 0.5 : null,
  };
}
