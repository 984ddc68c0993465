/** Parquet files, read a few thousand rows at a time. */
import { closeSync, fstatSync, openSync, readSync } from "node:fs";
import { buffer } from "node:stream/consumers";
import { type AsyncBuffer, parquetMetadataAsync, parquetSchema } from "hyparquet";
import { phraseOf, UserError } from "../../util/errors.js";
import { phrase } from "../../util/phrase.js";
import { isObject, plainValue, type ReadOptions, type SourceRow, sourceRow } from "../row.js";
import { type Feature, parquetFeatures } from "./features.js";
import { openColumn, type Slice } from "./parquet-pages.js";
import { isGzipped, openBytes } from "./text.js";

/** The fields that hold tool calls, tool schemas and template variables, all of which the chat template writes out. */
const FREE_FORM = new Set(["tools", "tool_calls", "functions", "function", "arguments", "chat_template_kwargs"]);

/**
 * A Parquet struct has the keys of all rows, with null where a row had none, so a call of weather(city) would gain the
 * `ticker` of another row's call. This removes such nulls in place. A value that is stored as JSON keeps its own.
 */
function dropPadding(value: unknown, feature: Feature, isFreeForm: boolean): void {
  if (typeof feature === "string") return;
  if ("list" in feature) {
    if (Array.isArray(value)) for (const item of value) dropPadding(item, feature.list, isFreeForm);
  } else if (isObject(value)) {
    for (const [name, inner] of feature.fields) {
      if (isFreeForm && value[name] === null) delete value[name];
      else dropPadding(value[name], inner, isFreeForm || FREE_FORM.has(name));
    }
  }
}

/** Writes Infinity and NaN as text, since JSON has neither and Python can read their names. */
const spellOut = (_: string, value: unknown): unknown =>
  typeof value === "number" && !Number.isFinite(value) ? String(value) : value;

async function open(path: string): Promise<{ byteLength: number; slice: Slice } & Disposable> {
  if (isGzipped(path)) {
    const whole = new Uint8Array(await buffer(openBytes(path))).buffer;
    return { byteLength: whole.byteLength, slice: (start, end) => whole.slice(start, end), [Symbol.dispose]() {} };
  }
  const file = openSync(path, "r");
  const byteLength = fstatSync(file).size;
  const slice: Slice = (start, end = byteLength) => {
    const bytes = new Uint8Array(Math.min(end, byteLength) - start);
    readSync(file, bytes, 0, bytes.length, start);
    return bytes.buffer;
  };
  return { byteLength, slice, [Symbol.dispose]: () => closeSync(file) };
}

/** The most rows, and roughly the most bytes, that are decoded at a time. */
const WINDOW = { rows: 4096, bytes: 2 ** 24 };

export async function* readParquet(path: string, { keepOriginals }: ReadOptions): AsyncGenerator<SourceRow> {
  try {
    using file = await open(path);
    const metadata = await parquetMetadataAsync(file as AsyncBuffer);
    const root = parquetSchema(metadata);
    const names = root.children.map((child) => child.element.name);
    const features = parquetFeatures(root);
    const rowFeature = { fields: [...features] };
    let number = 0;
    for (const group of metadata.row_groups) {
      const chunks = group.columns.flatMap((column) => column.meta_data ?? []);
      const columns = names.map((name) =>
        openColumn(
          file.slice,
          root,
          chunks.filter((chunk) => chunk.path_in_schema[0] === name),
        ),
      );
      const count = Number(group.num_rows);
      const window = Math.min(
        WINDOW.rows,
        Math.ceil((WINDOW.bytes * count) / Math.max(1, Number(group.total_byte_size))),
      );
      for (let start = 0; start < count; start += window) {
        const end = Math.min(start + window, count);
        const values = columns.map((read) => read(start, end));
        for (let i = 0; i < end - start; i++) {
          const row: Record<string, unknown> = {};
          for (const [column, name] of names.entries()) row[name] = plainValue(values[column]?.[i]);
          const read = sourceRow(row, `${path}, row ${number++}`);
          if (keepOriginals) read.original = { json: JSON.stringify(row, spellOut), features };
          dropPadding(row, rowFeature, false);
          yield read;
        }
      }
    }
  } catch (error) {
    throw error instanceof UserError
      ? error
      : new UserError(phrase`Cannot read ${path} as Parquet: ${phraseOf(error)}`);
  }
}
