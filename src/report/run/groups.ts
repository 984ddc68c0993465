/** The evaluation's score by kind of row: by each column of the data that has few values. */
import { hash } from "node:crypto";
import { isFlat } from "../../objective/advantages.js";
import type { EvaluatedRow } from "../../run/evaluated-rows.js";
import { present } from "../../scoring/metrics.js";
import { mean, sum } from "../../util/numbers.js";
import { chanceOfSpread } from "../interval.js";
import { counted, fixed, MISSING } from "../number-text.js";
import { code, type Markup, markup, sentences, table } from "../page/markup.js";
import { capitalised, listed } from "../terms.js";
import { type RunFacts, rowKey } from "./run-facts.js";

const MOST_VALUES = 30;
/** A column with a longer value holds texts, and not the names of kinds. */
const LONGEST_VALUE = 100;
const NAMED_GROUPS = 5;
const OPEN_COLUMNS = 3;
const NO_VALUE = "(none)";

/** The rows that have one value in a column. */
export interface Group {
  /** Names the group in the page, alike for every evaluation. */
  id: string;
  value: string;
  rows: ReadonlySet<EvaluatedRow>;
  /** The scores of those rows that have one. */
  scores: number[];
}

export interface Column {
  name: string;
  /** The worst group comes first. */
  groups: Group[];
  /** The chance that the groups' scores would differ this much by noise alone. */
  chance: number;
  /** Set if the groups are the run's evaluation sets, and not the values of a field. */
  isOfSets?: true;
}

/** A row's fields as text, with those of a nested object under names such as `extra_info.kind`. */
function fieldsOf(data: object, prefix = ""): [name: string, value: string][] {
  return Object.entries(data).flatMap(([key, value]: [string, unknown]): [string, string][] => {
    if (value === null || value === "") return [];
    if (typeof value === "object" && !Array.isArray(value)) return fieldsOf(value, `${prefix}${key}.`);
    return [[prefix + key, typeof value === "string" ? value.trim() : JSON.stringify(value)]];
  });
}

/** Splits rows by their `values`, unless those are too many or too long to be kinds. */
function columnOf(run: RunFacts, name: string, rows: readonly EvaluatedRow[], values: readonly string[]): Column[] {
  const distinct = [...new Set(values)];
  if (distinct.length < 2 || distinct.length > Math.min(MOST_VALUES, rows.length / 2)) return [];
  if (distinct.some(({ length }) => length > LONGEST_VALUE)) return [];
  const { of, sign } = run.rowScore();
  const groups = distinct.map((value): Group => {
    const own = rows.filter((_, i) => values[i] === value);
    const id = hash("sha256", JSON.stringify([name, value])).slice(0, 10);
    return { id, value, rows: new Set(own), scores: present(own.map(of)) };
  });
  const rank = ({ scores }: Group): number => (scores.length > 0 ? sign * mean(scores) : Infinity);
  groups.sort((a, b) => rank(a) - rank(b) || b.rows.size - a.rows.size || a.value.localeCompare(b.value, "en"));
  const chance = chanceOfSpread(groups.map(({ scores }) => scores).filter(({ length }) => length > 0));
  return [{ name, groups, chance }];
}

/** The columns of the set that the run's score is taken from, beginning with the one that tells most about the score. */
export function columnsAt(run: RunFacts, step: number): Column[] {
  const [all, { set }] = [run.rows(step), run.rowScore()];
  const rows = all.filter((row) => row.set === set);
  const fields = rows.map(({ data }) => new Map(fieldsOf(data)));
  const counts = new Map<string, number>();
  for (const own of fields) for (const name of own.keys()) counts.set(name, (counts.get(name) ?? 0) + 1);
  // A field that one row alone has, such as a key of its gold answer, is no column.
  const columns = [...counts]
    .filter(([, count]) => count > 1)
    .flatMap(([name]) =>
      columnOf(
        run,
        name,
        rows,
        fields.map((own) => own.get(name) ?? NO_VALUE),
      ),
    );
  const sets = columnOf(
    run,
    "evaluation set",
    all,
    all.map((row) => row.set ?? NO_VALUE),
  );
  return [
    ...columns.sort((a, b) => a.chance - b.chance || b.groups.length - a.groups.length),
    ...sets.map((column): Column => ({ ...column, isOfSets: true })),
  ];
}

/** Writes a score as "3 of 24" where every row of the run's evaluation scores 0 or 1, and otherwise as a mean. */
function scoreWriter(run: RunFacts, step: number): (scores: readonly number[]) => string {
  const all = present([run.rowSteps[0] ?? step, step].flatMap((at) => run.rows(at).map(run.rowScore().of)));
  const isCount = all.every((score) => score === 0 || score === 1);
  return (scores) => {
    if (scores.length === 0) return MISSING;
    return isCount ? `${fixed(sum(scores), 0)} of ${fixed(scores.length, 0)}` : fixed(mean(scores));
  };
}

/** The groups of a column that score worse than all its rows together. */
function laggards(run: RunFacts, { groups }: Column): Group[] {
  const overall = mean(groups.flatMap(({ scores }) => scores));
  if (isFlat(groups.filter(({ scores }) => scores.length > 0).map(({ scores }) => mean(scores)))) return [];
  return groups.filter(({ scores }) => run.rowScore().sign * (mean(scores) - overall) < 0);
}

/** Names the worst groups of the most telling column, unless no group lags behind the others. */
export function worstGroups(run: RunFacts): Markup | undefined {
  const step = run.shownStep;
  if (step === undefined) return undefined;
  const columns = columnsAt(run, step).filter(({ isOfSets }) => !isOfSets);
  const [column] = columns;
  const worst = column ? laggards(run, column) : [];
  if (!column || worst.length === 0) return undefined;
  const [{ name }, written] = [run.rowScore(), scoreWriter(run, step)];
  const named = worst.slice(0, NAMED_GROUPS);
  const others = column.groups.slice(named.length).flatMap(({ scores }) => scores);
  // The column is picked for its differences, so the test must hold for all columns at once (Bonferroni).
  const isSure = column.chance < 0.05 / columns.length;
  const scores = listed(named.map((group) => `${written(group.scores)} for ${JSON.stringify(group.value)}`));
  return sentences(
    isSure
      ? markup`<b>Some kinds of row do worse than others.</b>`
      : markup`<b>The kinds of row differ by no more than noise could explain.</b>`,
    markup`By ${code(column.name)}, ${name} ${step === 0 ? "before training" : `at step ${fixed(step, 0)}`} is ${scores}, against ${written(others)} for the other rows.`,
  );
}

/** A table for each column, whose buttons filter the rows. */
export function groupTables(run: RunFacts, step: number, columns: readonly Column[]): Markup {
  if (columns.length === 0) return markup``;
  const [{ name, of }, written, [first = step]] = [run.rowScore(), scoreWriter(run, step), run.rowSteps];
  const earlier = new Map(run.rows(first).map((row) => [rowKey(row), of(row)]));
  const steps = [...new Set([first, step])].map((at) => (at === 0 ? "before" : `step ${fixed(at, 0)}`));
  const tables = columns.map((column) => {
    const worst = laggards(run, column);
    const rows = column.groups.map((group) => [
      markup`<button value="${group.id}" title="${column.name} is ${group.value}">${group.value}</button>`,
      fixed(group.rows.size, 0),
      ...(first < step ? [written(present(Array.from(group.rows, (row) => earlier.get(rowKey(row)))))] : []),
      worst.includes(group) ? markup`<b class="down">${written(group.scores)}</b>` : written(group.scores),
    ]);
    return table([[column.name, "rows", ...steps], ...rows]);
  });
  const rest = tables.slice(OPEN_COLUMNS);
  return markup`<h3>${capitalised(name)} by kind of row</h3>
<p class="help">The worst groups come first, and those below the mean are red. Press a value to see only its rows, and again to see all.</p>
<div class="groups">${tables.slice(0, OPEN_COLUMNS)}</div>
${rest.length > 0 && markup`<details><summary>${counted(rest.length, "more column")}</summary><div class="groups">${rest}</div></details>`}`;
}
