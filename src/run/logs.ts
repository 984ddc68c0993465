/** Reads and rewinds a run's logs, which may be of any size, still growing, or cut off in the middle of a line. */
import { appendFileSync, existsSync, statSync, truncateSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import { blame, UserError } from "../util/errors.js";
import { validate } from "../util/files.js";
import { type Line, linesFrom } from "../util/lines.js";
import { range } from "../util/numbers.js";
import { type Log, type MetricsLine, metricsLine } from "./format.js";
import { SET_ASIDE, writePieces } from "./safe-files.js";

const LF = 0x0a;
const decoder = new TextDecoder();
const stepLine = z.object({ step: metricsLine.shape.step });

/** Is told what is wrong with a line, which is then left out. A reader that is given none throws instead. */
export type OnDamage = (message: string) => void;

/** The line's value in a list, which is empty for a blank line and for a last line that was cut short. */
function parsed<T>({ bytes }: Line, schema: z.ZodType<T>, place: string, onDamage?: OnDamage): T[] {
  const text = decoder.decode(bytes);
  if (text.trim() === "") return [];
  let value: unknown;
  try {
    value = blame(`${place} is not valid JSON`, () => JSON.parse(text));
    return [validate(schema, value, place)];
  } catch (error) {
    if (value === undefined && !/[\r\n]/.test(text)) return [];
    if (!onDamage || !(error instanceof UserError)) throw error;
    onDamage(error.message);
    return [];
  }
}

/** Yields a file's lines one at a time. A missing file has none. */
export function* readLines<T>(path: string, schema: z.ZodType<T>, onDamage?: OnDamage): Generator<T> {
  let number = 0;
  for (const line of linesFrom(path)) yield* parsed(line, schema, `${path}, line ${++number}`, onDamage);
}

/** The lines of a run's metrics.jsonl or eval.jsonl. */
export function readMetrics(run: string, log: "metrics" | "eval", onDamage?: OnDamage): Generator<MetricsLine> {
  return readLines(join(run, `${log}.jsonl`), metricsLine, onDamage);
}

/** Yields the lines from the byte `offset` on that are JSON and fit `schema`, and skips the others. */
export function* soundLines<T extends { step: number }>(
  path: string,
  schema: z.ZodType<T> = stepLine as z.ZodType as z.ZodType<T>,
  offset = 0,
): Generator<Line & { text: string; value: T }> {
  for (const line of linesFrom(path, offset)) {
    const text = decoder.decode(line.bytes);
    let value: T;
    try {
      value = schema.parse(JSON.parse(text));
    } catch {
      continue;
    }
    yield { ...line, text, value };
  }
}

/** Drops the lines whose step is out of order, which is what a garbled digit leaves in a log with one line a step. */
export function inOrder<T extends { step: number }>(lines: readonly T[], firstStep: number): T[] {
  let previous = firstStep - 1;
  return lines.filter(({ step }, i) => {
    const next = lines[i + 1]?.step ?? Infinity;
    if (step <= previous || (previous < next && next < step)) return false;
    previous = step;
    return true;
  });
}

const withLineFeed = (line: Buffer): Buffer => (line.at(-1) === LF ? line : Buffer.concat([line, Buffer.of(LF)]));

/**
 * Leaves in a log only its sound lines up to `lastStep`, and moves all others to the end of LOG.jsonl.set-aside.
 * `trustedBytes` is a length at which the log is known to have held no later step. It saves reading gigabytes of
 * rollouts. Returns true if a line before the last one that stays was damaged.
 */
export function rewindLog(path: string, log: Log, lastStep: number, trustedBytes = 0): boolean {
  if (!existsSync(path)) return false;
  const [before] = log === "rollouts" && trustedBytes > 0 ? linesFrom(path, trustedBytes - 1) : [];
  const offset = before?.bytes.toString() === "\n" ? trustedBytes : 0;
  const holdsMetrics = log === "metrics" || log === "eval";
  const lines = Array.from(
    soundLines<{ step: number }>(path, holdsMetrics ? metricsLine : stepLine, offset),
    ({ start, value: { step } }) => ({ start, step }),
  ).filter(({ step }) => step <= lastStep);
  const kept = new Set((holdsMetrics ? inOrder(lines, log === "eval" ? 0 : 1) : lines).map(({ start }) => start));

  let cut: number | undefined;
  let [hasGap, lacksLineFeed] = [false, false];
  for (const { start, bytes } of linesFrom(path, offset)) {
    if (kept.has(start)) {
      hasGap ||= cut !== undefined;
      lacksLineFeed ||= bytes.at(-1) !== LF;
    } else {
      cut ??= start;
      appendFileSync(path + SET_ASIDE, withLineFeed(bytes));
    }
  }
  // The moved lines must be on the disk before they leave the log.
  if (cut !== undefined) appendFileSync(path + SET_ASIDE, "", { flush: true });
  function* remaining(): Generator<Buffer> {
    for (const { start, bytes } of linesFrom(path)) if (start < offset || kept.has(start)) yield withLineFeed(bytes);
  }
  if (hasGap || lacksLineFeed) writePieces(path, remaining());
  else if (cut !== undefined) truncateSync(path, cut);
  return hasGap;
}

/** Up to `most` lines, of about `bytes` together, spread from first to last. A larger file is not read whole. */
export function sampleLines<T>(
  path: string,
  schema: z.ZodType<T>,
  most: number,
  bytes: number,
  onDamage?: OnDamage,
): T[] {
  const [first, second] = linesFrom(path);
  if (!first) return [];
  const { size } = statSync(path);
  const spread = (count: number, last: number): number[] =>
    range(count).map((i) => Math.max(0, Math.round((i * last) / Math.max(1, count - 1))));
  let lines: (Line | undefined)[];
  if (size <= bytes) {
    const all = [...linesFrom(path)].filter((line) => decoder.decode(line.bytes).trim() !== "");
    lines = spread(Math.min(most, all.length), all.length - 1).map((i) => all[i]);
  } else {
    // Two lines give the usual length, since a damaged one may be short.
    const length = Math.max(first.end, second?.bytes.length ?? 0);
    lines = spread(Math.min(most, Math.ceil(bytes / length)), size - 2 * length).map((offset) => {
      const [, next] = linesFrom(path, offset);
      return offset === 0 ? first : next;
    });
  }
  const distinct = new Map(lines.filter((line) => line !== undefined).map((line) => [line.start, line]));
  return [...distinct.values()].flatMap((line) =>
    parsed(line, schema, `${path}, the line at byte ${line.start}`, onDamage),
  );
}
