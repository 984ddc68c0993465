/** A data set of several files, on the Hub or in a folder. It is written as NAME, NAME:SPLIT or NAME:SUBSET:SPLIT. */
import { readdirSync } from "node:fs";
import { join, relative, resolve } from "node:path";
import { z } from "zod";
import { type Listed, requireFile } from "../model/hub/repository.js";
import { blame, UserError } from "../util/errors.js";
import { note, warning } from "../util/events.js";
import { parseYaml, readText } from "../util/files.js";
import { attachmentFinder } from "./attachments.js";
import { isDataFile, readFileRows } from "./formats/formats.js";
import type { ReadOptions, SourceRow } from "./row.js";
import { inOneFormat, matching, type Splits, splitsByName, withWord } from "./splits.js";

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

export const someOf = (names: readonly string[]): string =>
  `${names.slice(0, 5).join(", ")}${names.length > 5 ? ` and ${names.length - 5} more` : ""}`;

/** One format of the files. It says what it leaves out, and warns of test data among rows to train on. */
export function filesToRead(
  name: string,
  files: readonly string[],
  isTraining: boolean,
  { notify }: ReadOptions,
): string[] {
  const chosen = new Set(inOneFormat(files));
  const others = files.filter((file) => !chosen.has(file));
  if (others.length > 0) {
    notify(note(`${name} holds several formats, and only one is read. Left out: ${someOf(others)}.`));
  }
  const heldOut = isTraining ? ["test", "validation"].flatMap((split) => withWord([...chosen], split)) : [];
  if (heldOut.length > 0) {
    const message = `The training rows of ${name} include ${someOf([...new Set(heldOut)])}, which may be test data.`;
    notify(warning(message));
  }
  return [...chosen];
}

/** The files of a split, from the data set's root. */
async function filesOf(
  dataset: Listed,
  subsetName: string | undefined,
  split: string,
  options: ReadOptions,
): Promise<string[]> {
  const { id } = dataset;
  const subset = await chooseSubset(dataset, subsetName);
  const folder = `${subset?.data_dir ?? ""}/`.replace(/\/+$/, "/").replace(/^\.?\//, "");
  const inside = dataset.files
    .filter((file) => file.startsWith(folder) && isDataFile(file))
    .map((file) => file.slice(folder.length))
    .sort();
  if (inside.length === 0) throw new UserError(`${id} has no data files${folder && ` in ${folder}`}.`);
  const splits = subset?.data_files ? splitsOfCard(inside, subset.data_files) : splitsByName(inside);
  // Beyond what `datasets` does, a split of any other name, such as `hard`, may be a word in the files' paths.
  const isOwnWord = !subset?.data_files && !/^(train|validation|test)$/.test(split);
  const files = splits.get(split) ?? (isOwnWord ? withWord(inside, split) : []);
  if (files.length === 0) {
    const names = [...splits.keys()].filter((name) => splits.get(name)?.length);
    const example = `${id}:${subsetName ? `${subsetName}:` : ""}${names[0] ?? "SPLIT"}`;
    throw new UserError(
      `${id} has no data files for the split "${split}". Its splits: ${names.join(", ") || "none"}. Name one, as ${example}.`,
    );
  }
  const chosen = filesToRead(id, files, split === "train" && !subset?.data_files, options);
  return chosen.map((file) => folder + file);
}

/** `parts` is what follows the name: nothing, a split, or a subset and a split. A file is fetched when its turn comes. */
export async function* readCollection(
  dataset: Listed,
  parts: readonly string[],
  options: ReadOptions,
): AsyncGenerator<SourceRow> {
  const [split = options.split, subset] = parts.toReversed();
  const attach = attachmentFinder(dataset);
  for (const file of await filesOf(dataset, subset, split, options)) {
    for await (const row of readFileRows(await requireFile(dataset, file), options)) yield attach(row, file);
  }
}
