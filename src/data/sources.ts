/** What --data names: files, globs, folders, manifests and data sets on the Hub. The library also takes the rows themselves. */
import { existsSync } from "node:fs";
import { join, resolve } from "node:path";
import picomatch from "picomatch";
import { openDataset } from "../model/hub/repository.js";
import { blame, UserError } from "../util/errors.js";
import { isFolder } from "../util/folders.js";
import { openFolder, readCollection, readFiles } from "./collection.js";
import { affordanceRows } from "./formats/affordance-folders.js";
import { extensionOf, isDataFile, readFileRows } from "./formats/formats.js";
import { readManifest } from "./manifest.js";
import { plainValue, type ReadOptions, type SourceRow, sourceRow } from "./row.js";
import { isData, isTestFile } from "./splits.js";

export type DataSource = string | readonly object[];

/** How a run's config names rows that were passed as an array. */
export const ARRAY_SOURCE = "(array)";

/** The sources in `data`, which is one name, a list of names, or a list of rows. */
export function sourcesIn(data: DataSource | readonly string[] | undefined): DataSource[] {
  if (typeof data !== "object") return data === undefined ? [] : [data];
  return data.every((item): item is string => typeof item === "string") ? [...data] : [data];
}

export const nameOfSource = (source: DataSource): string => (typeof source === "string" ? source : "The array");

const isManifest = (name: string): boolean => /^ya?ml$/.test(extensionOf(name));
const isOnHub = (name: string): boolean =>
  /^\w[\w.-]*\/\w[\w.-]*(:[\w.-]+){0,2}$/.test(name) && !existsSync(name) && !isDataFile(name) && !isManifest(name);

/** A folder, and the subset and split that follow its name. */
function folderIn(name: string): [folder: string, ...parts: string[]] | undefined {
  const pieces = name.split(":");
  for (let end = pieces.length; end >= Math.max(1, pieces.length - 2); end--) {
    const folder = pieces.slice(0, end).join(":");
    if (isFolder(folder)) return [folder, ...pieces.slice(end)];
  }
  return undefined;
}

/** The same source, named so that it is found from any working folder. */
export function locateSource(source: DataSource): string {
  if (typeof source !== "string" || source === ARRAY_SOURCE) return ARRAY_SOURCE;
  const [folder, ...parts] = folderIn(source) ?? [];
  if (folder) return [resolve(folder), ...parts].join(":");
  return isOnHub(source) ? source : resolve(source);
}

/** Copies rows as a JSON file would hold them, so that the caller may change its objects, and may resume from such a file. */
export async function* readArray(rows: readonly object[], name = "the array"): AsyncGenerator<SourceRow> {
  const reread = (): AsyncIterable<SourceRow> => readArray(rows, name);
  for (const [i, row] of rows.entries()) {
    const place = `${name}, row ${i}`;
    const copy = blame(place, () => JSON.parse(JSON.stringify(plainValue(structuredClone(row)))));
    yield { ...sourceRow(copy, place), folder: resolve(), reread };
  }
}

async function* readGlob(pattern: string, options: ReadOptions): AsyncGenerator<SourceRow> {
  const { glob } = await import("tinyglobby");
  const { base, glob: rest } = picomatch.scan(pattern);
  const found = await glob(rest, { cwd: resolve(base), expandDirectories: false });
  const files = found.filter((file) => isData(file, rest)).sort();
  if (files.length === 0) throw new UserError(`No data file matches ${pattern}.`);
  // A pattern such as test-*.jsonl asks for test files in so many words.
  const avoidsTests = options.split === "train" && !isTestFile(rest);
  yield* readFiles(pattern, files, avoidsTests, options, (file) => readFileRows(join(base, file), options));
}

function readFolder(folder: string, parts: string[], options: ReadOptions): AsyncGenerator<SourceRow> {
  const listed = openFolder(folder);
  // With a split in its name, a folder of UMD's images that also has data files means those files.
  const mayBeImages = parts.length === 0 || !listed.files.some((file) => isData(file));
  return (
    (mayBeImages && affordanceRows(folder, parts.at(-1) ?? options.split)) || readCollection(listed, parts, options)
  );
}

export async function readSource(source: DataSource, options: ReadOptions): Promise<AsyncGenerator<SourceRow>> {
  if (typeof source !== "string") return readArray(source);
  if (source === ARRAY_SOURCE) throw new UserError("This run's rows were passed as an array. Give the rows again.");
  const [folder, ...parts] = folderIn(source) ?? [];
  if (folder) return readFolder(folder, parts, options);
  if (isOnHub(source)) {
    const [id = "", ...rest] = source.split(":");
    return readCollection(await openDataset(id, options.notify), rest, options);
  }
  if (!existsSync(source) && picomatch.scan(source).isGlob) return readGlob(source, options);
  return isManifest(source) ? readManifest(source, options) : readFileRows(source, options);
}
