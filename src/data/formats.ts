import { dirname, resolve } from "node:path";
import { UserError } from "../util/errors.js";
import { readJsonFile, readJsonLines } from "./json.js";
import { readParquet } from "./parquet.js";
import type { SourceRow } from "./row.js";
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

export async function* readFileRows(path: string, folder = dirname(resolve(path))): AsyncGenerator<SourceRow> {
  const read = READERS.get(extensionOf(path));
  if (!read)
    throw new UserError(`${path} must end in one of .${[...READERS.keys()].join(", .")}, with or without .gz.`);
  for await (const row of read(path)) {
    row.folder ??= folder;
    yield row;
  }
}
