/** What python/rewards.py needs to call a reward as TRL would. */
import { keysTo } from "../../data/columns.js";
import type { Features, Original } from "../../data/formats/features.js";
import { fieldOf } from "../../data/row.js";
import type { Encoded } from "../../images/decode.js";
import type { Drawing } from "../../images/picture.js";
import type { JsonObject } from "../../util/files.js";
import type { Response, TaskRow } from "./call.js";

export interface PythonRow extends TaskRow {
  /** Present if the command has Python rewards. */
  forPython?: {
    original: Original | undefined;
    columns: Readonly<Record<string, string>>;
    imageSources: (Encoded | Drawing)[];
  };
}

/** A column's value for Python: the keys that lead to it in the original row, or a value that was made here. */
type Field = { keys: (string | number)[] } | { value: unknown };
type ImageFile = { path: string } | { bytes: string };

/** The files of the row's column of images. A drawing has none, so its column stays as it is. */
function imagesOf({ data, forPython }: PythonRow): { field: string; files: ImageFile[] } | undefined {
  const field = ["image", "images"].find((name) => data[name]);
  const files = (forPython?.imageSources ?? []).flatMap((source): ImageFile[] => {
    if (typeof source === "string") return [{ path: source }];
    return Buffer.isBuffer(source) ? [{ bytes: source.toString("base64") }] : [];
  });
  return field && files.length > 0 && files.length === [data[field]].flat().length ? { field, files } : undefined;
}

function describeRow(row: PythonRow, numberOf: (features: Features) => number): JsonObject {
  const { original, columns = {} } = row.forPython ?? {};
  const stored: JsonObject = original ? JSON.parse(original.json) : {};
  const fieldFor = (name: string): Field => {
    const keys = keysTo(stored, Object.hasOwn(columns, name) ? String(columns[name]) : name);
    return keys ? { keys } : { value: row.data[name] ?? null };
  };
  const names = new Set([...(original?.features.keys() ?? []), ...Object.getOwnPropertyNames(row.data)]);
  const fields = new Map(Array.from(names, (name) => [name, fieldFor(name)]));
  const hasPrompt = (fieldOf(row.data, "prompt") ?? null) !== null;
  if (!hasPrompt) fields.set("prompt", { value: row.messages.at(-1)?.content });
  return {
    json: original?.json ?? "{}",
    features: numberOf(original?.features ?? new Map()),
    fields: [...fields],
    images: imagesOf(row),
  };
}

/** Describes a call's samples. Each row, and each file's column types, are sent once however many samples share them. */
export function pythonArguments(responses: readonly Response[]): JsonObject {
  const [rows, features] = [new Map<TaskRow, number>(), new Map<Features, number>()];
  const numberIn = <T>(numbers: Map<T, number>, item: T): number =>
    numbers.get(item) ?? numbers.set(item, numbers.size).size - 1;
  const samples = responses.map(({ source, sample, tokens, plainText, turns }) => ({
    row: numberIn(rows, source),
    completion: plainText?.() ?? sample.completion,
    ids: tokens,
    turns,
  }));
  const described = Array.from(rows.keys(), (row) => describeRow(row, (own) => numberIn(features, own)));
  return { samples, rows: described, features: Array.from(features.keys(), (own) => ({ fields: [...own] })) };
}
