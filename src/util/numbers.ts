/** Named numbers, as in a line of metrics.jsonl. */
export type Metrics = Record<string, number>;

export function sum(values: readonly number[]): number {
  return values.reduce((total, value) => total + value, 0);
}

/** Numbers whose sum or squares overflow are divided by this first. A power of two changes none of their digits. */
const HUGE = 2 ** 600;

/** The mean of finite values is finite, even if their sum is not. That of no values is NaN, which run files store as null. */
export function mean(values: readonly number[]): number {
  const total = sum(values);
  if (Number.isFinite(total) || !values.every(Number.isFinite)) return total / values.length;
  return mean(values.map((value) => value / HUGE)) * HUGE;
}

/** The sample deviation, which divides by n − 1. It is 0 for fewer than two values. */
export function deviation(values: readonly number[]): number {
  if (values.length < 2) return 0;
  const centre = mean(values);
  const squares = sum(values.map((value) => (value - centre) ** 2));
  if (Number.isFinite(squares) || !values.every(Number.isFinite)) return Math.sqrt(squares / (values.length - 1));
  return deviation(values.map((value) => value / HUGE)) * HUGE;
}

export function largest(values: readonly number[]): number {
  return values.reduce((most, value) => Math.max(most, value), -Infinity);
}

export function range(count: number, from = 0): number[] {
  return Array.from({ length: count }, (_, i) => from + i);
}

export function gigabytes(bytes: number): string {
  return `${(bytes / 1e9).toFixed(bytes < 1e9 ? 2 : 1)} GB`;
}
