/** The rows of an evaluation with the model's responses: a file for each evaluation of a run, and `eval --out`. */
import { readdirSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import { writeText } from "../util/files.js";
import { isFolder } from "../util/folders.js";
import { sum } from "../util/numbers.js";
import { turnMessage } from "./format.js";
import { readLines } from "./logs.js";

const FOLDER = "evaluations";
const FILE_BYTES = 16e6;
const RUN_BYTES = 64e6;
/** The bounds on one text's length. Between them, the more rows there are, the shorter their texts. */
const [SHORTEST, LONGEST] = [400, 40_000];
const LIST_ITEMS = 100;

export const evaluatedRow = z.object({
  /** The evaluation set's name, if the run has several. */
  set: z.string().optional(),
  /** The row's number in its data, from 0. */
  row: z.int().min(0),
  /** Absent for the greedy response. Those for pass@k count from 0. */
  sample: z.int().min(0).optional(),
  /** Set if the model has been trained on this row. */
  trained: z.literal(true).optional(),
  /** The row's file and line. */
  place: z.string(),
  data: z.record(z.string(), z.unknown()),
  messages: z.array(z.object({ role: z.string(), content: z.string() })),
  /** An episode's messages after the prompt. */
  turns: z.array(turnMessage).optional(),
  completion: z.string(),
  answer: z.string(),
  reward: z.number().nullable(),
  rewards: z.record(z.string(), z.number().nullable()),
});
export type EvaluatedRow = z.output<typeof evaluatedRow>;

/** Keeps both ends, since a response's answer stands last. */
function shortened(text: string, most: number): string {
  if (text.length <= most) return text;
  const half = Math.floor(most / 2);
  return `${text.slice(0, half)}[… ${text.length - 2 * half} characters left out …]${text.slice(-half)}`;
}

function lineOf(row: EvaluatedRow, most: number): string {
  function brief(this: Record<string, unknown>, key: string, value: unknown): unknown {
    const original = this[key];
    if (ArrayBuffer.isView(original)) return `[${original.byteLength} bytes]`;
    if (typeof value === "bigint") return String(value);
    if (typeof value === "string") return shortened(value, most);
    const isLong = Array.isArray(value) && value !== row.messages && value !== row.turns && value.length > LIST_ITEMS;
    return isLong ? [...value.slice(0, LIST_ITEMS), `[… ${value.length - LIST_ITEMS} items left out]`] : value;
  }
  return `${JSON.stringify(row, brief)}\n`;
}

/** Rows are made one at a time, since they may hold images. Returns how many fitted in the file. */
export function writeEvaluatedRows(path: string, rows: readonly (() => EvaluatedRow)[]): number {
  // A line has about four long texts: a field of the row, the prompt, the completion and the answer.
  const most = Math.min(LONGEST, Math.max(SHORTEST, FILE_BYTES / 4 / rows.length));
  const lines: string[] = [];
  let bytes = 0;
  for (const row of rows) {
    const line = lineOf(row(), most);
    bytes += Buffer.byteLength(line);
    if (bytes > FILE_BYTES) break;
    lines.push(line);
  }
  writeText(path, lines.join(""));
  return lines.length;
}

export const evaluatedRowsPath = (run: string, step: number): string => join(run, FOLDER, `step-${step}.jsonl`);

/** The steps whose rows the run holds, oldest first. */
export function evaluatedSteps(run: string): number[] {
  return (isFolder(join(run, FOLDER)) ? readdirSync(join(run, FOLDER)) : [])
    .flatMap((name) => name.match(/^step-(\d+)\.jsonl$/)?.[1] ?? [])
    .map(Number)
    .sort((a, b) => a - b);
}

/** Empty if the run holds no rows of that step. */
export function readEvaluatedRows(run: string, step: number): EvaluatedRow[] {
  return [...readLines(evaluatedRowsPath(run, step), evaluatedRow)];
}

/** Removes all but the files of these steps, and so also what a killed process left unfinished. */
export function keepEvaluatedRows(run: string, steps: readonly number[]): void {
  const folder = join(run, FOLDER);
  for (const name of isFolder(folder) ? readdirSync(folder) : []) {
    const isOurs = /^step-\d+\.jsonl(\..+\.partial)?$/.test(name);
    if (isOurs && !steps.some((step) => name === `step-${step}.jsonl`)) rmSync(join(folder, name));
  }
}

/** Removes the oldest files until the rest are within the run's limit. The first, the newest and `best` always stay. */
export function thinEvaluatedRows(run: string, best: number | undefined, limit = RUN_BYTES): void {
  const size = (step: number): number => statSync(evaluatedRowsPath(run, step)).size;
  const steps = evaluatedSteps(run);
  let bytes = sum(steps.map(size));
  for (const step of steps.slice(1, -1)) {
    if (bytes <= limit || step === best) continue;
    bytes -= size(step);
    rmSync(evaluatedRowsPath(run, step));
  }
}
