/** Paths into a row, and the `columns` option that maps them to fields. */
import type { JsonObject } from "../util/files.js";
import { fieldOf, isObject, keyOf, noField } from "./row.js";

const PLACEHOLDER = /\{([^{}]+)\}/g;

/** The value of a column, or of a path into one, such as reward_model.ground_truth or turns.0. */
export function valueAt(row: JsonObject, path: string): unknown {
  const step = (value: unknown, key: string): unknown =>
    isObject(value) ? fieldOf(value, key) : Array.isArray(value) ? value[Number(key)] : undefined;
  return fieldOf(row, path) ?? (path.includes(".") ? path.split(".").reduce(step, row) : null) ?? undefined;
}

/** The keys that lead to what `valueAt` finds. */
export function keysTo(row: JsonObject, path: string): (string | number)[] | undefined {
  const whole = keyOf(row, path);
  if (whole !== undefined) return [whole];
  if (valueAt(row, path) === undefined) return undefined;
  let value: unknown = row;
  return path.split(".").map((name) => {
    const key = isObject(value) ? (keyOf(value, name) ?? name) : Number(name);
    value = (value as JsonObject)[key];
    return key;
  });
}

/**
 * Adds each field from a column, or from a template such as "{Body} {Question}". A row that lacks the columns but has
 * the field keeps it, so that one mapping serves files of several schemas.
 */
export function mapColumns(row: JsonObject, columns: Readonly<Record<string, string>>): JsonObject {
  const mapped = Object.entries(columns).map(([field, source]) => {
    const named = Array.from(source.matchAll(PLACEHOLDER), ([, path = ""]) => path);
    const missing = (named.length > 0 ? named : [source]).find((path) => valueAt(row, path) === undefined);
    if (missing !== undefined) {
      const isComplete =
        fieldOf(row, field) !== undefined && !Object.keys(row).some((key) => key !== field && named.includes(key));
      if (!isComplete) throw noField(row, missing);
      return [field, fieldOf(row, field)];
    }
    const text = (_: string, path: string): string => {
      const value = valueAt(row, path);
      return typeof value === "object" ? JSON.stringify(value) : String(value);
    };
    return [field, named.length > 0 ? source.replace(PLACEHOLDER, text) : valueAt(row, source)];
  });
  return { ...row, ...Object.fromEntries(mapped) };
}
