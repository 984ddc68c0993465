/** The charts of one run. */
import { isDeepStrictEqual } from "node:util";
import { timeUnit } from "../figures.js";
import { type History, SPIKE } from "../history.js";
import { type Chart, colourOf, inUnit, type Line, timeLabel, withAverages } from "../page/chart.js";
import { GSS } from "../page/glossary.js";

/** `names` has each line's name in the legend, and its metric. */
function metricChart(history: History, title: string, names: readonly [string, string][], note?: string): Chart {
  const lines = names.map(([name, metric], i) =>
    withAverages({ name, colour: colourOf(i), ...history.metric(metric) }),
  );
  return { title, note, xLabel: "step", lines };
}

function evaluationChart(history: History, title: string, names: readonly string[]): Chart {
  const lines = names.map(
    (name, i): Line => ({ name, colour: colourOf(i + 2), style: "dots", ...history.evaluation(name) }),
  );
  return { title, note: "On held-out rows, decoded greedily.", xLabel: "step", lines };
}

export function progressCharts(history: History, score: string): Chart[] {
  const headline = history.metrics.has("reward") ? "reward" : "loss";
  const ofSets = [...history.evaluations.keys()].filter((name) => name.endsWith(`/${score}`));
  // A first set that has a name is logged under both.
  const isListed = ofSets.some((name) => isDeepStrictEqual(history.evaluation(name), history.evaluation(score)));
  const unit = timeUnit(history.seconds);
  return [
    metricChart(history, `Training ${headline}`, [[headline, headline]]),
    evaluationChart(history, `Evaluation ${score}`, isListed ? ofSets : [score, ...ofSets]),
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

export function signalCharts(history: History): Chart[] {
  const rewards = history.rewardNames.map((name): [string, string] => [name, `rewards/${name}/mean`]);
  return [
    spikeChart(history),
    metricChart(
      history,
      "Reward variance between and within thoughts",
      Object.entries({ between: "variance/between", within: "variance/within" }),
      "Between is how much a prompt's thoughts differ in value, and within is how much the answers to one thought differ. The larger within is, the more further answers help.",
    ),
    metricChart(
      history,
      "What the groups can teach",
      Object.entries({
        NoZeroRate: "no_zero_rate",
        "flat groups": "frac_reward_zero_std",
        inconsistency: "inconsistency_rate",
      }),
      "A group is all the answers to one prompt. These are the shares of groups that earned some accuracy reward, of groups whose rewards were all equal, and of answers pushed the other way from their thought.",
    ),
    metricChart(history, "Each reward", rewards.length > 1 ? rewards : []),
  ];
}

/** The values as they were logged, with no average. */
export function everyChart(history: History): Chart[] {
  return [
    ...[...history.metrics].map(([name, curve]) => ({
      title: name,
      xLabel: "step",
      lines: [{ name, colour: colourOf(0), ...curve }],
    })),
    ...[...history.evaluations.keys()].map((name) => evaluationChart(history, `Evaluation ${name}`, [name])),
  ];
}
