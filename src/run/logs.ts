/** Reading a log of any size, which its run may still be writing or may have left in mid-line. */
import { closeSync, existsSync, openSync, readSync, statSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import { blame } from "../util/errors.js";
import { validate } from "../util/files.js";
import { range } from "../util/numbers.js";

const CHUNK_BYTES = 2 ** 18;
const NEWLINE = 0x0a;
const decoder = new TextDecoder();

interface Line {
  /** With its line end, if it has one. */
  text: string;
  /** Byte offsets. */
  start: number;
  end: number;
}

function* linesFrom(path: string, offset = 0): Generator<Line, undefined> {
  if (!existsSync(path)) return;
  const file = blame(`Cannot read ${path}`, () => openSync(path, "r"));
  let [start, position, pieces] = [offset, offset, [] as Buffer[]];
  const take = (): Line => {
    const bytes = Buffer.concat(pieces);
    const line = { text: decoder.decode(bytes), start, end: start + bytes.length };
    [start, pieces] = [line.end, []];
    return line;
  };
  try {
    while (true) {
      const buffer = Buffer.allocUnsafe(CHUNK_BYTES);
      let rest = buffer.subarray(0, readSync(file, buffer, 0, CHUNK_BYTES, position));
      if (rest.length === 0) break;
      position += rest.length;
      for (let cut = rest.indexOf(NEWLINE) + 1; cut > 0; cut = rest.indexOf(NEWLINE) + 1) {
        pieces.push(rest.subarray(0, cut));
        rest = rest.subarray(cut);
        yield take();
      }
      pieces.push(rest);
    }
    if (start < position) yield take();
  } finally {
    closeSync(file);
  }
}

/** Nothing for a blank line, or for a last line that was cut short. */
function parsed<T>({ text }: Line, schema: z.ZodType<T>, place: string): T[] {
  if (text.trim() === "") return [];
  let value: unknown;
  try {
    value = blame(`${place} is not valid JSON`, () => JSON.parse(text));
  } catch (error) {
    if (/[\r\n]/.test(text)) throw error;
    return [];
  }
  return [validate(schema, value, place)];
}

const figures = z.object({ step: z.int().min(0) }).catchall(z.number().nullable());
export type Figures = z.output<typeof figures>;

/** A file's lines, one at a time. A missing file has none. */
export function* readLines<T>(path: string, schema: z.ZodType<T>): Generator<T> {
  let number = 0;
  for (const line of linesFrom(path)) yield* parsed(line, schema, `${path}, line ${++number}`);
}

/** The lines of a run's metrics.jsonl or eval.jsonl. */
export function readFigures(run: string, log: "metrics" | "eval"): Generator<Figures> {
  return readLines(join(run, `${log}.jsonl`), figures);
}

/** The step of a line of any log. Undefined for a line that is damaged. */
function stepOf({ text }: Line): number | undefined {
  try {
    return text.endsWith("\n") ? figures.shape.step.parse(JSON.parse(text).step) : undefined;
  } catch {
    return undefined;
  }
}

/** The lines that are not damaged, with their line ends. */
export function* soundLines(path: string): Generator<Line & { step: number }> {
  for (const line of linesFrom(path)) {
    const step = stepOf(line);
    if (step !== undefined) yield { ...line, step };
  }
}

/**
 * Tells whether a log's first so many bytes are whole lines. Unless `isParsed`, only their end is looked at, which
 * suits a log of gigabytes. A log that is gone was removed on purpose, and begins anew.
 */
export function soundnessOf(path: string, isParsed: boolean): (bytes: number) => boolean {
  if (!existsSync(path)) return () => true;
  let sound = isParsed ? 0 : Infinity;
  for (const line of isParsed ? soundLines(path) : []) if (line.start === sound) sound = line.end;
  return (bytes) => {
    if (bytes === 0) return true;
    const [end] = linesFrom(path, bytes - 1);
    return bytes <= sound && end?.text === "\n";
  };
}

/** Up to `most` lines, of about `bytes` together, spread from first to last. A larger file is not read whole. */
export function sampleLines<T>(path: string, schema: z.ZodType<T>, most: number, bytes: number): T[] {
  const [first] = linesFrom(path);
  if (!first) return [];
  const { size } = statSync(path);
  const spread = (count: number, last: number): number[] =>
    range(count).map((i) => Math.max(0, Math.round((i * last) / Math.max(1, count - 1))));
  let lines: (Line | undefined)[];
  if (size <= bytes) {
    const all = [...linesFrom(path)].filter(({ text }) => text.trim() !== "");
    lines = spread(Math.min(most, all.length), all.length - 1).map((i) => all[i]);
  } else {
    lines = spread(Math.min(most, Math.ceil(bytes / first.end)), size - 2 * first.end).map((offset) => {
      const [, next] = linesFrom(path, offset);
      return offset === 0 ? first : next;
    });
  }
  const distinct = new Map(lines.filter((line) => line !== undefined).map((line) => [line.start, line]));
  return [...distinct.values()].flatMap((line) => parsed(line, schema, `${path}, the line at byte ${line.start}`));
}
