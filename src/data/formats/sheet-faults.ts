/** Finds what spreadsheets leave in a table that would be misread as data: totals, failed formulas and decimal commas. */
import type { SheetFault } from "../row.js";

type Cells = readonly string[];

const TOTAL =
  /^((grand|sub)[ -]?)?(totals?|sum|average|mean|summe|gesamt(summe|ergebnis)?|totale|totaal|somme|suma|итого|合计|总计|合計)( général| general)?\s*:?$/i;
const FIGURE = /^[-+($€£\s]*\d[\d\s.,']*[)%€£\s]*$/;
const FORMULA_ERROR = /^#(DIV\/0!|N\/A|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!|CALC!|ERROR!)$/;

const cellAt = (cells: Cells, column: number): string => cells[column]?.trim() ?? "";

/** The column of a label such as "Total" that has nothing beside it but figures, or -1. */
function labelColumn(cells: Cells): number {
  const column = cells.findIndex((cell) => cell.trim() !== "");
  const isFigure = (cell: string, i: number): boolean => i === column || !cell.trim() || FIGURE.test(cell);
  return TOTAL.test(cellAt(cells, column)) && cells.every(isFigure) ? column : -1;
}

/** Whether each figure of a row is the sum of its column in the rows above. */
function addsUp(cells: Cells, label: number, above: readonly Cells[]): boolean {
  const figure = (row: Cells, column: number): number => Number(cellAt(row, column).replace(/[,$€£]/g, ""));
  const isSum = (column: number): boolean =>
    Math.abs(above.reduce((total, row) => total + figure(row, column), 0) - figure(cells, column)) < 1e-6;
  return above.length > 1 && cells.every((cell, column) => column === label || !cell.trim() || isSum(column));
}

/**
 * The rows that are plainly totals. A label alone does not show that, since "sum" may be a value in a column of
 * operations. It must stand among questions or ids, or else stand once, in a row that adds up or has unusual gaps.
 */
function totalsAmong(rows: readonly Cells[]): Set<Cells> {
  const labels = rows.map(labelColumn);
  const totals = new Set<Cells>();
  for (const column of new Set(labels.filter((label) => label >= 0))) {
    const labelled = rows.filter((_, i) => labels[i] === column);
    const others = rows.filter((_, i) => labels[i] !== column);
    const texts = new Set(
      others.map((cells) => cellAt(cells, column)).filter((cell) => !/^[\p{L}_-]{0,12}$/u.test(cell)),
    );
    const isAmongQuestions = texts.size > others.length / 2 && labelled.length <= others.length;
    const hasGap = (cells: Cells): boolean =>
      others[0]?.some((_, i) => !cellAt(cells, i) && others.every((other) => cellAt(other, i))) ?? false;
    for (const cells of labelled) {
      const standsOut =
        labelled.length === 1 && (hasGap(cells) || addsUp(cells, column, rows.slice(0, rows.indexOf(cells))));
      if (isAmongQuestions || standsOut || /^(grand|sub)|:$/i.test(cellAt(cells, column))) totals.add(cells);
    }
  }
  return totals;
}

/** Figures whose decimal mark can only be a point, and figures whose decimal mark can only be a comma. */
const WITH_POINT = /^[+-]?(0?\.\d+|\d{4,}\.\d+|[\d,]+\.(\d\d?|\d{4,})|\d{1,3}(,\d{3}){2,})$/;
const WITH_COMMA = /^[+-]?(0,\d+|\d{4,},\d+|[\d.]+,(\d\d?|\d{4,}))$/;
/** A figure that is over a thousand with one decimal mark, and under a thousand with the other. */
const EITHER_WAY = /^[-+$€£ ]*[1-9]\d{0,2}[.,]\d{3}[%€£ ]*$/;

/**
 * Semicolons separate cells in the countries where the comma is the decimal mark, so there 1.234 may be over a thousand
 * and 1,234 under two. A figure such as 0.5 in the same column shows that the file has decimal points after all. Tabs are
 * used in every country, so with them 1.234 is in doubt, and 1,234 only in a column that has decimal commas.
 */
function decimalMarkFaults(
  rows: readonly Cells[],
  hasTabs: boolean,
): (cell: string, column: number) => SheetFault | undefined {
  const columnsWith = (form: RegExp): Set<number> =>
    new Set(rows.flatMap((cells) => cells.flatMap((cell, column) => (form.test(cell.trim()) ? column : []))));
  const [points, commas] = [columnsWith(WITH_POINT), columnsWith(WITH_COMMA)];
  return (cell, column) => {
    const isEitherWay = EITHER_WAY.test(cell);
    if (points.has(column) || !(isEitherWay || WITH_COMMA.test(cell))) return undefined;
    const hasComma = cell.includes(",");
    if (hasTabs && hasComma && !(isEitherWay && commas.has(column))) return undefined;
    const whole = cell.replace(/[.,]/, "");
    const reason = isEitherWay
      ? `${cell} may be ${whole} or a decimal. Write ${whole} or ${cell.replace(/[.,](\d{3})/, (_, digits) => `.${digits}0`)}, or save the file with commas`
      : `${cell} may be a decimal or a list; write decimals with a point, and lists with a space after the comma`;
    const isSoundText = hasTabs || (hasComma && commas.has(column));
    return { cell, reason: `in a file with ${hasTabs ? "tabs" : "semicolons"}, ${reason}`, isSoundText };
  };
}

/** Returns a function that gives the faults of one of `rows`. */
export function sheetFaults(rows: readonly Cells[], delimiter: string): (cells: Cells) => SheetFault[] {
  const totals = totalsAmong(rows);
  const decimalMarkFault = [";", "\t"].includes(delimiter) ? decimalMarkFaults(rows, delimiter === "\t") : undefined;
  return (cells) => {
    if (totals.has(cells)) {
      return [{ reason: "this is a row of totals. Delete it, or if it is data, save the rows as JSON Lines" }];
    }
    return cells.flatMap((cell, column) =>
      FORMULA_ERROR.test(cell)
        ? {
            cell,
            reason: `${cell} is a formula's error. Mend the cell, or if that is its text, save the rows as JSON Lines`,
          }
        : (decimalMarkFault?.(cell.trim(), column) ?? []),
    );
  };
}
