/** A row as it comes from a source, before any task has checked it, and the ways to read its fields. */
import { UserError } from "../util/errors.js";
import type { Notify } from "../util/events.js";
import type { JsonObject } from "../util/files.js";
import { option, phrase } from "../util/phrase.js";
import type { Original } from "./formats/features.js";

export const MAX_ROW_BYTES = 64e6;
const MAX_DEPTH = 64;

export interface SourceRow {
  data: JsonObject;
  /** Where the row is, for messages: the file, and the line or the row's number. */
  place: string;
  /** The folder that the row's relative paths start from. A generated row has none. */
  folder?: string;
  /** The task that a manifest gives the row: a built-in name, or a module's absolute path. */
  task?: string;
  /** The row with its file's own types, if `keepOriginals` is set and the format has any. */
  original?: Original;
  /** What a spreadsheet left in the row that would be misread as data. */
  faults?: SheetFault[];
  /** Downloads the images and masks that the row names. */
  fetch?(): Promise<void>;
  /** Reads the row's file again from its start. All rows of a file share one such function. */
  reread?(): AsyncIterable<SourceRow>;
}

export interface SheetFault {
  reason: string;
  /** The cell at fault, which matters only to a task that uses it. Without one, the whole row is at fault. */
  cell?: string;
  /** Set if the cell is sound as text, and only the built-in tasks would misread it. */
  isSoundText?: boolean;
}

/** A built-in task's row. One with an `ambiguity` is refused, unless some row of the same file settles it. */
export interface MayBeAmbiguous {
  ambiguity?: { reason: string; isSettledBy(other: JsonObject): boolean };
}

export interface ReadOptions {
  /** The split to take from a data set whose name gives none. */
  split: "train" | "test";
  seed: number;
  keepOriginals?: boolean;
  notify: Notify;
}

/** Changes a value in place to what JSON can hold. An int64 becomes a number, or text if it is too large. Bytes become base64. */
export function plainValue(value: unknown): unknown {
  if (typeof value === "bigint") return Number.isSafeInteger(Number(value)) ? Number(value) : String(value);
  if (typeof value !== "object" || value === null) return value ?? null;
  if (value instanceof Uint8Array) return Buffer.from(value).toString("base64");
  if (value instanceof Date) return value.toJSON();
  const fields = value as Record<string, unknown>;
  for (const key of Object.keys(fields)) fields[key] = plainValue(fields[key]);
  return fields;
}

export function tooLarge(place: string): UserError {
  return new UserError(`${place}: the row is over the limit of ${MAX_ROW_BYTES / 1e6} MB.`);
}

export function isObject(value: unknown): value is JsonObject {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

function isDeeper(value: unknown, levels: number): boolean {
  if (typeof value !== "object" || value === null) return false;
  if (levels === 0) return true;
  for (const key in value) if (isDeeper((value as JsonObject)[key], levels - 1)) return true;
  return false;
}

export function sourceRow(value: unknown, place: string): SourceRow {
  if (!isObject(value))
    throw new UserError(`${place}: expected an object${Array.isArray(value) ? ", not a list" : ""}.`);
  if (isDeeper(value, MAX_DEPTH)) throw new UserError(`${place}: the row is nested over ${MAX_DEPTH} levels deep.`);
  return { data: value, place };
}

/** The row's key for a field: the name as written, or else that name in any letter case. */
export function keyOf(row: JsonObject, name: string): string | undefined {
  if (Object.hasOwn(row, name)) return name;
  const wanted = name.toLowerCase();
  return Object.keys(row).find((other) => other.length >= name.length && other.trim().toLowerCase() === wanted);
}

export function fieldOf(row: JsonObject, name: string): unknown {
  const key = keyOf(row, name);
  return key === undefined ? undefined : row[key];
}

export function noField(row: JsonObject, name: string): Error {
  if (fieldOf(row, name) === null) return new Error(`"${name}" is null`);
  const fields = Object.keys(row).slice(0, 12).join(", ") || "none";
  return new UserError(phrase`the row has no "${name}"; its fields are ${fields}. ${option("columns")} can map them`);
}

/** Lets `row.question` read a column headed "Question". The aliases are not listed among the row's keys. */
export function withAliases(row: JsonObject): JsonObject {
  for (const key of Object.keys(row)) {
    const alias = key.trim().toLowerCase();
    if (!(alias in row)) Object.defineProperty(row, alias, { value: row[key], writable: true, configurable: true });
  }
  return row;
}
