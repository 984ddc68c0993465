/** The words of the reports: the field's terms with their explanations, and the name of a run's rows. */
import { nameOfRows, type RunConfig } from "../run/format.js";
import { SPIKE } from "./history.js";
import { type Markup, markup } from "./page/markup.js";

export const GSS = `GSS@${SPIKE}`;

export const TERMS = {
  K: "Thoughts sampled for each prompt, or whole responses or first turns where the tree does not split after a thought.",
  M: "Answers sampled under each of those.",
  [GSS]: `Steps whose gradient was over ${SPIKE} times the run's mean size, or not finite. Fewer is steadier.`,
  NoZeroRate: "The share of prompts where some answer earned an accuracy reward. Higher gives more to learn from.",
  "Inconsistency rate": "The share of answers pushed one way while their thought is pushed the other.",
  "Tokens a step": "Tokens that a step's training passes read. A shared token counts once.",
};

export function glossary(...names: (keyof typeof TERMS)[]): Markup {
  return markup`<ul class="terms">${names.map((name) => markup`<li><b>${name}.</b> ${TERMS[name]}</li>`)}</ul>`;
}

/** What to call the rows behind a metric of eval.jsonl. A metric with no set's name before it is of the first set. */
export function nameOfScoredRows({ rows }: RunConfig, metric: string): string {
  return nameOfRows(
    rows,
    Math.max(
      0,
      rows.evaluation.findIndex(({ set }) => metric.startsWith(`${set}/`)),
    ),
  );
}

/** Words as a list in a sentence, as in "a, b, and c". */
export const listed = (words: Iterable<string>): string => new Intl.ListFormat("en").format(words);

export const capitalised = (words: string): string => words.charAt(0).toUpperCase() + words.slice(1);
