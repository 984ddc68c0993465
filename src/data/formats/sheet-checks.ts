/** What spreadsheets add to a table, which would be misread as data. */
import { UserError } from "../../util/errors.js";
import type { Notify } from "../../util/events.js";
import { warning } from "../../util/events.js";

export interface Line {
  cells: string[];
  number: number;
}

const TOTAL =
  /^((grand|sub)[ -]?)?(totals?|sum|summe|gesamt(summe|ergebnis)?|totale|totaal|somme|suma|итого|合计|总计|合計)( général| general)?\s*:?$/i;
const FIGURE = /^[-+($€£\s]*\d[\d\s.,']*[)%€£\s]*$/;

/** A label such as "Total", with nothing beside it but figures. */
function isTotal({ cells }: Line): boolean {
  const label = cells.find((cell) => cell.trim() !== "");
  return TOTAL.test(label?.trim() ?? "") && cells.every((cell) => cell === label || !cell.trim() || FIGURE.test(cell));
}

/** Leaves out the totals under a table. One among the rows may be data, so it is only pointed out. */
export function withoutTotals(lines: readonly Line[], path: string, notify: Notify): Line[] {
  const kept = lines.slice(0, lines.findLastIndex((line) => !isTotal(line)) + 1);
  const warn = (line: Line | undefined, message: string): void =>
    line && notify(warning(`${path}, line ${line.number}: ${message}`));
  warn(kept.find(isTotal), "this looks like a row of totals, and is read as data. Delete it if it is none.");
  warn(lines[kept.length], "this looks like a row of totals, and is left out. Move it up if it is data.");
  return kept;
}

const FORMULA_ERROR = /^#(DIV\/0!|N\/A|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!|ERROR!)$/;

export function warnOfFormulaErrors(lines: readonly Line[], path: string, notify: Notify): void {
  const failed = lines.filter(({ cells }) => cells.some((cell) => FORMULA_ERROR.test(cell)));
  if (!failed[0]) return;
  const cell = failed[0].cells.find((cell) => FORMULA_ERROR.test(cell));
  const others = failed.length > 1 ? ` ${failed.length} rows have such cells.` : "";
  notify(warning(`${path}, line ${failed[0].number}: ${cell} is a formula's error, and is read as text.${others}`));
}

/**
 * Semicolons separate cells where the comma is the decimal mark, and there 1.234 is over a thousand and 1,234 is under two.
 * A figure such as 0.5 in the same column shows that the file has decimal points after all.
 */
export function checkDecimalMarks(lines: readonly Line[], path: string, notify: Notify): void {
  const columnsWithPoints = new Set<number>();
  for (const { cells } of lines) {
    for (const [i, cell] of cells.entries()) {
      if (/^[+-]?(0?\.\d+|\d{4,}\.\d+|[\d,]+\.(\d\d?|\d{4,}))$/.test(cell.trim())) columnsWithPoints.add(i);
    }
  }
  const find = (form: RegExp): [place: string, cell: string] | undefined => {
    for (const { cells, number } of lines) {
      const cell = cells.find((cell, i) => !columnsWithPoints.has(i) && form.test(cell.trim()))?.trim();
      if (cell) return [`${path}, line ${number}`, cell];
    }
    return undefined;
  };
  const [point, comma] = [find(/^[+-]?[1-9]\d{0,2}\.\d{3}$/), find(/^[+-]?[1-9]\d{0,2},\d{3}$/)];
  if (point) {
    const [place, cell] = point;
    const whole = cell.replace(".", "");
    throw new UserError(
      `${place}: in a file with semicolons, ${cell} may be ${whole} or a decimal. Write ${whole} or ${cell}0, or save the file with commas.`,
    );
  }
  if (comma) {
    const [place, cell] = comma;
    const message = `${place}: ${cell} stays as written, and would be graded as ${cell.replace(",", "")}. If it is a decimal, write it with a point.`;
    notify(warning(message));
  }
}
