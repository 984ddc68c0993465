import { buffer } from "node:stream/consumers";
import { type AsyncBuffer, asyncBufferFromFile, parquetMetadataAsync, parquetSchema } from "hyparquet";
import { messageOf, UserError } from "../base/errors.js";
import { openColumn } from "./parquet-pages.js";
import { type SourceRow, sourceRow } from "./row.js";
import { isGzipped, openBytes } from "./text.js";

/** What JSON can hold: an int64 as a number if that is exact and else as text, bytes as base64. */
function plain(value: unknown): unknown {
  if (typeof value === "bigint") return Number.isSafeInteger(Number(value)) ? Number(value) : String(value);
  if (typeof value !== "object" || value === null) return value ?? null;
  if (value instanceof Uint8Array) return Buffer.from(value).toString("base64");
  if (value instanceof Date) return value.toJSON();
  const fields = value as Record<string, unknown>;
  for (const key of Object.keys(fields)) fields[key] = plain(fields[key]);
  return fields;
}

async function open(path: string): Promise<AsyncBuffer> {
  return isGzipped(path) ? new Uint8Array(await buffer(openBytes(path))).buffer : asyncBufferFromFile(path);
}

const WINDOW = 4096;

export async function* readParquet(path: string): AsyncGenerator<SourceRow> {
  try {
    const file = await open(path);
    const metadata = await parquetMetadataAsync(file);
    const root = parquetSchema(metadata);
    const names = root.children.map((child) => child.element.name);
    let number = 0;
    for (const group of metadata.row_groups) {
      const chunks = group.columns.flatMap((column) => column.meta_data ?? []);
      const columns = await Promise.all(
        names.map((name) =>
          openColumn(
            file,
            root,
            chunks.filter((chunk) => chunk.path_in_schema[0] === name),
          ),
        ),
      );
      for (let start = 0, count = Number(group.num_rows); start < count; start += WINDOW) {
        const end = Math.min(start + WINDOW, count);
        const values = columns.map((read) => read(start, end));
        for (let i = 0; i < end - start; i++) {
          const row: Record<string, unknown> = {};
          for (const [column, name] of names.entries()) row[name] = plain(values[column]?.[i]);
          yield sourceRow(row, `${path}, row ${number++}`);
        }
      }
    }
  } catch (error) {
    throw error instanceof UserError ? error : new UserError(`Cannot read ${path} as Parquet: ${messageOf(error)}`);
  }
}
