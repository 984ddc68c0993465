/** The report of one run. */
import { basename, join, resolve } from "node:path";
import type { RunConfig } from "../../run/format.js";
import { readStudy, runPath } from "../../run/study.js";
import { UserError } from "../../util/errors.js";
import { damageText, SPIKE } from "../history.js";
import { brief, duration, fixed, MISSING } from "../number-text.js";
import { CHART_HELP, chartGrid } from "../page/chart.js";
import { type Markup, markup, table } from "../page/markup.js";
import { linkTo, page, REPORT_FILE } from "../page/page.js";
import { SFT } from "../sampled-trees.js";
import { GSS, TERMS } from "../terms.js";
import { rowBrowser } from "./row-browser.js";
import { everyChart, progressCharts, signalCharts } from "./run-charts.js";
import { RunFacts } from "./run-facts.js";
import { treeBrowser } from "./trees.js";
import { conclusionsOf } from "./verdict.js";

function methodText({ config, method }: RunFacts): string | undefined {
  if (!method) return config.command === "sft" ? SFT : undefined;
  const { name, K, M, splitsTurns } = method;
  if (name === "GRPO") return `GRPO, with ${K} responses a prompt`;
  return splitsTurns
    ? `${name}, with K = ${K} first turns a prompt and M = ${M} continuations after a result`
    : `${name}, with K = ${K} thoughts a prompt and M = ${M} answers a thought`;
}

function verdict(run: RunFacts): Markup {
  const { tone, findings, tips, next } = conclusionsOf(run, resolve(run.folder));
  const paragraphs = Object.entries({ ...findings, damage: damageText(run.damage) }).map(
    ([id, finding]) => finding && markup`<p id="${id}">${finding}</p>`,
  );
  return markup`<section class="verdict ${tone}">${paragraphs}
<h2>What to do next</h2><p id="next">${next.words}${next.command && markup` <code class="command">${next.command}</code>`}</p>
${tips.length > 0 && markup`<ul>${tips.map((tip) => markup`<li>${tip}</li>`)}</ul>`}</section>`;
}

function tiles({ history, config, metric, scores, rowsName }: RunFacts): Markup {
  const { secondsPerStep, gradientSpikes, noZeroRate, inconsistencyRate } = history.diagnostics();
  const ends = (values: number[], digits: number): string[] =>
    values.filter((_, i) => i === 0 || i === values.length - 1).map((value) => fixed(value, digits));
  // A norm is part of its own mean, so in SPIKE steps or fewer none can be over SPIKE times that mean.
  const canSpike = history.steps > SPIKE || gradientSpikes > 0;
  const shown = [
    ["Steps", `${fixed(history.steps, 0)} of ${fixed(Number(config.maxSteps), 0)}`],
    [
      `Evaluation ${metric}`,
      ends(scores.y, 3).join(" → ") || MISSING,
      `At step ${ends(scores.x, 0).join(" and step ")}, on ${rowsName}.`,
    ],
    [
      "Training time",
      duration(history.seconds),
      history.steps > 0 && `${brief(secondsPerStep)} seconds a step on average, without evaluating or saving.`,
    ],
    [GSS, canSpike ? fixed(gradientSpikes, 0) : MISSING, TERMS[GSS]],
    ["Mean NoZeroRate", fixed(noZeroRate), TERMS.NoZeroRate],
    ["Mean inconsistency rate", fixed(inconsistencyRate), TERMS["Inconsistency rate"]],
  ].filter(([, value]) => value !== MISSING);
  const tile = ([name, value, note]: (typeof shown)[number]): Markup =>
    markup`<div><dt>${name}</dt><dd>${value}</dd>${note && markup`<dd>${note}</dd>`}</div>`;
  return markup`<dl class="tiles">${shown.map(tile)}</dl>`;
}

/** The comparison that this run is a part of, if any. */
function studyOf(folder: string, seed: number): { folder: string; arm: string } | undefined {
  const above = resolve(folder, "../..");
  try {
    const arm = readStudy(above)?.arms.find(({ name }) => join(above, runPath(name, seed)) === resolve(folder));
    return arm && { folder: above, arm: arm.name };
  } catch (error) {
    // A study.json two folders up may belong to another program.
    if (error instanceof UserError) return undefined;
    throw error;
  }
}

/** `linkBase` is the folder that the page is written to. */
export function runPage(folder: string, config: RunConfig, linkBase: string): string {
  const run = new RunFacts(folder, config);
  const { history } = run;
  const study = studyOf(folder, Number(config.seed));
  const back =
    study &&
    markup`<p><a href="${linkTo(linkBase, join(study.folder, REPORT_FILE))}">← Back to the comparison ${basename(study.folder)}</a></p>`;
  const about = [methodText(run), config.model, config.task, `seed ${config.seed}`];
  const settings = Object.entries(config).map(([setting, value]) => [
    setting,
    typeof value === "string" ? value : JSON.stringify(value),
  ]);
  const charts = markup`<h2>Progress</h2>${CHART_HELP}${chartGrid(progressCharts(run))}
<h2>The learning signal</h2>${chartGrid(signalCharts(run))}`;
  // These are made before the verdict, which names the damaged lines that they meet.
  const browsers = [rowBrowser(run), treeBrowser(folder, run.onDamage)];
  return page(
    study ? `${study.arm}, seed ${config.seed}` : basename(resolve(folder)),
    markup`${back}<p>${about.filter(Boolean).join(" · ")}</p>${verdict(run)}${tiles(run)}
${history.steps > 0 ? charts : markup`<h2>No step has ended yet</h2>`}
${browsers}
<details><summary>Every logged metric</summary>${chartGrid(everyChart(run))}</details>
<details class="settings"><summary>Settings</summary>${table([["setting", "value"], ...settings])}</details>`,
  );
}
