/** The `where` option, which keeps the rows whose fields have given values. */
import { inspect } from "node:util";
import { UserError } from "../util/errors.js";
import type { JsonObject } from "../util/files.js";
import { option, phrase } from "../util/phrase.js";
import { valueAt } from "./columns.js";

type Value = string | number | boolean;
/** Conditions as FIELD=VALUE, or as an object with the values for each field. */
export type Where = string | string[] | Record<string, Value | Value[]>;
/** The allowed values of each field. */
export type Conditions = Map<string, string[]>;

export function conditionsOf(where: Where = []): Conditions {
  if (typeof where === "object" && !Array.isArray(where)) {
    return new Map(Object.entries(where).map(([field, values]) => [field, [values].flat().map(String)]));
  }
  const conditions: Conditions = new Map();
  for (const text of [where].flat()) {
    const field = text.slice(0, text.indexOf("=")).trim();
    conditions.set(field, [...(conditions.get(field) ?? []), text.slice(text.indexOf("=") + 1)]);
  }
  return conditions;
}

/** Text is compared as written, but for space at its ends. A list matches if one of its items does. */
function matches(value: unknown, wanted: string): boolean {
  if (Array.isArray(value)) return value.some((item) => matches(item, wanted));
  if (typeof value === "number") return wanted !== "" && Number(wanted) === value;
  if (typeof value === "string") return value.trim() === wanted;
  return value === undefined
    ? /^(null|)$/.test(wanted)
    : typeof value === "boolean" && String(value) === wanted.toLowerCase();
}

const MOST_SHOWN = 8;

/** Filters one source's rows, and remembers enough of them to say why none matched. */
export class RowFilter {
  private readonly seen = new Map<string, Set<unknown>>();
  private fields?: string[];

  /** A condition may name a field that `columns` maps from a column. */
  constructor(
    readonly conditions: Conditions,
    private readonly columns: Readonly<Record<string, string>> = {},
  ) {}

  keeps(row: JsonObject): boolean {
    this.fields ??= Object.keys(row);
    let isKept = true;
    for (const [field, values] of this.conditions) {
      const value =
        (Object.hasOwn(this.columns, field) ? valueAt(row, String(this.columns[field])) : undefined) ??
        valueAt(row, field);
      const seen = this.seen.get(field) ?? new Set();
      if (value !== undefined && seen.size < MOST_SHOWN) this.seen.set(field, seen.add(value));
      isKept &&= values.some((wanted) => matches(value, wanted.trim()));
    }
    return isKept;
  }

  /** The fields of the conditions that no row has had. */
  get absent(): string[] {
    return [...this.conditions.keys()].filter((field) => !this.seen.has(field));
  }

  noMatch(source: string): UserError {
    if (!this.fields) return new UserError(`${source} has no rows.`);
    const [absent] = this.absent;
    if (absent !== undefined) {
      return new UserError(
        phrase`${option("where")} names "${absent}", which no row of ${source} has. Its fields are
            ${this.fields.join(", ")}.`,
      );
    }
    const shown = (value: unknown): string => inspect(value, { maxStringLength: 40, maxArrayLength: 4, depth: 0 });
    const found = Array.from(this.seen, ([field, values]) => `"${field}" has ${Array.from(values, shown).join(", ")}`);
    return new UserError(
      phrase`No row of ${source} matches ${option("where")}. Among its values, ${found.join("; ")}.`,
    );
  }
}
