/** The error of the thought advantage against M and K, with many answers' mean as a thought's true value. */
import { standardise } from "../../dist/objective/advantages.js";
import { thoughtAdvantageVariance } from "../../dist/objective/variance/formulas.js";
import { type Chart, colourOf } from "../../dist/report/page/chart.js";
import { must } from "../../dist/util/errors.js";
import { deviation, largest, mean, range } from "../../dist/util/numbers.js";
import { Draws } from "../../dist/util/random.js";
import type { ValuesRecord } from "./records.js";

const [GROUPS, TRIALS] = [8, 40];
/** Where true values lie closer, their standardised order is mostly the noise of the answers that stand for the truth. */
export const LEAST_SPREAD = 0.1;
const SWEEPS = {
  "answers a thought, with 4 thoughts": [1, 2, 4, 8, 16].map((answers) => ({ thoughts: 4, answers, x: answers })),
  "thoughts, with 4 answers each": [3, 4, 8, 16].map((thoughts) => ({ thoughts, answers: 4, x: thoughts })),
};

export interface Errors {
  thoughts: number;
  answers: number;
  measured: number;
  formula: number;
}

/** The errors are means over groups of thoughts, drawn from each prompt's, and over answers drawn from each thought's. */
export function errorsAt(record: ValuesRecord, thoughts: number, answers: number): Errors {
  const [picks, draws] = [new Draws(["thoughts"]), new Draws(["answers"])];
  const groups = record.right
    .flatMap((counts) =>
      range(GROUPS).map(() => {
        const shuffled = counts
          .map((count) => ({ count, sortKey: picks.uniform() }))
          .sort((a, b) => a.sortKey - b.sortKey);
        return shuffled.slice(0, thoughts).map(({ count }) => count / record.answers);
      }),
    )
    .filter((values) => deviation(values) >= LEAST_SPREAD);
  const squaredError = (values: number[]): number => {
    const truth = standardise(values, "group");
    const seen = values.map((value) => mean(range(answers).map(() => Number(draws.uniform() < value))));
    return mean(standardise(seen, "group").map((advantage, k) => (advantage - must(truth[k])) ** 2));
  };
  const predicted = (values: number[]): number[] =>
    thoughtAdvantageVariance(
      values,
      values.map((value) => value * (1 - value)),
      answers,
    );
  return {
    thoughts,
    answers,
    measured: mean(groups.flatMap((values) => range(TRIALS).map(() => squaredError(values)))),
    formula: mean(groups.flatMap(predicted)),
  };
}

export function theorem(record: ValuesRecord): { table: string[][]; charts: Chart[] } {
  const sweeps = Object.entries(SWEEPS).map(([xLabel, shapes]) => ({
    xLabel,
    points: shapes.map(({ thoughts, answers, x }) => ({ x, ...errorsAt(record, thoughts, answers) })),
  }));
  const all = [...new Map(sweeps.flatMap(({ points }) => points).map((at) => [`${at.thoughts} × ${at.answers}`, at]))];
  const kinds = ["measured", "formula"] as const;
  const top = 1.1 * largest(all.flatMap(([, at]) => [at.measured, at.formula]));
  return {
    table: [
      ["K × M", ...all.map(([shape]) => shape)],
      ...kinds.map((kind) => [kind, ...all.map(([, at]) => at[kind].toFixed(2))]),
    ],
    charts: sweeps.map(({ xLabel, points }) => ({
      title: "Squared error of the thought advantage",
      note: "Means over groups of thoughts on word problems.",
      xLabel,
      yRange: [0, top],
      lines: kinds.map((name, i) => ({
        name,
        colour: colourOf(i),
        x: points.map(({ x }) => x),
        y: points.map((at) => at[name]),
      })),
    })),
  };
}
