/** CSV and TSV as spreadsheets save them. Every cell stays text. */
import { parse } from "csv-parse/sync";
import { blame, must, UserError } from "../../util/errors.js";
import { MAX_ROW_BYTES, type ReadOptions, type SourceRow } from "../row.js";
import { type Features, tableOriginal } from "./features.js";
import { sheetFaults } from "./sheet-faults.js";
import { wholeText } from "./text.js";

const DELIMITERS = [",", ";", "\t", "|"];
/** How many records are looked at to find the delimiter and the header. */
const OPENING = 200;

/** A record of the table, with the number of the line on which it starts. */
interface Line {
  cells: string[];
  number: number;
}

function linesOf(text: string, delimiter: string, to?: number): Line[] {
  const lines: Line[] = [];
  let number = 1;
  parse(text, {
    delimiter,
    to,
    record_delimiter: "\n",
    relax_column_count: true,
    relax_quotes: true,
    max_record_size: MAX_ROW_BYTES,
    on_record(cells: string[], position) {
      if (filled(cells) > 0 && !/^sep=.?$/i.test(cells.join(delimiter))) lines.push({ cells, number });
      number = position.lines + 1;
      return null;
    },
  });
  return lines;
}

function filled(cells: readonly string[]): number {
  return cells.filter((cell) => cell.trim() !== "").length;
}

/** The number of cells up to the last one that holds anything. */
const usedWidth = (cells: readonly string[]): number => cells.findLastIndex((cell) => cell.trim() !== "") + 1;

/**
 * The header is the first line with two names or more that is wide enough for most lines below it, which a title is
 * not. `fit` is the share of those lines that it is wide enough for.
 */
function findHeader(lines: readonly Line[]): { index: number; fit: number } {
  for (const [index, { cells }] of lines.slice(0, 20).entries()) {
    const below = lines.slice(index + 1);
    const fitting = below.filter((line) => line.cells.length > 1 && usedWidth(line.cells) <= usedWidth(cells));
    const fit = below.length > 0 ? fitting.length / below.length : 0.5;
    if (filled(cells) > 1 && fit >= 0.5 && cells.every((cell) => !/[\n"]/.test(cell))) return { index, fit };
  }
  return { index: 0, fit: 0 };
}

function findDelimiter(text: string, path: string): string {
  const ranked = DELIMITERS.flatMap((delimiter) => {
    try {
      const lines = linesOf(text, delimiter, OPENING);
      const { index, fit } = findHeader(lines);
      const isRegular = lines.slice(index).every(({ cells }) => cells.length === lines[index]?.cells.length);
      // A true header holds no other delimiter, whereas a line that was split at the wrong one does.
      const isClean = !lines[index]?.cells.some((cell) => DELIMITERS.some((other) => cell.includes(other)));
      return fit > 0 && (isClean || isRegular)
        ? [{ delimiter, rank: 4 * Number(isClean) + Number(isRegular) + fit - index / 100 }]
        : [];
    } catch {
      return []; // Quotes that never close under this delimiter rule it out.
    }
  }).sort((a, b) => b.rank - a.rank);
  const [best, next] = ranked;
  if (best && best.rank === next?.rank) {
    const [a, b] = [best, next].map(({ delimiter }) => JSON.stringify(delimiter));
    throw new UserError(`${path}: both ${a} and ${b} could separate the columns. Quote the cells that hold either.`);
  }
  return best?.delimiter ?? (/\.tsv/i.test(path) ? "\t" : ",");
}

export async function* readTable(path: string, options: ReadOptions): AsyncGenerator<SourceRow> {
  const text = (await wholeText(path)).replace(/\r\n?/g, "\n");
  const delimiter = findDelimiter(text, path);
  const lines = blame(path, () => linesOf(text, delimiter));
  if (lines.length === 0) return;
  const { index } = findHeader(lines.slice(0, OPENING));
  const header = must(lines[index]);
  const names = header.cells.slice(0, usedWidth(header.cells)).map((cell) => cell.trim());
  const twice = names.find((name, i) => name !== "" && names.indexOf(name) < i);
  if (twice) throw new UserError(`${path}, line ${header.number}: two columns are named "${twice}".`);
  const body = lines.slice(index + 1);
  // A table that was copied from Markdown has a fence where a title would be, and another at its end.
  if (/^\s*```/.test(text) && body.at(-1)?.cells.join("").trim() === "```") body.pop();
  const faultsOf = sheetFaults(
    body.map(({ cells }) => cells),
    delimiter,
  );
  const features: Features = new Map();
  for (const { cells, number } of body) {
    const place = `${path}, line ${number}`;
    if (usedWidth(cells) > names.length) {
      throw new UserError(
        `${place}: the row has ${usedWidth(cells)} cells, and the header on line ${header.number} has ${names.length}. ` +
          `Quote cells that hold ${JSON.stringify(delimiter)}.`,
      );
    }
    const entries = names.map((name, i) => [name, cells[i] ?? ""] as const).filter(([name]) => name !== "");
    const original = options.keepOriginals ? tableOriginal(entries, features) : undefined;
    yield { data: Object.fromEntries(entries), place, original, faults: faultsOf(cells) };
  }
}
