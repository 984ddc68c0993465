/** The field's terms, in the words that the pages explain them with. */
import { SPIKE } from "../history.js";
import { type Markup, markup } from "./markup.js";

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
