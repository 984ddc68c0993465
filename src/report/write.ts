/** Writes the report of a run or a comparison. */
import { existsSync, readFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { RunFolder } from "../run/run-folder.js";
import { readStudy, runPath } from "../run/study.js";
import { blame, UserError } from "../util/errors.js";
import { writeText } from "../util/files.js";
import { option, phrase } from "../util/phrase.js";
import { type Comparison, readArms, tabulate } from "./comparison.js";
import { comparisonPage, scoreCharts } from "./comparison-page.js";
import { REPORT_FILE } from "./page/page.js";
import { plot } from "./plot.js";
import { runPage } from "./run/run-page.js";

export interface Report {
  /** The HTML file. */
  report: string;
  /** For a comparison with a finished run: the SVG file of its scores. */
  plot?: string;
  comparison?: Comparison;
}

const HTML = /\.html?$/i;

/** What every page and every plot that this file writes contains. */
const OWN_MARK = /· grpo-ma<\/title>|<clipPath id="area">/;

function write(path: string, text: string): string {
  blame(`Cannot write ${path}`, () => writeText(path, text));
  return path;
}

/** A report may replace an earlier report, and no other file. */
function refuseToReplace(path: string): void {
  if (!existsSync(path) || OWN_MARK.test(blame(`Cannot write ${path}`, () => readFileSync(path, "utf8")))) return;
  throw new UserError(phrase`${path} already exists and is not a report. Choose another ${option("out")}.`, {
    code: "OUT_EXISTS",
  });
}

/** Writes one offline page on a run or a comparison, finished or not. It needs no model. */
export function writeReport(folder: string, out = join(folder, REPORT_FILE)): Report {
  if (!HTML.test(out)) throw new UserError(`The report's name must end in .html, which ${out} does not.`);
  const path = resolve(out);
  const study = readStudy(folder);
  const plotPath = path.replace(HTML, ".svg");
  if (path !== resolve(folder, REPORT_FILE))
    for (const file of study ? [path, plotPath] : [path]) refuseToReplace(file);
  if (!study) {
    const config = new RunFolder(folder).config();
    if (!config) throw new UserError(`${folder} is not the folder of a run or a comparison.`);
    return { report: write(path, runPage(folder, config, dirname(path))) };
  }
  const arms = readArms(folder, study);
  const comparison = tabulate(arms, study.metric);
  const charts = scoreCharts(arms, study.metric);
  return {
    report: write(path, comparisonPage(folder, arms, comparison, dirname(path))),
    ...(charts[0]?.lines.some(({ x }) => x.length > 0) && { plot: write(plotPath, plot(charts)) }),
    comparison,
  };
}

/** Writes the page of each run that a comparison has begun, so that its links lead to pages as new as its own. */
export function writeRunReports(folder: string): void {
  const { arms = [], seeds = [] } = readStudy(folder) ?? {};
  const runs = arms.flatMap(({ name }) => seeds.map((seed) => join(folder, runPath(name, seed))));
  for (const run of runs) if (new RunFolder(run).config()) writeReport(run);
}
