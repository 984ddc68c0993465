/**
 * Prints a comparison's tables as Markdown, and a row for each pair of arms that is named. Equal time for a pair is the
 * longest that all of its own runs reached.
 *
 *     npx jiti scripts/study-tables.ts FOLDER [ARM:BASELINE]...
 */
import { must } from "../dist/base/errors.js";
import { largest } from "../dist/base/numbers.js";
import { readStudy } from "../dist/records/study.js";
import { type ArmRuns, cell, comparisonTables, readArms, type SeedRun, tabulate } from "../dist/report/comparison.js";
import { signed } from "../dist/report/figures.js";
import { estimate } from "../dist/variance/interval.js";

const [folder, ...pairs] = process.argv.slice(2);
const study = folder && readStudy(folder);
if (!study) throw new Error("Usage: study-tables.ts FOLDER [ARM:BASELINE]...");
const { metric } = study;
const arms = readArms(folder, study);

function print([header = [], ...rows]: string[][]): void {
  for (const row of [header, header.map(() => "---"), ...rows]) console.log(`| ${row.join(" | ")} |`);
  console.log();
}

function armNamed(name: string | undefined): ArmRuns {
  const arm = arms.find((each) => each.name === name);
  if (!arm) throw new Error(`No arm is named ${name}.`);
  return arm;
}

function pairRow(pair: string): string[] {
  const [armName, baselineName] = pair.split(":");
  const [arm, baseline] = [armNamed(armName), armNamed(baselineName)];
  const { atEqualSteps, atEqualTime } = must(tabulate([baseline, arm], metric).arms[1]);
  const ratios = arm.finished.map(
    ({ seed, history }) =>
      history.seconds / (baseline.finished.find((run) => run.seed === seed)?.history.seconds ?? NaN),
  );
  const differences = [atEqualSteps, atEqualTime].map(({ difference }) => cell(difference, 3, signed));
  return [`${arm.name} − ${baseline.name}`, ...differences, cell(estimate(ratios), 2)];
}

function over(figure: (run: SeedRun) => number, digits: number): string[] {
  return arms.map(({ finished }) => cell(estimate(finished.map(figure)), digits));
}

const { scores, costs } = comparisonTables(tabulate(arms, metric));
const starts = ["at step 0", ...over((run) => must(run.scores.y[0]), 3)];
const spikes = ["highest spike score", ...over(({ history }) => largest(history.spikeScores().y), 1)];
print(scores.map(([name, , atSteps, , atTime], i) => [name, starts[i], atSteps, atTime].map(String)));
print(costs.map((row, i) => [...row, must(spikes[i])]));
if (pairs.length > 0) print([["pair", "at equal steps", "at equal time", "ratio of times"], ...pairs.map(pairRow)]);
