/** docs/results.md and its plots, as they follow from results/. */
import { readFileSync } from "node:fs";
import { cell } from "../../dist/report/comparison.js";
import { estimate } from "../../dist/report/interval.js";
import { signed } from "../../dist/report/number-text.js";
import { plot } from "../../dist/report/plot.js";
import { must } from "../../dist/util/errors.js";
import { markdownTable } from "../markdown.js";
import { claimsTable } from "./claims.js";
import { gradientsChart, gradientsTable } from "./gradients.js";
import { ratesTable, timesTable } from "./rates.js";
import { type GradientsRecord, readRecord, type StudyRecord, type ValuesRecord } from "./records.js";
import { type SignalRecord, signalTable } from "./signal.js";
import { atEnd, Study } from "./study.js";
import { theorem } from "./theorem.js";

const PAGE = "docs/results.md";
const TASKS = ["quickstart", "products", "svamp", "manipulation"];
const RATE_TASKS = [
  "quickstart",
  "quickstart-new-seeds",
  "calculator",
  "calculator-new-seeds",
  "bfcl",
  "signs",
  "sort",
];
const SHAPES = ["T4A1", "T16A1", "T4A4", "auto"];
const WEIGHT_AND_BRANCHING = [
  ["The weight, with one answer", "MA-M1", "T4A1"],
  ["The weight, with four answers", "T4A4", "T4A4-tokens"],
  ["Four answers, with GRPO's weight", "T4A4-tokens", "T4A1"],
  ["Four answers, with GRPO-MA's weight", "T4A4", "MA-M1"],
] as const;

/** Reads the record with this suffix of each task that has one. */
function byTask<Stored, Made>(suffix: string, make: (record: Stored) => Made): Record<string, Made> {
  const found = TASKS.map((task) => [task, readRecord<Stored>(task + suffix)] as const);
  return Object.fromEntries(found.flatMap(([task, record]) => (record ? [[task, make(record)]] : [])));
}

/** Gives the content of each file by its path. A table of the page stands under a comment with its name. */
export function resultFiles(): Record<string, string> {
  const studies = byTask("", (record: StudyRecord) => new Study(record));
  const gradients = byTask("-gradients", (record: GradientsRecord) => record);
  const values = theorem(must(readRecord<ValuesRecord>("svamp-values")));
  const studyOf = (name: string): Study => new Study(must(readRecord<StudyRecord>(name)));
  const rates = Object.fromEntries(RATE_TASKS.map((task) => [task, studyOf(`rate-${task}`)]));
  const withAuto = Object.entries(studies).filter(([task]) => task !== "manipulation");
  const tables: Record<string, string[][]> = {
    ...Object.fromEntries(Object.entries(studies).map(([task, study]) => [task, study.table()])),
    rates: ratesTable(rates),
    times: timesTable(rates),
    signal: signalTable(must(readRecord<SignalRecord>("signal"))),
    teacher: studyOf("teacher").timeTable(),
    auto: [
      ["task", "best fixed shape", "`auto` − that", "standard error", "within it, or above"],
      ...withAuto.map(([task, study]) => [task, ...study.autoAgainstBest()]),
    ],
    weight: [
      ["what is added", "arms", "gain at equal steps"],
      ...WEIGHT_AND_BRANCHING.map(([change, arm, other]) => [
        change,
        `${arm} − ${other}`,
        cell(estimate(must(studies.products).lead(arm, other, atEnd)), 3, signed),
      ]),
    ],
    gradients: gradientsTable(gradients),
    theorem: values.table,
    claims: claimsTable(studies),
  };
  return {
    [PAGE]: readFileSync(PAGE, "utf8").replace(
      /^<!-- (\w+) -->\n(?:\|.*\n)*/gm,
      (_, name: string) => `<!-- ${name} -->\n${markdownTable(must(tables[name]))}`,
    ),
    "docs/images/shapes.svg": plot(withAuto.map(([task, study]) => study.chart(task, SHAPES))),
    "docs/images/gradients.svg": plot(Object.entries(gradients).map(([task, record]) => gradientsChart(task, record))),
    "docs/images/theorem.svg": plot(values.charts),
  };
}
