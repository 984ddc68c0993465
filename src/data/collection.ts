/** A data set of several files, on the Hub or in a folder. It is written as NAME, NAME:SPLIT or NAME:SUBSET:SPLIT. */
import { readdirSync } from "node:fs";
import { join, posix, relative, resolve } from "node:path";
import { z } from "zod";
import { type Listed, requireFile } from "../model/hub/repository.js";
import { blame, must, UserError } from "../util/errors.js";
import { note } from "../util/events.js";
import { parseYaml, readText } from "../util/files.js";
import { isDataFile, readFileRows } from "./formats/formats.js";
import type { ReadOptions, SourceRow } from "./row.js";
import { inOneFormat, isTestFile, matching, type Splits, splitsByName, withWord } from "./splits.js";

const globs = z.union([z.string(), z.array(z.string())]);
const card = z.object({
  configs: z
    .array(
      z.object({
        config_name: z.coerce.string(),
        default: z.boolean().optional(),
        data_dir: z.string().optional(),
        data_files: z.union([z.array(z.object({ split: z.coerce.string(), path: globs })), globs]).optional(),
      }),
    )
    .default([]),
});
type Subset = z.output<typeof card>["configs"][number];

export function openFolder(path: string): Listed {
  const entries = blame(`Cannot read ${path}`, () => readdirSync(path, { recursive: true, withFileTypes: true }));
  const files = entries.flatMap((entry) =>
    entry.isDirectory() ? [] : [relative(path, join(entry.parentPath, entry.name))],
  );
  return { id: path, files, find: async (name) => resolve(path, name) };
}

async function chooseSubset({ id, files, find }: Listed, name: string | undefined): Promise<Subset | undefined> {
  const readme = files.includes("README.md") ? await find("README.md") : undefined;
  const front = (readme && readText(readme).match(/^\s*---\r?\n(.*?)\r?\n---/s)?.[1]) || "{}";
  const subsets = parseYaml(front, card, `${id}'s card`).configs;
  if (subsets.length === 0) return name === undefined ? undefined : { config_name: name, data_dir: name };
  const isDefault = (subset: Subset): boolean =>
    subsets.length === 1 || subset.default || subset.config_name === "default";
  const subset = subsets.find(name === undefined ? isDefault : ({ config_name }) => config_name === name);
  if (subset) return subset;
  const names = subsets.map(({ config_name }) => config_name).join(", ");
  throw new UserError(`${id} has the subsets ${names}. Name one, as ${id}:SUBSET:SPLIT.`);
}

function splitsOfCard(files: readonly string[], entries: NonNullable<Subset["data_files"]>): Splits {
  const patterns: Splits = new Map();
  for (const entry of [entries].flat()) {
    const { split, path } = typeof entry === "string" ? { split: "train", path: entry } : entry;
    patterns.set(split, [...(patterns.get(split) ?? []), ...[path].flat()]);
  }
  return new Map(Array.from(patterns, ([split, paths]) => [split, matching(files, paths)]));
}

const someOf = (names: readonly string[]): string =>
  `${names.slice(0, 5).join(", ")}${names.length > 5 ? ` and ${names.length - 5} more` : ""}`;

/** Reads the files of one format, and with `avoidsTests` only those whose names do not mark them as test data. */
export async function* readFiles(
  name: string,
  files: readonly string[],
  avoidsTests: boolean,
  { notify }: ReadOptions,
  read: (file: string) => AsyncIterable<SourceRow>,
): AsyncGenerator<SourceRow> {
  const tests = new Set(avoidsTests ? files.filter(isTestFile) : []);
  const chosen = new Set(inOneFormat(files.filter((file) => !tests.has(file))));
  if (chosen.size === 0) {
    throw new UserError(
      `${name} holds only test data, by the names of its files: ${someOf(files)}. To train on a file all the same, give its own path.`,
    );
  }
  if (tests.size > 0) {
    let count = 0;
    for (const file of inOneFormat([...tests])) for await (const _ of read(file)) count++;
    notify(
      note(
        `Left ${count} rows of ${name} out of training, since their files are named as test data: ${someOf([...tests])}.`,
      ),
    );
  }
  const others = files.filter((file) => !chosen.has(file) && !tests.has(file));
  if (others.length > 0) {
    notify(note(`${name} holds several formats, and only one is read. Left out: ${someOf(others)}.`));
  }
  for (const file of chosen) yield* read(file);
}

/** The files of a split, from the subset's `folder`. `isListed` says that the card chose them, and not their names. */
async function filesOf(
  dataset: Listed,
  subsetName: string | undefined,
  split: string,
): Promise<{ folder: string; files: string[]; isListed: boolean }> {
  const { id } = dataset;
  const subset = await chooseSubset(dataset, subsetName);
  const folder = `${subset?.data_dir ?? ""}/`.replace(/\/+$/, "/").replace(/^\.?\//, "");
  const inside = dataset.files
    .filter((file) => file.startsWith(folder) && isDataFile(file))
    .map((file) => file.slice(folder.length))
    .sort();
  if (inside.length === 0) throw new UserError(`${id} has no data files${folder && ` in ${folder}`}.`);
  const splits = subset?.data_files ? splitsOfCard(inside, subset.data_files) : splitsByName(inside);
  const isListed = subset?.data_files !== undefined;
  // Beyond what `datasets` does, a split of any other name, such as `hard`, may be a word in the files' paths, and
  // Test.csv is test data in spite of its capital.
  const byWord = withWord(
    /^(validation|test)$/.test(split) ? (splits.get("train") ?? []).filter(isTestFile) : inside,
    split,
  );
  const files = splits.get(split) ?? (isListed || split === "train" ? [] : byWord);
  if (files.length === 0) {
    const names = [...splits.keys()].filter((name) => splits.get(name)?.length);
    const example = `${id}:${subsetName ? `${subsetName}:` : ""}${names[0] ?? "SPLIT"}`;
    throw new UserError(
      `${id} has no data files for the split "${split}". Its splits: ${names.join(", ") || "none"}. Name one, as ${example}.`,
    );
  }
  return { folder, files, isListed };
}

const ATTACHMENT = /\.(png|jpe?g|webp|gif|tiff?|heic|heif|avif|mat)$/i;
const MAX_PATH_LENGTH = 1024;

function pathsIn(value: unknown): string[] {
  if (typeof value === "object" && value !== null) return Object.values(value).flatMap(pathsIn);
  if (typeof value !== "string" || value.length > MAX_PATH_LENGTH || !ATTACHMENT.test(value.trim())) return [];
  return [posix.normalize(value.trim().replaceAll("\\", "/"))];
}

/**
 * Returns a function that lets a row of the data file `file` fetch the images and masks that it names. Their paths start
 * from that file's folder, or else from the data set's root. Failing both, every file whose path ends in the row's is
 * fetched, for the tasks that look in nearby folders.
 */
function attachmentFinder(dataset: Listed): (row: SourceRow, file: string) => SourceRow {
  const byName = new Map<string, Set<string>>();
  for (const file of dataset.files.filter((file) => ATTACHMENT.test(file))) {
    const name = posix.basename(file);
    byName.set(name, (byName.get(name) ?? new Set<string>()).add(file));
  }
  if (byName.size === 0) return (row) => row;
  const namesakes = (path: string): Set<string> => byName.get(posix.basename(path)) ?? new Set();
  const exists = (path: string): boolean => namesakes(path).has(path);

  return (row, file) => {
    const paths = pathsIn(row.data);
    if (paths.length === 0) return row;
    const own = posix.dirname(file);
    const start = [own, "."].find((folder) => paths.some((path) => exists(posix.join(folder, path)))) ?? own;
    const wanted = paths.flatMap((path) => {
      const exact = posix.join(start, path);
      return exists(exact) ? [exact] : [...namesakes(path)].filter((other) => other.endsWith(`/${path}`));
    });
    const fetch = async (): Promise<void> => {
      for (const path of wanted) await requireFile(dataset, path);
    };
    return { ...row, folder: resolve(must(row.folder), posix.relative(own, start)), fetch };
  };
}

/** `parts` is what follows the name: nothing, a split, or a subset and a split. A file is fetched when its turn comes. */
export async function* readCollection(
  dataset: Listed,
  parts: readonly string[],
  options: ReadOptions,
): AsyncGenerator<SourceRow> {
  const [split = options.split, subset] = parts.toReversed();
  const attach = attachmentFinder(dataset);
  const { folder, files, isListed } = await filesOf(dataset, subset, split);
  yield* readFiles(dataset.id, files, split === "train" && !isListed, options, async function* (name) {
    const file = folder + name;
    for await (const row of readFileRows(await requireFile(dataset, file), options)) yield attach(row, file);
  });
}
