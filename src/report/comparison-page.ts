/** The report of a comparison. */
import { existsSync } from "node:fs";
import { basename, join, resolve } from "node:path";
import { largest, mean } from "../util/numbers.js";
import { type ArmRuns, type Comparison, comparisonTables, type SeedRun } from "./comparison.js";
import { type Curve, SPIKE } from "./history.js";
import { estimate } from "./interval.js";
import { fixed, MISSING, timeUnit } from "./number-text.js";
import {
  CHART_HELP,
  type Chart,
  chartGrid,
  colourOf,
  inUnit,
  type Line,
  timeLabel,
  withAverages,
} from "./page/chart.js";
import { type Markup, markup, table } from "./page/markup.js";
import { linkTo, page, REPORT_FILE } from "./page/page.js";
import { methodOf, SFT, sampledTrees } from "./sampled-trees.js";
import { GSS, glossary, TERMS } from "./terms.js";

/** This many of a run's trees are enough to show their shape. */
const FEW_TREES = 16;

type CurveOf = (run: SeedRun) => Curve;

/** The mean over an arm's finished runs, at the steps that all of them logged. */
function armLine({ name, finished }: ArmRuns, index: number, curveOf: CurveOf, hasBand: boolean): Line {
  const curves = finished.map(curveOf).map(({ x, y }) => new Map(x.map((step, i) => [step, y[i]])));
  const points = [...(curves[0]?.keys() ?? [])]
    .map((step) => ({ step, values: curves.map((curve) => curve.get(step) ?? NaN) }))
    .filter(({ values }) => values.every(Number.isFinite));
  return {
    name,
    colour: colourOf(index),
    x: points.map(({ step }) => step),
    y: points.map(({ values }) => mean(values)),
    ...(hasBand && { style: "dots" }),
    ...(hasBand && curves.length > 1 && { margins: points.map(({ values }) => estimate(values)?.margin ?? 0) }),
  };
}

/** A chart by step, and the same chart by time, in which a step stands at the mean time that the arm's runs took to reach it. */
function byStepAndTime(arms: readonly ArmRuns[], chart: Omit<Chart, "xLabel">): Chart[] {
  const unit = timeUnit(largest(arms.flatMap(({ finished }) => finished.map(({ history }) => history.seconds))));
  const timed = chart.lines.map((line, i) => {
    const secondsAt = (step: number): number =>
      mean(arms[i]?.finished.map(({ history }) => history.secondsAt(step)) ?? []);
    return inUnit({ ...line, x: line.x.map(secondsAt) }, unit);
  });
  return [
    { ...chart, title: `${chart.title} by step`, xLabel: "step", interpolates: true },
    {
      ...chart,
      title: `${chart.title} by time`,
      note: `${chart.note} A step stands at the mean time that its arm took to reach it.`,
      xLabel: timeLabel(unit),
      lines: timed,
      interpolates: true,
    },
  ];
}

export function scoreCharts(arms: readonly ArmRuns[], metric: string): Chart[] {
  // An interval from two or three seeds can be far wider than any score, so the scores set the range.
  const scores = arms.flatMap(({ finished }) => finished.flatMap((run) => run.scores.y));
  const [low, high] = [-largest(scores.map((score) => -score)), largest(scores)];
  const margin = 0.08 * (high - low || Math.max(1, Math.abs(high)));
  return byStepAndTime(arms, {
    title: `Evaluation ${metric}`,
    note: "Means over seeds, with 95% intervals.",
    lines: arms.map((arm, i) => armLine(arm, i, (run) => run.scores, true)),
    yRange: [low - margin, high + margin],
  });
}

function trainingCharts(arms: readonly ArmRuns[]): Chart[] {
  const averaged = (title: string, metric: string, meaning = ""): Chart => ({
    title,
    note: `${meaning} Means over seeds.`.trim(),
    xLabel: "step",
    lines: arms.map((arm, i) => withAverages(armLine(arm, i, ({ history }) => history.metric(metric), false))),
  });
  const spikes = arms.map(({ name, finished }, i): Line => {
    const highest = new Map<number, number>();
    for (const { x, y } of finished.map(({ history }) => history.spikeScores())) {
      for (const [j, step] of x.entries()) highest.set(step, Math.max(highest.get(step) ?? 0, y[j] ?? 0));
    }
    const x = [...highest.keys()].sort((a, b) => a - b);
    return { name, colour: colourOf(i), x, y: x.map((step) => highest.get(step) ?? 0) };
  });
  return [
    ...byStepAndTime(arms, averaged("Training reward", "reward")),
    averaged("Reward variance between thoughts", "variance/between", "How much a prompt's thoughts differ in value."),
    averaged(
      "Reward variance within thoughts",
      "variance/within",
      "How much the answers to one thought differ in reward.",
    ),
    {
      title: "Gradient spikes",
      note: `The highest, over seeds, of a step's gradient norm over its run's mean. ${GSS} counts those above ${SPIKE}.`,
      xLabel: "step",
      lines: spikes,
    },
    averaged("NoZeroRate", "no_zero_rate", TERMS.NoZeroRate),
  ];
}

function armsTable(arms: readonly ArmRuns[], folder: string): Markup {
  const rows = arms.map(({ name, runs }) => {
    if (runs.some(({ config }) => config?.command === "sft")) return [name, SFT, MISSING, MISSING];
    const trees = runs.flatMap(({ path }) => sampledTrees(join(folder, path), () => {}, FEW_TREES));
    const method = methodOf(
      trees,
      runs.map(({ history }) => history),
    );
    if (!method)
      return [name, runs.some(({ history }) => history.steps > 0) ? "no trees kept" : "not begun", MISSING, MISSING];
    return [name, `${method.name}${method.splitsTurns ? ", branching after a result" : ""}`, method.K, method.M];
  });
  return table([["arm", "method", "K", "M"], ...rows]);
}

/** `linkBase` is the folder that the page is written to. */
function runsTable(arms: readonly ArmRuns[], folder: string, linkBase: string): Markup {
  const rows = arms.map(({ name, runs, finished }) => [
    name,
    ...runs.map((run) => {
      const progress = run.config ? `step ${run.history.steps} of ${run.config.maxSteps}` : "not begun";
      const state = finished.includes(run) ? fixed(run.scores.y.at(-1)) : progress;
      const report = join(folder, run.path, REPORT_FILE);
      return existsSync(report) ? markup`<a href="${linkTo(linkBase, report)}">${state}</a>` : state;
    }),
  ]);
  return table([["arm", ...(arms[0]?.runs ?? []).map(({ seed }) => `seed ${seed}`)], ...rows]);
}

export function comparisonPage(
  folder: string,
  arms: readonly ArmRuns[],
  comparison: Comparison,
  linkBase: string,
): string {
  const { scores, costs } = comparisonTables(comparison);
  const [done, all] = [arms.flatMap(({ finished }) => finished), arms.flatMap(({ runs }) => runs)];
  const apart = arms.filter(({ isApart }) => isApart).map(({ name }) => name);
  const charts = markup`${CHART_HELP}${chartGrid(scoreCharts(arms, comparison.metric))}
<h2>Cost and learning signal</h2>${table(costs)}${glossary("Tokens a step", GSS, "NoZeroRate", "Inconsistency rate")}
${chartGrid(trainingCharts(arms))}`;
  const verdict = markup`<section class="verdict">${comparison.conclusions.map((sentence) => markup`<p>${sentence}</p>`)}</section>
<p class="help">A lead is paired by seed, with a 95% interval that is widened for the number of pairs of arms. It covers the luck of
training, and not the choice of evaluation rows.</p>`;
  return page(
    basename(resolve(folder)),
    markup`<p>${done.length} of ${all.length} runs have finished${all.some(({ config }) => config?.rewardsEditedAt !== undefined) && " with their rewards unedited"}${done.length < all.length && ", and only those count"}.</p>
${comparison.conclusions.length > 0 && verdict}
<h2>Arms</h2>${armsTable(arms, folder)}${glossary("K", "M")}
<h2>Scores</h2>
<p>Means over seeds ± the 95% interval. Differences are paired by seed: one whose interval holds 0 may be chance.
A score that falls between two evaluations of a run is interpolated.
${apart.length > 0 && `SFT arms are scored at their own last step: ${apart.join(", ")}.`}</p>
${table(scores)}${done.length > 0 && charts}
<h2>Runs</h2><p>Each run's last ${comparison.metric}. A link opens the run's own report, with its rollout trees.</p>
${runsTable(arms, folder, linkBase)}`,
  );
}
