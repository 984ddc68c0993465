/** How far a metric moved in a run, with an interval. docs/report.md has the methods. */
import { isFlat } from "../../objective/advantages.js";
import { must } from "../../util/errors.js";
import { largest, mean } from "../../util/numbers.js";
import type { Curve } from "../history.js";
import { estimate } from "../interval.js";
import { signed } from "../number-text.js";
import { type RowScore, type RunFacts, rowKey } from "./run-facts.js";

export interface Change {
  before: number;
  after: number;
  /** The interval of `after` − `before`. */
  low: number;
  high: number;
}

/** A run's early and late steps are its first and its last quarter. */
const WINDOW_SHARE = 1 / 4;
const LEAST_WINDOW = 3;

const differencesOf = (before: readonly number[], after: readonly number[]): number[] =>
  after.map((value, i) => value - must(before[i]));

/** Student's interval for the mean. It is NaN where values near the largest float leave fewer than two finite ones. */
function intervalOf(values: readonly number[], confidence: number): Pick<Change, "low" | "high"> {
  const { mean: centre = NaN, margin } = estimate(values, confidence) ?? {};
  return { low: centre - (margin ?? NaN), high: centre + (margin ?? NaN) };
}

/**
 * Student's interval of the differences, with one made-up gain and one made-up loss as large as the largest real one.
 * Without them, a few 0/1 rows that all changed alike would give an interval of no width. `picks` is the number of
 * results that `after` was the best of: Bonferroni's correction covers them all at once, and so also the one picked.
 */
export function pairedChange(before: readonly number[], after: readonly number[], picks = 1): Change {
  const differences = differencesOf(before, after);
  const reach = largest(differences.map(Math.abs)) || largest(before.map(Math.abs)) || 1;
  const { low, high } = intervalOf([...differences, reach, -reach], 1 - 0.05 / picks);
  const limit = [...before, ...after].every((value) => value >= 0 && value <= 1) ? 1 : Infinity;
  return { before: mean(before), after: mean(after), low: Math.max(-limit, low), high: Math.min(limit, high) };
}

export interface RowChange extends Change {
  name: string;
  count: number;
  better: number;
  worse: number;
  /** Whether these rows' means are the logged scores, so that the interval is the score's own. */
  isOfScore: boolean;
}

/** The change from the step `start` to `step`, over the rows that were scored both times. */
export function rowChange(
  run: RunFacts,
  step: number,
  picks = 1,
  score: RowScore = run.rowScore(),
  start = 0,
): RowChange | undefined {
  const { name, sign, set, of } = score;
  const first = new Map(run.rows(start).map((row) => [rowKey(row), of(row)]));
  const pairs = run.rows(step).flatMap((row) => {
    const [before, after] = [first.get(rowKey(row)), of(row)];
    return row.set === set && typeof before === "number" && after !== null ? [{ before, after }] : [];
  });
  if (pairs.length === 0) return undefined;
  const change = pairedChange(
    pairs.map(({ before }) => before),
    pairs.map(({ after }) => after),
    picks,
  );
  const moved = (way: number): number => pairs.filter(({ before, after }) => way * (after - before) > 0).length;
  const isLogged = (value: number, at: number): boolean => Math.abs(value - (run.scoreAt(at) ?? NaN)) < 1e-9;
  const isOfScore = isLogged(change.before, start) && isLogged(change.after, step);
  return { ...change, name, count: pairs.length, better: moved(sign), worse: moved(-sign), isOfScore };
}

/** A rise in a run's other rewards. `total` is the change of the total reward. */
export interface SideGain {
  risen: RowChange[];
  total: RowChange;
  isSure: boolean;
}

/**
 * What the model gained by `step` where its score stayed level, as in a warm-up that teaches only the form of a response.
 * A score that moved, within noise, counts as level only if the total reward rose beyond noise.
 */
export function sideGain(run: RunFacts, step: number): SideGain | undefined {
  const [gain, score] = [run.gainAt(step), run.rowScore()];
  const changeOf = (name: string, of: RowScore["of"]) => rowChange(run, step, 1, { ...score, name, sign: 1, of });
  const [own, total] = [rowChange(run, step), changeOf("the total reward", ({ reward }) => reward)];
  if (Number.isNaN(gain) || !total || !(total.after > total.before)) return undefined;
  const isSure = direction(total) > 0;
  if (gain !== 0 && !(isSure && own?.isOfScore && direction(own) === 0)) return undefined;
  const risen = run.rewardNames
    .filter((name) => name !== score.name)
    .flatMap((name) => changeOf(name, ({ rewards }) => rewards[name] ?? null) ?? [])
    .filter(({ before, after }) => after > before);
  return { risen: risen.length > 0 ? risen : [total], total, isSure };
}

/** The values of the last quarter of the steps, or of the last few. */
export const late = ({ y }: Curve): number[] => y.slice(-Math.max(LEAST_WINDOW, Math.floor(y.length * WINDOW_SHARE)));

/**
 * The change from a run's early steps to its late ones, or undefined if it is too short. A step's metric is a mean
 * already, so Student's interval needs no made-up differences unless the real ones are all equal.
 */
export function drift(curve: Curve): (Change & { count: number }) | undefined {
  if (curve.y.length < 2 * LEAST_WINDOW) return undefined;
  const after = late(curve);
  const before = curve.y.slice(0, after.length);
  const differences = differencesOf(before, after);
  const plain = isFlat(differences) ? undefined : intervalOf(differences, 0.95);
  return { ...pairedChange(before, after), ...plain, count: after.length };
}

/** 1 for a rise beyond noise, -1 for such a fall, and otherwise 0. */
export const direction = ({ low, high }: Change): number => Number(low > 0) - Number(high < 0);

/** Enough decimals, and at least three, for a change not to read as none. */
export function digitsFor(difference: number): number {
  return Math.abs(difference) >= 1e-9 ? Math.max(3, -Math.floor(Math.log10(Math.abs(difference)))) : 3;
}

export function changeText({ before, after, low, high }: Change): string {
  const [size, from, to] = [after - before, low, high].map((value) => signed(value, digitsFor(after - before)));
  return `${size} (95% interval ${from} to ${to})`;
}
