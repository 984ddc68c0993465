/** The rows of an evaluation with the model's responses: a file for each evaluation of a run, and `eval --out`. */
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import { isFolder } from "../util/folders.js";
import { turnMessage } from "./format.js";
import { readLines } from "./logs.js";
import { writePieces } from "./safe-files.js";

export const EVALUATIONS_FOLDER = "evaluations";
const MOST_CHARACTERS = 10_000;
const MOST_ITEMS = 100;

export const evaluatedRow = z.object({
  /** The evaluation set's name, if the run has several. */
  set: z.string().optional(),
  /** The row's number in its data, from 0. */
  row: z.int().min(0),
  /** The number, from 0, of a response that was sampled for pass@k. The greedy response has none. */
  sample: z.int().min(0).optional(),
  /** Set if the model has been trained on this row. */
  trained: z.literal(true).optional(),
  /** The row's file and line. */
  place: z.string(),
  data: z.record(z.string(), z.unknown()),
  messages: z.array(z.object({ role: z.string(), content: z.string() })),
  /** An episode's messages after the prompt. */
  turns: z.array(turnMessage).optional(),
  /** What an episode left of the task's environment. */
  state: z.unknown().optional(),
  /** What the task's `rollout` returned. */
  result: z.unknown().optional(),
  completion: z.string(),
  answer: z.string(),
  reward: z.number().nullable(),
  rewards: z.record(z.string(), z.number().nullable()),
});
export type EvaluatedRow = z.output<typeof evaluatedRow>;

/** A value of a row as JSON can hold it. With `isAbridged`, a long text or list, such as a mask, loses its end. */
function storable(original: unknown, value: unknown, isAbridged: boolean): unknown {
  if (ArrayBuffer.isView(original)) return `[${original.byteLength} bytes]`;
  if (typeof value === "bigint") return String(value);
  if (isAbridged && typeof value === "string" && value.length > MOST_CHARACTERS)
    return `${value.slice(0, MOST_CHARACTERS)}[… ${value.length - MOST_CHARACTERS} more characters]`;
  if (isAbridged && Array.isArray(value) && value.length > MOST_ITEMS)
    return [...value.slice(0, MOST_ITEMS), `[… ${value.length - MOST_ITEMS} more items]`];
  return value;
}

const jsonOf = (root: unknown, isAbridged: boolean): string =>
  JSON.stringify(root, function (this: Record<string, unknown>, key, value) {
    return storable(this[key], value, isAbridged);
  });

/** A row's fields as a run stores them, without the ends of long texts and lists. */
export const abridged = (data: EvaluatedRow["data"]): EvaluatedRow["data"] => JSON.parse(jsonOf(data, true));

/**
 * Writes every row, with its prompt and response whole. Rows are made one at a time, since they may hold images. A run
 * passes `abridgesData`, because it would otherwise copy the large fields of its data at every evaluation.
 */
export function writeEvaluatedRows(
  path: string,
  rows: readonly (() => EvaluatedRow)[],
  { abridgesData = false } = {},
): void {
  function* lines(): Generator<string> {
    for (const make of rows) {
      const row = make();
      yield `${jsonOf(abridgesData ? { ...row, data: abridged(row.data) } : row, false)}\n`;
    }
  }
  writePieces(path, lines());
}

export const evaluatedRowsPath = (run: string, step: number): string =>
  join(run, EVALUATIONS_FOLDER, `step-${step}.jsonl`);

/** The steps whose rows the run holds, oldest first. */
export function evaluatedSteps(run: string): number[] {
  return (isFolder(join(run, EVALUATIONS_FOLDER)) ? readdirSync(join(run, EVALUATIONS_FOLDER)) : [])
    .flatMap((name) => name.match(/^step-(\d+)\.jsonl$/)?.[1] ?? [])
    .map(Number)
    .sort((a, b) => a - b);
}

/** The rows of the evaluation at `step`, or none if the run does not hold them. */
export function readEvaluatedRows(run: string, step: number): EvaluatedRow[] {
  return [...readLines(evaluatedRowsPath(run, step), evaluatedRow)];
}
