/** The browser of evaluated rows, with each row's first response beside a later one. */
import { type MarkedRow, rowImages, rowImagesPath } from "../../run/evaluated-pictures.js";
import { nameOfRows, type StoredImage } from "../../run/format.js";
import { readLines } from "../../run/logs.js";
import { accuracyOf } from "../../scoring/metrics.js";
import { sum } from "../../util/numbers.js";
import { brief, counted, fixed } from "../number-text.js";
import { markKey, picture, rewardParts, text, turnsView } from "../page/exhibits.js";
import { type Markup, markup, sentences } from "../page/markup.js";
import { capitalised } from "../terms.js";
import { type Column, columnsAt, groupTables } from "./groups.js";
import { type RowScore, type RunFacts, rowKey } from "./run-facts.js";

const MOST_ROWS = 5000;
/** The most characters of all rows' texts together. A row has about four texts. */
const CHARACTERS = 12e6;
const LONGEST_TEXT = 10_000;
/** The most characters of all rows' images together, in base64. */
const IMAGE_CHARACTERS = 24e6;

/** What the page's script filters and sorts a row by. Higher is better in both numbers, and null is not scored. */
export interface RowEntry {
  score: number | null;
  gain: number | null;
  isWrong: boolean;
  /** The ids of the groups that the row belongs to. */
  groups: string[];
}

interface Pair extends RowEntry {
  before: MarkedRow | undefined;
  after: MarkedRow;
}

/** The rows of the evaluation at `step`, each with the response that it had at the first evaluation. */
function pairsAt(run: RunFacts, step: number, columns: readonly Column[]): Pair[] {
  const [{ of, sign }, [first = step]] = [run.rowScore(), run.rowSteps];
  const firstOf = new Map((first < step ? run.rows(first) : []).map((row) => [rowKey(row), row]));
  const groups = columns.flatMap((column) => column.groups);
  return run.rows(step).map((after) => {
    const before = firstOf.get(rowKey(after));
    const [from, to] = [before ? of(before) : null, of(after)];
    return {
      before,
      after,
      score: to === null ? null : sign * to,
      gain: from === null || to === null ? null : sign * (to - from),
      isWrong: (accuracyOf(after) ?? 1) < 1,
      groups: groups.filter(({ rows }) => rows.has(after)).map(({ id }) => id),
    };
  });
}

/** The order in which rows get room on the page: first those that got worse, and then those that are wrong. */
function byUrgency(pairs: readonly Pair[]): Pair[] {
  const urgency = ({ gain, isWrong }: Pair): number => 2 * Number((gain ?? 0) < 0) + Number(isWrong);
  return pairs.toSorted((a, b) => urgency(b) - urgency(a));
}

/** A row's images, and a name for them that is safe in an attribute's address. */
interface Pictures {
  id: string;
  images: StoredImage[];
}

/** The images that fit the page, by their row's key. `isCut` says whether some did not. */
function picturesOf(run: RunFacts, pairs: readonly Pair[]): { pictures: Map<string, Pictures>; isCut: boolean } {
  const lines = readLines(rowImagesPath(run.folder), rowImages, run.onDamage);
  const stored = new Map(Array.from(lines, (line) => [rowKey(line), line.images]));
  const pictures = new Map<string, Pictures>();
  let room = IMAGE_CHARACTERS;
  for (const key of new Set(byUrgency(pairs).map(({ after }) => rowKey(after)))) {
    const images = stored.get(key);
    room -= sum(images?.map(({ jpeg }) => jpeg.length) ?? []);
    if (images && room >= 0) pictures.set(key, { id: `row${pictures.size}`, images });
  }
  return { pictures, isCut: room < 0 };
}

interface Layout {
  titles: readonly string[];
  score: RowScore;
  /** The most characters of one text. */
  most: number;
  pictures: ReadonlyMap<string, Pictures>;
}

function rowView({ before, after, ...entry }: Pair, { titles, score, most, pictures }: Layout): Markup {
  const gain = entry.gain ?? 0;
  const { id, images: [image] = [] } = pictures.get(rowKey(after)) ?? {};
  const side = (row: MarkedRow, title: string | undefined): Markup => {
    const facts = [row.reward === null ? "not scored" : `reward ${brief(row.reward)}`, rewardParts(row.rewards)];
    const response = row.turns ? turnsView(row.turns, Math.ceil(most / row.turns.length)) : text(row.completion, most);
    const marked = image && row.marks && picture(image, `${id}-0`, row.marks, true);
    return markup`<div><b>${title}</b><p class="facts">${facts.filter(Boolean).join(": ")}</p>${response}${marked}</div>`;
  };
  const scores = [before, after].flatMap((row) => (row ? brief(score.of(row)) : [])).join(" → ");
  const turns = after.messages.map(({ role, content }) => markup`<p class="facts">${role}</p>${text(content, most)}`);
  return markup`<article class="node ${gain > 0 && "up"}${gain < 0 && "down"}" tabindex="-1" data-entry="${JSON.stringify(entry)}">
<header><b class="name">${after.set === undefined ? "Row" : `${after.set}, row`} ${after.row}${after.trained && " (a training row)"}</b>
<b class="advantage">${gain !== 0 && `got ${gain > 0 ? "better" : "worse"}: `}${score.name} ${scores}</b></header>${turns}
${id && markup`<div class="pictures" data-id="${id}"></div>`}
<details><summary>The row's fields, from ${after.place}</summary>${text(JSON.stringify(after.data, null, 1), most)}</details>
<div class="sides">${before && side(before, titles[0])}${side(after, titles[1])}</div></article>`;
}

function choice(
  label: string,
  name: string,
  options: readonly [value: string | number, words: string | false][],
): Markup {
  const offered = options.map(([value, words]) => words && markup`<option value="${value}">${words}</option>`);
  return markup`<label>${label} <select name="${name}" autocomplete="off">${offered}</select></label>`;
}

/** The section of evaluated rows, which is empty if the run has stored none under its present rewards. */
export function rowBrowser(run: RunFacts): Markup {
  const { rowSteps, chosen, shownStep } = run;
  const [first, newest] = [rowSteps[0], rowSteps.at(-1)];
  if (first === undefined || newest === undefined || shownStep === undefined) return markup``;
  const [isPaired, score] = [shownStep > first, run.rowScore()];
  const views = [...new Set([shownStep, newest])].map((step) => {
    const columns = columnsAt(run, step);
    const all = pairsAt(run, step, columns);
    const kept = new Set(byUrgency(all).slice(0, MOST_ROWS));
    return { step, columns, pairs: all.filter((pair) => kept.has(pair)) };
  });
  const pairs = views.flatMap((view) => view.pairs);
  const { pictures, isCut } = picturesOf(run, pairs);
  const most = Math.min(LONGEST_TEXT, Math.floor(CHARACTERS / 4 / pairs.length));
  const titleOf = (step: number): string => {
    const role = step === chosen?.step ? ", the best checkpoint" : step === newest ? ", the last evaluation" : "";
    return step === 0 ? "Before training" : `Step ${fixed(step, 0)}${role}`;
  };
  const templates = views.map((view) => {
    const layout = { titles: [first, view.step].map(titleOf), score, most, pictures };
    return markup`<template data-step="${view.step}"><div>${groupTables(run, view.step, view.columns)}</div>
${view.pairs.map((pair) => rowView(pair, layout))}</template>`;
  });
  const images = Array.from(
    pictures.values(),
    ({ id, images: own }) =>
      markup`<template id="${id}">${own.map((image, i) => picture(image, `${id}-${i}`, []))}</template>`,
  );
  const step = choice(
    "Evaluation",
    "step",
    views.map((view) => [view.step, titleOf(view.step)]),
  );
  const show = choice("Show", "show", [
    ["all", "All rows"],
    ["worse", isPaired && "Got worse"],
    ["better", isPaired && "Got better"],
    ["same", isPaired && "Scored the same"],
    ["wrong", "Accuracy below 1"],
  ]);
  const sort = choice("Sort by", "sort", [
    ["row", "Row number"],
    ["loss", isPaired && "Largest loss"],
    ["gain", isPaired && "Largest gain"],
    ["worst", `Worst ${score.name}`],
    ["best", `Best ${score.name}`],
  ]);
  const count = run.rows(shownStep).length;
  const notes = sentences(
    "The model's greedy response to each row that it was evaluated on. Rows count from 0.",
    count > MOST_ROWS &&
      `Of ${counted(count, "row")}, this page holds ${fixed(MOST_ROWS, 0)}: first those that got worse, then those that are wrong.`,
    isCut && `It has room for the images of ${counted(pictures.size, "row")}, beginning with those that got worse.`,
    markKey(pairs.flatMap(({ before, after }) => [...(before?.marks ?? []), ...(after.marks ?? [])])),
  );
  return markup`<section id="rows"><h2>${capitalised(nameOfRows(run.config.rows))}</h2><p>${notes}</p><div class="breakdown"></div>
<div class="controls"><label class="wide">Search prompts, fields and responses <input type="search" name="words" autocomplete="off"></label>
${views.length > 1 && step}${show}${sort}<output></output></div><div class="found"></div><button class="more">Show more</button>
${templates}${images}</section>`;
}
