/** Which arm of a comparison leads, if any does beyond noise. */
import { isFlat } from "../objective/advantages.js";
import { mean } from "../util/numbers.js";
import { fixed } from "./figures.js";
import { estimate } from "./interval.js";

export interface Contender {
  name: string;
  /** Its score with each seed. */
  scores: ReadonlyMap<number, number>;
}

const LIST = new Intl.ListFormat("en");

/** `sign` is 1 if more is better, and otherwise -1. */
export function leaderText(all: readonly Contender[], sign: number): string {
  const average = ({ scores }: Contender): number => mean([...scores.values()]);
  const arms = all.filter(({ scores }) => scores.size > 0).toSorted((a, b) => sign * (average(b) - average(a)));
  const [top, second] = arms;
  if (!top || !second) return "fewer than two arms have a score, so there is nothing to compare.";
  // The leader is picked for its score, so its intervals must hold for every pair of arms at once (Bonferroni).
  const risk = 0.05 / ((arms.length * (arms.length - 1)) / 2);
  const lead = (arm: Contender, other: Contender) => {
    const leads = [...arm.scores]
      .map(([seed, score]) => sign * (score - (other.scores.get(seed) ?? NaN)))
      .filter(Number.isFinite);
    const { mean: size = NaN, margin = null } = estimate(leads, 1 - risk) ?? {};
    // Equal leads, which scores on few rows give by chance, have an interval of no width. The sign test judges those.
    const isSure = margin !== null && size > margin && (!isFlat(leads) || 2 ** (1 - leads.length) < risk);
    const interval = margin === null || isFlat(leads) ? "" : ` ± ${fixed(margin)}`;
    return { isSure, isMeasured: margin !== null, text: `${fixed(size)}${interval}` };
  };
  const beaten = (arm: Contender): string[] => arms.filter((other) => lead(arm, other).isSure).map(({ name }) => name);

  const { text, isMeasured } = lead(top, second);
  const highest = `${top.name} has the best mean, ${fixed(average(top))}`;
  if (beaten(top).length === arms.length - 1)
    return `${top.name} leads, beyond noise. It has ${fixed(average(top))}, and is ahead of ${second.name} by ${text}.`;
  const ahead = arms.find((arm) => beaten(arm).length > 0);
  if (ahead)
    return `no arm leads all the others. ${highest}. Beyond noise, ${ahead.name} is ahead of ${LIST.format(beaten(ahead))}.`;
  if (!isMeasured) return `${highest}, but it takes two or more seeds to tell a lead from noise.`;
  if (average(top) === average(second)) return `no difference is beyond noise. ${highest}, and so has ${second.name}.`;
  return `no difference is beyond noise. ${highest}, but its lead over ${second.name} is ${text}. More seeds would tell more.`;
}
