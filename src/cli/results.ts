/** Results as text, for standard output. */
import { existsSync } from "node:fs";
import { join, relative } from "node:path";
import { inspect } from "node:util";
import type { Diagnosis } from "../commands/doctor.js";
import type { Evaluation } from "../commands/eval.js";
import type { Exported } from "../commands/export.js";
import type { Generation } from "../commands/generate.js";
import type { Inspection } from "../commands/inspect.js";
import type { Plan } from "../commands/plan.js";
import type { Scores } from "../commands/score.js";
import type { Message, Report, RunResult } from "../index.js";
import { comparisonTables } from "../report/comparison.js";
import { counted, fixed } from "../report/number-text.js";
import { REPORT_FILE } from "../report/page/page.js";
import { conclusionLines } from "../report/run/verdict.js";
import type { TreeNode } from "../rollout/tree.js";
import { gigabytes } from "../util/numbers.js";
import { flagName } from "../util/phrase.js";
import { printable } from "./progress.js";

function shown(path: string): string {
  const near = relative(process.cwd(), path);
  return near === "" || near.startsWith("..") ? path : near;
}

/** A name in a table or a sentence stays on its line, whatever characters it holds. */
const oneLine = (text: string): string => printable(text).replaceAll("\n", "\\n").replaceAll("\t", "\\t");

function table(cells: string[][]): string[] {
  const rows = cells.map((row) => row.map(oneLine));
  const width = (column: number): number => Math.max(...rows.map((row) => row[column]?.length ?? 0));
  return rows.map((row) =>
    row
      .map((cell, column) => cell.padEnd(width(column)))
      .join("  ")
      .trimEnd(),
  );
}

const decimal = (value: number | null | undefined): string => (Number.isFinite(value) ? Number(value).toFixed(3) : "-");

/** The sentences that say why scores are not those of held-out rows. */
function notHeldOutText({ trainedRows, trainingRowsUnknown }: Evaluation): string[] {
  return [
    ...(trainedRows ? [`These scores include ${counted(trainedRows, "training row")}, which the model has seen.`] : []),
    ...(trainingRowsUnknown ? ["Not all of the model's training rows are known, so it may have seen these rows."] : []),
  ];
}

/** The scores of the first, the best and the last evaluation, and then the conclusions that the report opens with. */
export function runText({ out, evaluations, best, checkpoint }: RunResult): string[] {
  const names = [...new Set(evaluations.flatMap(Object.keys))].filter((name) => name !== "step");
  const ends = evaluations.filter((line, i) => i === 0 || i === evaluations.length - 1 || line.step === best?.step);
  const rows = ends.map((line) => [String(line.step), ...names.map((name) => decimal(line[name]))]);
  const report = join(out, REPORT_FILE);
  return [
    ...(rows.length > 0 ? [...table([["step", ...names], ...rows]), ""] : []),
    ...conclusionLines(out, shown(out)).map(printable),
    "",
    `Last checkpoint: ${oneLine(shown(checkpoint))}`,
    ...(existsSync(report) ? [`Report: ${oneLine(shown(report))}`] : []),
  ];
}

export function evaluationText(result: Evaluation): string[] {
  const { rows, metrics, samples = [] } = result;
  return [
    ...samples.map((sample) => printable(JSON.stringify(sample))),
    ...table([["rows", String(rows)], ...Object.entries(metrics).map(([name, value]) => [name, decimal(value)])]),
    ...notHeldOutText(result),
  ];
}

const turnText = ({ role, content, tool_calls = [] }: Message): string =>
  `${role}: ${[content, ...tool_calls.map((call) => JSON.stringify(call.function))].filter(Boolean).join("\n")}`;

/** Responses to one message are printed as text, and those to a task's rows as JSON Lines. */
export function generationText(generations: Generation[], options: { prompt?: unknown }): string[] {
  if (!options.prompt) return generations.map((generation) => JSON.stringify(generation));
  return [
    generations
      .map(({ completion, messages }) => printable(messages?.map(turnText).join("\n") ?? completion))
      .join("\n\n---\n\n"),
  ];
}

export function exportText({ out, worse }: Exported): string[] {
  return [`Wrote ${shown(out)}${worse ? ", which is worse than the model that the run began with" : ""}`];
}

export function scoresText({ metrics, samples }: Scores): string[] {
  return table([
    ["samples", String(samples.length)],
    ...Object.entries(metrics).map(([name, value]) => [name, decimal(value)]),
  ]);
}

function nodeLines(node: TreeNode, indent: string): string[] {
  const rewards = Object.entries(node.rewards ?? {}).map(([name, value]) => `${oneLine(name)} ${decimal(value)}`);
  const worth = node.children
    ? `value ${decimal(node.value)}`
    : `reward ${decimal(node.reward)} (${rewards.join(", ")})`;
  return [
    `${indent}${worth}, advantage ${decimal(node.advantage)}, ${node.finish}: ${JSON.stringify(node.text)}`,
    ...(node.children ?? []).flatMap((child) => nodeLines(child, `${indent}    `)),
  ];
}

export function inspectionText({ rows, examples, steps, prompt, stops, tree, memory }: Inspection): string[] {
  const brief = { depth: 3, maxStringLength: 120, maxArrayLength: 3, breakLength: Infinity, compact: true };
  return [
    `Rows: ${rows.read} read, ${rows.trained} to train on, in ${steps} steps`,
    ...examples.map(({ place, task, row }) => `  ${place} (${task}): ${inspect(row, brief)}`),
    `\nPrompt of ${prompt.place}, ${prompt.tokens} tokens:\n${prompt.text.replace(/(<[^<>\s]+>)\1{3,}/g, (run, slot: string) => `${slot}×${run.length / slot.length}`)}`,
    `\nStop ids: ${stops.map(({ id, text }) => `${id} ${JSON.stringify(text)}`).join(", ")}`,
    "\nThe responses to that prompt:",
    ...tree.children.flatMap((node) => nodeLines(node, "  ")),
    `\nMemory: about ${gigabytes(memory.peak)} at most, of a budget of ${gigabytes(memory.budget)}; weights and optimizer ` +
      `take ${gigabytes(memory.weights)}${memory.recompute ? "; long responses will have their activations recomputed" : ""}`,
  ].map(printable);
}

export function reportText({ report, plot, comparison }: Report): string[] {
  const tables = comparison ? Object.values(comparisonTables(comparison)).flatMap((rows) => [...table(rows), ""]) : [];
  return [
    ...tables,
    ...(comparison?.conclusions.map(oneLine) ?? []),
    `Report: ${shown(report)}`,
    ...(plot ? [`Plot: ${shown(plot)}`] : []),
  ];
}

const short = (value: number): string => (Number.isFinite(value) ? String(Number(value.toPrecision(3))) : "-");

function adviceText({ advice, shapes = [] }: Plan): string {
  const [own, best] = [
    shapes[0],
    shapes.find(({ thoughts, answers }) => thoughts === advice?.thoughts && answers === advice.answers),
  ];
  if (!own || !best)
    return "Every answer to a prompt got the same reward, so the pilot says nothing about K and M. Try more --trees, or other rows.";
  const flags = `--thoughts ${best.thoughts} --answers ${best.answers}, at about ${short(best.seconds)} s a step`;
  if (best === own) return `Keep ${flags}.`;
  const gain = `${fixed(best.efficiency, 2)} times the signal over noise of ${own.thoughts} × ${own.answers} for each second`;
  return `Use ${flags}, for an estimated ${gain}.`;
}

export function planText(plan: Plan): string[] {
  const { advice, trees, variance, shapes = [], costs = {}, covariance } = plan;
  const estimate = (name: keyof typeof variance): string =>
    short(variance[name]) + (advice ? ` (${advice.intervals[name].map(short).join(" to ")})` : "");
  const share = (value: number | undefined): string =>
    Number.isFinite(value) ? `${(100 * Number(value)).toFixed(1)}%` : "-";
  const rows = [
    ["pilot trees", String(trees)],
    ["variance between thoughts", estimate("between")],
    ["variance within a thought", estimate("within")],
    ...(advice ? (["thoughts", "answers"] as const) : []).map((name) => [
      `best ${name}, 95% interval`,
      String(advice?.intervals[name].join(" to ")),
    ]),
    [
      "costs for auto",
      Object.entries(costs)
        .map(([key, value]) => `${flagName(key)} ${value}`)
        .join(" "),
    ],
    ["row dominance", share(covariance?.rowDominance)],
    ["diagonal energy", share(covariance?.diagonalEnergy)],
  ];
  const missing =
    "The last two need a prompt with two thoughts whose answers differ. More --covariance-trees may find one.";
  const predictions = shapes.map(({ thoughts, answers, seconds, efficiency }) => [
    `${thoughts} × ${answers}`,
    short(seconds),
    fixed(efficiency, 2),
  ]);
  return [
    ...table(rows),
    ...(covariance ? [] : [missing]),
    "",
    ...table([["K × M", "seconds a step", "signal over noise a second"], ...predictions]),
    "",
    adviceText(plan),
  ];
}

export function diagnosisText({ ok, checks }: Diagnosis): string[] {
  return [
    ...checks.map((check) => printable(`${check.ok ? "ok  " : "FAIL"}  ${check.name.padEnd(10)}  ${check.detail}`)),
    "",
    ok ? "Every check holds." : "Some checks failed.",
    "In a bug report, paste the lines above with the command that went wrong and what it printed.",
  ];
}
