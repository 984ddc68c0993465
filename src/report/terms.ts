/** The words of the reports: the field's terms with their explanations, and the names of a run's method and rows. */
import { nameOfRows, type RunConfig } from "../run/format.js";
import { MISSING } from "./figures.js";
import { SPIKE } from "./history.js";
import { type Markup, markup } from "./page/markup.js";

export const GSS = `GSS@${SPIKE}`;

export const TERMS = {
  K: "Thoughts sampled for each prompt.",
  M: "Answers sampled under each thought.",
  [GSS]: `Steps whose gradient was over ${SPIKE} times the run's mean size, or not finite. Fewer is steadier.`,
  NoZeroRate: "The share of prompts where some answer earned an accuracy reward. Higher gives more to learn from.",
  "Inconsistency rate": "The share of answers pushed one way while their thought is pushed the other.",
  "Tokens a step": "Tokens that a step's training passes read. A shared token counts once.",
};

export function glossary(...names: (keyof typeof TERMS)[]): Markup {
  return markup`<ul class="terms">${names.map((name) => markup`<li><b>${name}.</b> ${TERMS[name]}</li>`)}</ul>`;
}

export interface MethodName {
  name: string;
  K: string;
  M: string;
}

/** The method and the tree that a run's settings really give. A config holds `answers` even where nothing uses it. */
export function methodName({ command, algorithm, think, thoughts, answers, breaks }: RunConfig): MethodName {
  if (command === "sft") return { name: "Supervised fine-tuning", K: MISSING, M: MISSING };
  if (algorithm === "grpo" || think === false) return { name: "GRPO", K: String(thoughts), M: "1" };
  const levels = [breaks ?? []].flat().map((written) => String(written).split("=").at(-1));
  return { name: "GRPO-MA", K: String(thoughts), M: levels.join(" × ") || String(answers) };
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
