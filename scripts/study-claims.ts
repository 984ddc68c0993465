/**
 * Judges the paper's five claims by the rules of docs/results.md, and prints a Markdown table for each. FOLDER holds the
 * comparisons of recipes/studies. A row is left out if its arms have not run.
 *
 *     npx jiti scripts/study-claims.ts FOLDER
 */
import { join } from "node:path";
import { type ArmRuns, cell, readArms, type SeedRun, tabulate } from "../dist/report/comparison.js";
import { signed } from "../dist/report/figures.js";
import { valueAt } from "../dist/report/history.js";
import { type Estimate, estimate } from "../dist/report/interval.js";
import { readStudy } from "../dist/run/study.js";
import { must } from "../dist/util/errors.js";
import { mean } from "../dist/util/numbers.js";
import { printTable } from "./markdown.js";

const root = process.argv[2];
if (!root) throw new Error("Usage: study-claims.ts FOLDER");
const STUDIES = ["products", "quickstart", "trajectory", "manipulation"];

/** One seed's run of each arm, in the order that the arms were named. */
type Seed = SeedRun[];
type Score = (run: SeedRun) => number;

interface Pairing {
  study: string;
  seeds: Seed[];
  /** At equal steps, and at the longest time that these arms all reached. */
  scores: Score[];
}

const armsOf = new Map<string, ArmRuns[]>(
  STUDIES.map((name) => {
    const study = readStudy(join(root, name));
    return [name, study ? readArms(join(root, name), study) : []];
  }),
);

function pairings(names: string[], studies = STUDIES): Pairing[] {
  return studies.flatMap((study) => {
    const arms = names.flatMap((name) => must(armsOf.get(study)).filter((arm) => arm.name === name));
    const seeds = (arms[0]?.finished ?? [])
      .map(({ seed }) => arms.flatMap(({ finished }) => finished.filter((run) => run.seed === seed)))
      .filter((runs) => runs.length === names.length);
    if (seeds.length === 0) return [];
    const { steps, seconds } = tabulate(arms, "");
    const atSteps: Score = ({ scores }) => valueAt(scores, must(steps));
    const atTime: Score = ({ scores, history }) => valueAt(history.overTime(scores), must(seconds));
    return [{ study, seeds, scores: [atSteps, atTime] }];
  });
}

/** The ends of the interval, which one seed leaves open. */
function ends(value: Estimate | null): [number, number] {
  const [centre, margin] = [value?.mean ?? 0, value?.margin ?? Infinity];
  return [centre - margin, centre + margin];
}

function verdict(isFor: boolean, isAgainst: boolean): string {
  if (isFor) return "**for**";
  return isAgainst ? "**against**" : "cannot tell";
}

function aboveZero(values: number[], digits = 3): string {
  const [low, high] = ends(estimate(values));
  return `${cell(estimate(values), digits, signed)}, ${verdict(low > 0, high < 0)}`;
}

function timeRatio({ seeds }: Pairing, most: number): string {
  const ratio = estimate(seeds.map(([arm, other]) => must(arm).history.seconds / must(other).history.seconds));
  const [low, high] = ends(ratio);
  return `${cell(ratio, 2)}, ${verdict(high <= most, low > most)}`;
}

const start: Score = ({ scores }) => must(scores.y[0]);
const lead = (runs: Seed, figure: Score, at = 0): number => figure(must(runs[at])) - figure(must(runs[at + 1]));
const gain = (run: SeedRun | undefined, score: Score): number => score(must(run)) - start(must(run));

function judged({ seeds, scores }: Pairing, contrast: (runs: Seed, score: Score) => number = lead): string[] {
  return scores.map((score) => aboveZero(seeds.map((runs) => contrast(runs, score))));
}

function leads(arm: string, other: string, studies = STUDIES): string[][] {
  return pairings([arm, other], studies).map((pairing) => [pairing.study, `${arm} − ${other}`, ...judged(pairing)]);
}

function diagnosticLeads(study: string): string[] {
  const figures = [
    ["gradientSpikes", 1, "T4A1", "T4A4"],
    ["gradientSpikes", 1, "T16A1", "T4A4"],
    ["noZeroRate", 3, "T4A4", "T4A1"],
    ["noZeroRate", 3, "T16A1", "T4A4"],
  ] as const;
  return figures.map(([name, digits, ...arms]) => {
    const [pairing] = pairings(arms, [study]);
    const values = pairing?.seeds.map((runs) => lead(runs, ({ history }) => history.diagnostics()[name]));
    return values ? aboveZero(values, digits) : "no such arm";
  });
}

/** Of T4A1's mean gain. One seed's gain can be near 0, and would then swamp the mean. */
function shares({ seeds, scores }: Pairing): (Estimate | null)[] {
  return scores.map((score) => {
    const gained = mean(seeds.map((runs) => gain(runs[1], score)));
    return gained > 0 ? estimate(seeds.map((runs) => lead(runs, score) / gained)) : null;
  });
}

function shareRows(all: Pairing[]): string[][] {
  const sparse = all.find(({ study }) => study === "manipulation");
  return all.map((pairing) => [
    pairing.study,
    "(T4A4 − T4A1) / T4A1's gain",
    ...shares(pairing).map((share, i) => {
      if (!sparse || pairing === sparse) return cell(share, 2, signed);
      const [[low, high], [sparseLow, sparseHigh]] = [ends(share), ends(shares(sparse)[i] ?? null)];
      return `${cell(share, 2, signed)}, ${verdict(sparseLow > high, sparseHigh < low)}`;
    }),
  ]);
}

function section(title: string, header: string[], rows: string[][]): void {
  console.log(`## ${title}\n`);
  printTable([["study", ...header], ...rows]);
}

const BOTH = ["at equal steps", "at equal time"];
const overFew = pairings(["T4A4", "T4A1"]);

section(
  "Claim 1",
  [...BOTH, "ratio of times"],
  overFew.map((pairing) => [pairing.study, ...judged(pairing), timeRatio(pairing, 1.25)]),
);
section(
  "Claim 2",
  [...BOTH, "ratio of times"],
  pairings(["T4A4", "T16A1"]).map((pairing) => [
    pairing.study,
    ...judged(pairing, (runs, score) => lead(runs, score) + 0.1 * gain(runs[1], score)),
    timeRatio(pairing, 0.7),
  ]),
);
section(
  "Claim 3",
  ["GSS@10: T4A1 − T4A4", "T16A1 − T4A4", "NoZeroRate: T4A4 − T4A1", "T16A1 − T4A4"],
  overFew.map(({ study }) => [study, ...diagnosticLeads(study)]),
);
section(
  "Claim 4",
  ["difference", ...BOTH],
  [
    ...leads("T4A8", "T4A1"),
    ...pairings(["T4A2", "T4A1", "T4A8", "T4A4"]).map((pairing) => [
      pairing.study,
      "(T4A2 − T4A1) − (T4A8 − T4A4)",
      ...judged(pairing, (runs, score) => lead(runs, score) - lead(runs, score, 2)),
    ]),
    ...leads("T4A3", "T16A1"),
  ],
);
section("Claim 5", ["figure", ...BOTH], [...shareRows(overFew), ...leads("T4A4", "NoThink", ["manipulation"])]);
section(
  "Other pairs",
  ["difference", ...BOTH],
  [
    ["MA-M1", "T4A1"],
    ["T4A4", "MA-M1"],
    ["auto", "T4A4"],
    ["T4A4", "T16A1"],
    ["T4A4", "NoThink", "products"],
    ["T4A4 same rate", "T4A1"],
    ["T4A4 same rate", "T16A1"],
  ].flatMap(([arm = "", other = "", only]) =>
    pairings([arm, other], only ? [only] : STUDIES).map(({ study, seeds, scores }) => [
      study,
      `${arm} − ${other}`,
      ...scores.map((score) => cell(estimate(seeds.map((runs) => lead(runs, score))), 3, signed)),
    ]),
  ),
);
