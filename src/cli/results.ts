/** Results as text, for standard output. */
import { relative } from "node:path";
import type { Evaluation, Generation, RunResult } from "../index.js";
import { printable } from "./progress.js";

function shown(path: string): string {
  const near = relative(process.cwd(), path);
  return near === "" || near.startsWith("..") ? path : near;
}

function table(rows: string[][]): string[] {
  const width = (column: number): number => Math.max(...rows.map((row) => row[column]?.length ?? 0));
  return rows.map((row) => printable(row.map((cell, column) => cell.padEnd(width(column))).join("  ")).trimEnd());
}

const figure = (value: number | null | undefined): string => (Number.isFinite(value) ? Number(value).toFixed(3) : "-");

export function runText({ evaluations, best, checkpoint }: RunResult): string[] {
  const names = Object.keys(evaluations[0] ?? {}).filter((name) => name !== "step");
  const ends = evaluations.filter((line, i) => i === 0 || i === evaluations.length - 1 || line.step === best?.step);
  const rows = ends.map((line) => [String(line.step), ...names.map((name) => figure(line[name]))]);
  return [
    ...(rows.length > 0 ? table([["step", ...names], ...rows]) : []),
    `Last checkpoint: ${shown(checkpoint)}`,
    ...(best ? [`Best checkpoint: ${shown(best.checkpoint)} (${best.metric} ${figure(best.value)})`] : []),
  ];
}

export function evaluationText({ rows, metrics }: Evaluation): string[] {
  return table([["rows", String(rows)], ...Object.entries(metrics).map(([name, value]) => [name, figure(value)])]);
}

/** Responses to one message are printed as text, and those to a task's rows as JSON Lines. */
export function generationText(generations: Generation[], options: { prompt?: unknown }): string[] {
  if (!options.prompt) return generations.map((generation) => JSON.stringify(generation));
  return [generations.map(({ completion }) => printable(completion)).join("\n\n---\n\n")];
}

export function exportText({ out }: { out: string }): string[] {
  return [`Wrote ${shown(out)}`];
}
