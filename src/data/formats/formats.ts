/** Reads one data file, in the format that its extension names. */
import { dirname, resolve } from "node:path";
import { UserError } from "../../util/errors.js";
import type { JsonObject } from "../../util/files.js";
import type { ReadOptions, SourceRow } from "../row.js";
import { readJsonFile, readJsonLines } from "./json.js";
import { readParquet } from "./parquet.js";
import { readTable } from "./table.js";

const READERS = new Map(
  Object.entries({
    jsonl: readJsonLines,
    ndjson: readJsonLines,
    json: readJsonFile,
    csv: readTable,
    tsv: readTable,
    parquet: readParquet,
  }),
);

export function extensionOf(path: string): string {
  return path.toLowerCase().match(/\.(\w+?)(\.gz)?$/)?.[1] ?? "";
}

export const isDataFile = (path: string): boolean => READERS.has(extensionOf(path));

/** Whether this is the file that lists the rows of an image folder, as `datasets` lays one out. */
export const isImageIndex = (path: string): boolean => /(^|\/)metadata\.(jsonl|csv|parquet)$/.test(path);

/** In the index of an image folder, `file_name` stands for `image`, `file_names` for `images`, and `mask_file_name` for `mask`. */
function addImageFields(row: JsonObject): void {
  for (const [key, value] of Object.entries(row)) {
    const match = key.match(/^(?:(.+)_)?file_name(s?)$/);
    if (match) row[match[1] ?? `image${match[2]}`] ??= value;
  }
}

export async function* readFileRows(
  path: string,
  options: ReadOptions,
  folder = dirname(resolve(path)),
): AsyncGenerator<SourceRow> {
  const read = READERS.get(extensionOf(path));
  if (!read)
    throw new UserError(`${path} must end in one of .${[...READERS.keys()].join(", .")}, with or without .gz.`);
  const isIndex = isImageIndex(path);
  const reread = (): AsyncIterable<SourceRow> => read(path, { ...options, keepOriginals: false });
  for await (const row of read(path, options)) {
    if (isIndex) addImageFields(row.data);
    row.folder ??= folder;
    row.reread = reread;
    yield row;
  }
}
