/** Refuses work that is over its memory budget, with settings that the plan accepts or else the least budget that it would. */
import { must, UserError } from "../../util/errors.js";
import { sum } from "../../util/numbers.js";
import { joined, option, type Phrase, phrase } from "../../util/phrase.js";

export interface Need {
  bytes: number;
  /** What takes the memory, in words that follow "for". */
  what: string;
}

export const totalOf = (needs: readonly Need[]): number => sum(needs.map(({ bytes }) => bytes));

/** New values for some settings. */
export type Changes = Record<string, number | boolean>;

/** The changes that a refusal may advise for one part of the settings, from the mildest to the most drastic. */
export type Choices = readonly Changes[];

/** Returns the choices that halve a setting again and again, down to `least`. */
export function halvings(key: string, value: number, least: number): Choices {
  const half = Math.max(least, Math.floor(value / 2));
  return value > least ? [{ [key]: half }, ...halvings(key, half, least)] : [];
}

export interface Work {
  /** Returns all that is in memory at the work's peak, under changed settings. */
  peak(changes: Changes): Need[];
  /** Changes that leave the result as it is, and so are tried first. */
  harmless: Choices;
  /** Changes that alter what is sampled or learned. The first of them is the last to be advised. */
  others: readonly Choices[];
}

/** The process's own size differs a little from one start to the next, so advice leaves this much of a budget unused. */
const MARGIN_BYTES = 0.02e9;

/**
 * Starts from the most drastic value of every setting, and then takes each back by one step in turn, for as long as the
 * work still fits. Returns undefined if not even the most drastic values fit.
 */
function changesThatFit({ peak, harmless, others }: Work, budget: number): Changes | undefined {
  const fitting = (steps: readonly number[]): Changes | undefined => {
    const changes: Changes = Object.assign({}, ...others.map((choices, i) => choices[must(steps[i]) - 1]));
    return [{}, ...harmless].map((more) => ({ ...changes, ...more })).find((all) => totalOf(peak(all)) <= budget);
  };
  const withSameResult = fitting(others.map(() => 0));
  let steps = others.map((choices) => choices.length);
  if (withSameResult || !fitting(steps)) return withSameResult;
  for (let before: number[] | undefined; before !== steps; ) {
    before = steps;
    for (const [i, step] of before.entries()) {
      const milder = steps.with(i, step - 1);
      if (step > 0 && fitting(milder)) steps = milder;
    }
  }
  return fitting(steps);
}

function adviceFor(work: Work, budget: number): Phrase {
  const changes = changesThatFit(work, budget - MARGIN_BYTES);
  if (changes) {
    const options = Object.entries(changes).map(([key, value]) => option(key, value));
    return phrase`It fits with ${joined(options, " ")}.`;
  }
  const least = Math.ceil((totalOf(work.peak({})) + MARGIN_BYTES) / 1e7) / 100;
  return phrase`Pass ${option("memoryGb", least)} if there is that much memory, or use a smaller model.`;
}

const sizeText = (bytes: number): string =>
  bytes < 1e9 ? `${Math.ceil(bytes / 1e6)} MB` : `${(bytes / 1e9).toFixed(2)} GB`;

export function refuseIfOver(work: Work, budget: number): void {
  const needs = work.peak({}).filter(({ bytes }) => bytes > 0);
  if (totalOf(needs) <= budget) return;
  const parts = needs.map(({ bytes, what }) => `${sizeText(bytes)} for ${what}`);
  const [needed, allowed] = [Math.ceil(totalOf(needs) / 1e7) / 100, Number((budget / 1e9).toPrecision(4))];
  throw new UserError(
    phrase`This run needs about ${needed} GB (${parts.join("; ")}), and its memory budget is ${allowed} GB.
      ${adviceFor(work, budget)}`,
    { code: "OUT_OF_MEMORY" },
  );
}
