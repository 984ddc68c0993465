import { UserError } from "../base/errors.js";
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

export function readFileRows(path: string): AsyncGenerator<SourceRow> {
  const read = READERS.get(extensionOf(path));
  if (read) return read(path);
  throw new UserError(`${path} must end in one of .${[...READERS.keys()].join(", .")}, with or without .gz.`);
}
