/** The browser of evaluated rows, with each row's first and best response side by side. */
import type { EvaluatedRow } from "../../run/evaluated-rows.js";
import { nameOfRows } from "../../run/format.js";
import { accuracyOf } from "../../scoring/reward-values.js";
import { brief, counted, fixed } from "../figures.js";
import { rewardParts, text, turnsView } from "../page/exhibits.js";
import { type Markup, markup } from "../page/markup.js";
import { type RowScore, type RunFacts, rowKey } from "./run-facts.js";

const MOST_ROWS = 5000;
/** The most characters of all rows' texts together. A row has about four texts. */
const CHARACTERS = 12e6;
const LONGEST_TEXT = 10_000;

/** What the page's script filters and sorts a row by. Higher is better in both numbers, and null is not scored. */
export interface RowEntry {
  score: number | null;
  gain: number | null;
  isWrong: boolean;
}

interface Pair extends RowEntry {
  before: EvaluatedRow | undefined;
  after: EvaluatedRow;
}

function pairsOf(first: readonly EvaluatedRow[], later: readonly EvaluatedRow[], { of, sign }: RowScore): Pair[] {
  const firstOf = new Map(first.map((row) => [rowKey(row), row]));
  return later.map((after) => {
    const before = firstOf.get(rowKey(after));
    const [from, to] = [before ? of(before) : null, of(after)];
    const gain = from === null || to === null ? null : sign * (to - from);
    return { before, after, score: to === null ? null : sign * to, gain, isWrong: (accuracyOf(after) ?? 1) < 1 };
  });
}

/** Chooses the rows that fit the page: first those that got worse, and then those that are wrong. */
function fitting(pairs: readonly Pair[]): Pair[] {
  const urgency = ({ gain, isWrong }: Pair): number => 2 * Number((gain ?? 0) < 0) + Number(isWrong);
  const kept = new Set(pairs.toSorted((a, b) => urgency(b) - urgency(a)).slice(0, MOST_ROWS));
  return pairs.filter((pair) => kept.has(pair));
}

function rowView({ before, after, ...entry }: Pair, titles: readonly string[], score: RowScore, most: number): Markup {
  const gain = entry.gain ?? 0;
  const side = (row: EvaluatedRow, title: string | undefined): Markup => {
    const facts = [row.reward === null ? "not scored" : `reward ${brief(row.reward)}`, rewardParts(row.rewards)];
    return markup`<div><b>${title}</b><p class="facts">${facts.filter(Boolean).join(": ")}</p>${row.turns ? turnsView(row.turns, Math.ceil(most / row.turns.length)) : text(row.completion, most)}</div>`;
  };
  const scores = [before, after].flatMap((row) => (row ? brief(score.of(row)) : [])).join(" → ");
  const turns = after.messages.map(({ role, content }) => markup`<p class="facts">${role}</p>${text(content, most)}`);
  return markup`<article class="node ${gain > 0 && "up"}${gain < 0 && "down"}" data-entry="${JSON.stringify(entry)}">
<header><b class="name">${after.set === undefined ? "Row" : `${after.set}, row`} ${after.row}${after.trained && " (a training row)"}</b>
<b class="advantage">${gain !== 0 && `got ${gain > 0 ? "better" : "worse"}: `}${score.name} ${scores}</b></header>${turns}
<details><summary>The row's fields, from ${after.place}</summary>${text(JSON.stringify(after.data, null, 1), most)}</details>
<div class="sides">${before && side(before, titles[0])}${side(after, titles[1])}</div></article>`;
}

function choice(label: string, name: string, options: Record<string, string | false>): Markup {
  const offered = Object.entries(options).map(
    ([value, words]) => words && markup`<option value="${value}">${words}</option>`,
  );
  return markup`<label>${label} <select name="${name}" autocomplete="off">${offered}</select></label>`;
}

/** The section of evaluated rows, which is empty if the run has stored none under its present rewards. */
export function rowBrowser(run: RunFacts): Markup {
  const { rowSteps, chosen } = run;
  const [first, newest] = [rowSteps[0], rowSteps.at(-1)];
  if (first === undefined || newest === undefined) return markup``;
  const later = chosen && chosen.step > first && rowSteps.includes(chosen.step) ? chosen.step : newest;
  const [isPaired, score] = [later > first, run.rowScore()];
  const all = pairsOf(isPaired ? run.rows(first) : [], run.rows(later), score);
  const pairs = fitting(all);
  const titles = [first, later].map((step) =>
    step === 0 ? "Before training" : `Step ${fixed(step, 0)}${step === chosen?.step ? ", the best checkpoint" : ""}`,
  );
  const most = Math.min(LONGEST_TEXT, Math.floor(CHARACTERS / 4 / pairs.length));
  const show = choice("Show", "show", {
    all: "All rows",
    worse: isPaired && "Got worse",
    better: isPaired && "Got better",
    same: isPaired && "Scored the same",
    wrong: "Accuracy below 1",
  });
  const sort = choice("Sort by", "sort", {
    row: "Row number",
    loss: isPaired && "Largest loss",
    gain: isPaired && "Largest gain",
    worst: `Worst ${score.name}`,
    best: `Best ${score.name}`,
  });
  const name = nameOfRows(run.config.rows);
  const cut = `Of ${counted(all.length, "row")}, this page holds ${fixed(pairs.length, 0)}: first those that got worse, then those that are wrong.`;
  return markup`<section id="rows"><h2>${name.charAt(0).toUpperCase()}${name.slice(1)}</h2>
<p>The model's greedy response to each row that it was evaluated on. Rows count from 0. ${pairs.length < all.length && cut}</p>
<div class="controls"><label class="wide">Search prompts, fields and responses <input type="search" name="words" autocomplete="off"></label>
${show}${sort}<output></output></div><div class="found"></div><button>Show more</button>
<template>${pairs.map((pair) => rowView(pair, titles, score, most))}</template></section>`;
}
