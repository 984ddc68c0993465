/** The report of one run. */
import { basename, resolve } from "node:path";
import type { RunConfig } from "../run/format.js";
import { type Chart, chartGrid, colourOf, inUnit, type Line, peaks, smoothed, thinned, timeLabel } from "./chart.js";
import { duration, fixed, MISSING, timeUnit } from "./figures.js";
import { History, SPIKE } from "./history.js";
import { type Markup, markup, table } from "./markup.js";
import { page } from "./page.js";
import { treeBrowser } from "./trees.js";

const AVERAGED = "A moving average, over the faint logged values.";

/** `names` maps a legend's name to a metric. */
function metricChart(history: History, title: string, names: Record<string, string>, note?: string): Chart {
  const lines = Object.entries(names).map(([name, metric], i) => ({
    name,
    colour: colourOf(i),
    ...history.metric(metric),
  }));
  const faint = lines.map((line): Line => ({ ...line, ...thinned(line), style: "faint" }));
  return { title, note, xLabel: "step", lines: [...faint, ...lines.map((line) => ({ ...line, ...smoothed(line) }))] };
}

function evaluationChart(history: History, title: string, names: readonly string[]): Chart {
  const lines = names.map(
    (name, i): Line => ({ name, colour: colourOf(i + 2), style: "dots", ...thinned(history.evaluation(name)) }),
  );
  return { title, note: "On held-out rows, decoded greedily.", xLabel: "step", lines };
}

function progressCharts(history: History, score: string): Chart[] {
  const headline = history.metrics.has("reward") ? "reward" : "loss";
  const ofSets = [...history.evaluations.keys()].filter((name) => name.endsWith(`/${score}`));
  const unit = timeUnit(history.seconds);
  return [
    metricChart(history, `Training ${headline}`, { [headline]: headline }, AVERAGED),
    evaluationChart(history, `Evaluation ${score}`, ofSets.length > 0 ? ofSets : [score]),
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
  const scores = peaks(history.spikeScores());
  const ends = scores.x.filter((_, i) => i === 0 || i === scores.x.length - 1);
  return {
    title: "Gradient spikes",
    note: `A step's gradient norm over the run's mean. GSS@${SPIKE} counts the steps above the dashed line.`,
    xLabel: "step",
    lines: [
      { name: "spike score", colour: colourOf(0), ...scores },
      { name: "spike", colour: "#c7362f", style: "dashed", x: ends, y: ends.map(() => SPIKE) },
    ],
  };
}

function signalCharts(history: History): Chart[] {
  const rewards = [...history.metrics.keys()].flatMap((metric) => {
    const name = metric.match(/^rewards\/(.*)\/mean$/s)?.[1];
    return name === undefined ? [] : [[name, metric] as const];
  });
  return [
    spikeChart(history),
    metricChart(
      history,
      "Reward variance between and within thoughts",
      { between: "variance/between", within: "variance/within" },
      "The larger within is beside between, the more a thought gains from further answers.",
    ),
    metricChart(
      history,
      "What the groups can teach",
      { NoZeroRate: "no_zero_rate", "flat groups": "frac_reward_zero_std", inconsistency: "inconsistency_rate" },
      "Shares of groups with a success, of groups with one reward, and of answers at odds with their thought.",
    ),
    metricChart(history, "Each reward", Object.fromEntries(rewards.length > 1 ? rewards : []), AVERAGED),
  ];
}

function tiles(history: History, config: RunConfig, score: string): Markup {
  const { secondsPerStep, gradientSpikes, noZeroRate, inconsistencyRate } = history.diagnostics();
  const scores = history.evaluation(score).y;
  const shown: [string, string][] = [
    ["Steps", `${fixed(history.steps, 0)} of ${fixed(Number(config.maxSteps), 0)}`],
    [`Evaluation ${score}`, scores.length > 1 ? `${fixed(scores[0])} → ${fixed(scores.at(-1))}` : fixed(scores[0])],
    ["Training time", duration(history.seconds)],
    ["Seconds a step", fixed(secondsPerStep, 2)],
    [`GSS@${SPIKE}`, fixed(gradientSpikes, 0)],
    ["NoZeroRate", fixed(noZeroRate)],
    ["Inconsistency rate", fixed(inconsistencyRate)],
  ];
  const known = shown.filter(([, value]) => value !== MISSING);
  return markup`<dl class="tiles">${known.map(([name, value]) => markup`<div><dt>${name}</dt><dd>${value}</dd></div>`)}</dl>`;
}

function methodOf({ command, algorithm, thoughts, answers }: RunConfig): string {
  if (command === "sft") return "Supervised fine-tuning";
  return algorithm === "grpo" ? `GRPO, K = ${thoughts}` : `GRPO-MA, K = ${thoughts}, M = ${answers}`;
}

export function runPage(folder: string, config: RunConfig): string {
  const history = new History(folder);
  const score = String(config.metricForBestModel ?? "accuracy");
  const every = [
    ...[...history.metrics.keys()].map((name) => metricChart(history, name, { [name]: name })),
    ...[...history.evaluations.keys()].map((name) => evaluationChart(history, `Evaluation ${name}`, [name])),
  ];
  const settings = Object.entries(config).map(([name, value]) => [
    name,
    typeof value === "string" ? value : JSON.stringify(value),
  ]);
  const about = [methodOf(config), config.model, config.task, `seed ${config.seed}`].filter(Boolean).join(" · ");
  const charts = markup`<h2>Progress</h2>${chartGrid(progressCharts(history, score))}
<h2>The learning signal</h2>${chartGrid(signalCharts(history))}`;
  return page(
    basename(resolve(folder)),
    markup`<p>${about}</p>${tiles(history, config, score)}
${history.steps > 0 ? charts : markup`<h2>No step has ended yet</h2>`}
${treeBrowser(folder)}
<details><summary>Every logged figure</summary>${chartGrid(every)}</details>
<details class="settings"><summary>Settings</summary>${table([["setting", "value"], ...settings])}</details>`,
  );
}
