/**
 * Prints a comparison's scores and costs as Markdown.
 *
 *     npx jiti scripts/study-tables.ts FOLDER
 */

import { cell, comparisonTables, readArms, type SeedRun, tabulate } from "../dist/report/comparison.js";
import { estimate } from "../dist/report/interval.js";
import { readStudy } from "../dist/run/study.js";
import { must } from "../dist/util/errors.js";
import { largest } from "../dist/util/numbers.js";
import { printTable } from "./markdown.js";

const folder = process.argv[2];
const study = folder && readStudy(folder);
if (!study) throw new Error("Usage: study-tables.ts FOLDER");
const arms = readArms(folder, study);

function over(figure: (run: SeedRun) => number, digits: number): string[] {
  return arms.map(({ finished }) => cell(estimate(finished.map(figure)), digits));
}

const { scores, costs } = comparisonTables(tabulate(arms, study.metric));
const starts = ["at step 0", ...over((run) => must(run.scores.y[0]), 3)];
const spikes = ["highest spike score", ...over(({ history }) => largest(history.spikeScores().y), 1)];
printTable(scores.map(([name, , atSteps, , atTime], i) => [name, starts[i], atSteps, atTime].map(String)));
printTable(costs.map((row, i) => [...row, must(spikes[i])]));
