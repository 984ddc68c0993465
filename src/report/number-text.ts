/** Formats numbers for people to read. */

export const MISSING = "-";

/** Number formats by their decimals, kept because making one costs far more than using it. */
const formats = new Map<number, Intl.NumberFormat>();

export function fixed(value: number | null | undefined, digits = 3): string {
  if (typeof value !== "number" || !Number.isFinite(value)) return MISSING;
  if (Math.abs(value) >= 1e15) return value.toExponential(digits);
  const format =
    formats.get(digits) ??
    new Intl.NumberFormat("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits });
  formats.set(digits, format);
  // Rounding first, and adding 0, keeps a sign off zero.
  return format.format(Number(value.toFixed(digits)) + 0);
}

export function signed(value: number, digits = 3): string {
  const text = fixed(value, digits);
  return value > 0 && /[1-9]/.test(text) ? `+${text}` : text;
}

/** Rounds to three decimals, or to two significant digits where that keeps more, so that only 0 reads as 0. */
export const rounded = (value: number): number =>
  Number(Math.abs(value) < 0.01 ? value.toPrecision(2) : value.toFixed(3));

export function brief(value: number | null | undefined): string {
  return typeof value === "number" && Number.isFinite(value) ? String(rounded(value)) : MISSING;
}

export const percent = (share: number): string => `${fixed(100 * share, 0)}%`;

/** A count with its noun, as in "1 row" and "1,200 rows". */
export const counted = (count: number, noun: string): string => `${fixed(count, 0)} ${noun}${count === 1 ? "" : "s"}`;

export interface TimeUnit {
  name: string;
  seconds: number;
}

export function timeUnit(longest: number): TimeUnit {
  if (longest < 300) return { name: "seconds", seconds: 1 };
  return longest < 3 * 3600 ? { name: "minutes", seconds: 60 } : { name: "hours", seconds: 3600 };
}

export function duration(total: number): string {
  const { name, seconds } = timeUnit(total);
  return `${fixed(total / seconds, 1)} ${name}`;
}
