/** The charts of one run. */
import { isDeepStrictEqual } from "node:util";
import { nameOfRows } from "../../run/format.js";
import { after, type History, SPIKE, upTo } from "../history.js";
import { timeUnit } from "../number-text.js";
import { type Chart, colourOf, inUnit, type Line, timeLabel, withAverages } from "../page/chart.js";
import { GSS, nameOfScoredRows } from "../terms.js";
import type { RunFacts } from "./run-facts.js";

const EARLIER_COLOUR = "#9aa3af";

/** A chart by step. If the rewards were edited, each line is cut in two there, since its parts cannot be compared. */
function stepChart({ editedAt }: RunFacts, title: string, whole: Line[], note?: string): Chart {
  if (editedAt < 0) return { title, note, xLabel: "step", lines: whole };
  const lines = whole.flatMap((line) => [
    { ...line, ...upTo(line, editedAt), name: `${line.name}, earlier rewards`, colour: EARLIER_COLOUR },
    { ...line, ...after(line, editedAt) },
  ]);
  const edited = `The rewards were edited after step ${editedAt}, so the grey lines cannot be compared with the others.`;
  return { title, note: [note, edited].filter(Boolean).join(" "), xLabel: "step", lines };
}

/** `names` has each line's name in the legend, and its metric. */
function metricChart(run: RunFacts, title: string, names: readonly [string, string][], note?: string): Chart {
  const lines = names.map(([name, metric], i) => ({ name, colour: colourOf(i), ...run.history.metric(metric) }));
  const chart = stepChart(run, title, lines, note);
  return { ...chart, lines: chart.lines.map(withAverages) };
}

function evaluationChart(run: RunFacts, title: string, names: readonly string[]): Chart {
  const lines = names.map(
    (name, i): Line => ({ name, colour: colourOf(i + 2), style: "dots", ...run.history.evaluation(name) }),
  );
  const rows = names.length > 1 ? nameOfRows(run.config.rows) : nameOfScoredRows(run.config, names[0] ?? "");
  return stepChart(run, title, lines, `On ${rows}, decoded greedily.`);
}

export function progressCharts(run: RunFacts): Chart[] {
  const { history, metric: score } = run;
  const headline = history.metrics.has("reward") ? "reward" : "loss";
  const ofSets = [...history.evaluations.keys()].filter((name) => name.endsWith(`/${score}`));
  // The first set's metrics are logged both with and without its name, and should be drawn once.
  const isListed = ofSets.some((name) => isDeepStrictEqual(history.evaluation(name), history.evaluation(score)));
  const unit = timeUnit(history.seconds);
  return [
    metricChart(run, `Training ${headline}`, [[headline, headline]]),
    evaluationChart(run, `Evaluation ${score}`, isListed ? ofSets : [score, ...ofSets]),
  ].flatMap((chart) => [
    { ...chart, title: `${chart.title} by step` },
    {
      title: `${chart.title} by time`,
      note: "Time counts steps only, not evaluating or saving.",
      xLabel: timeLabel(unit),
      lines: chart.lines.map((line) => inUnit({ ...line, ...history.overTime(line) }, unit)),
    },
  ]);
}

function spikeChart(history: History): Chart {
  const scores = history.spikeScores();
  const ends = scores.x.filter((_, i) => i === 0 || i === scores.x.length - 1);
  return {
    title: "Gradient spikes",
    note: `A step's gradient norm over the run's mean. ${GSS} counts the steps above the dashed line, and those whose gradient was not finite.`,
    xLabel: "step",
    lines: [
      { name: "spike score", colour: colourOf(0), ...scores },
      { name: "spike", colour: "#c7362f", style: "dashed", x: ends, y: ends.map(() => SPIKE) },
    ],
  };
}

export function signalCharts(run: RunFacts): Chart[] {
  const { history } = run;
  const rewards = history.rewardNames.map((name): [string, string] => [name, `rewards/${name}/mean`]);
  return [
    spikeChart(history),
    metricChart(
      run,
      "Reward variance between and within thoughts",
      Object.entries({ between: "variance/between", within: "variance/within" }),
      "Between is how much a prompt's thoughts differ in value, and within is how much the answers to one thought differ. The larger within is, the more further answers help.",
    ),
    metricChart(
      run,
      "What the groups can teach",
      Object.entries({
        NoZeroRate: "no_zero_rate",
        "flat groups": "frac_reward_zero_std",
        inconsistency: "inconsistency_rate",
      }),
      `A group is all the responses to one prompt. NoZeroRate is the share of groups that earned some accuracy reward, and a flat group's rewards were all equal.${history.metrics.has("inconsistency_rate") ? " Inconsistency is the share of answers pushed the other way from their thought." : ""}`,
    ),
    metricChart(run, "Each reward", rewards.length > 1 ? rewards : []),
  ];
}

/** A chart of each metric as it was logged, with no average. */
export function everyChart(run: RunFacts): Chart[] {
  const { metrics, evaluations } = run.history;
  return [
    ...Array.from(metrics, ([name, curve]) => stepChart(run, name, [{ name, colour: colourOf(0), ...curve }])),
    ...Array.from(evaluations.keys(), (name) => evaluationChart(run, `Evaluation ${name}`, [name])),
  ];
}
