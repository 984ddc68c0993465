/** The files of one split of a data set on the Hub, written as ORG/NAME, ORG/NAME:SPLIT or ORG/NAME:SUBSET:SPLIT. */
import picomatch from "picomatch";

import { z } from "zod";
import { openDataset, requireFile } from "../hub/repository.js";
import { UserError } from "../util/errors.js";
import type { Notify } from "../util/events.js";
import { parseYaml, readText } from "../util/files.js";
import { isDataFile } from "./formats.js";

const globs = z.union([z.string(), z.array(z.string())]);
const card = z.object({
  configs: z
    .array(
      z.object({
        config_name: z.coerce.string(),
        default: z.boolean().optional(),
        data_dir: z.string().optional(),
        data_files: z.union([z.array(z.object({ split: z.string(), path: globs })), globs]).optional(),
      }),
    )
    .default([]),
});
type Subset = z.output<typeof card>["configs"][number];

const SPLIT_WORDS = {
  train: "train|training",
  validation: "validation|valid|val|dev",
  test: "test|testing|eval|evaluation",
};

/** By the words in the files' paths. With none, every file is training data. */
function splitsByName(files: readonly string[], asked: string): Map<string, string[]> {
  const named = (words: string): string[] =>
    files.filter((file) => new RegExp(`(^|[^a-z])(${words})[^a-z]`, "i").test(file));
  const splits = Object.entries({ [asked]: asked, ...SPLIT_WORDS }).map(
    ([split, words]) => [split, named(words)] as const,
  );
  const found = splits.filter(([, paths]) => paths.length > 0);
  return new Map(found.length > 0 ? found : [["train", [...files]]]);
}

function splitsOf(files: readonly string[], subset: Subset | undefined, asked: string): Map<string, string[]> {
  const folder = subset?.data_dir ? `${subset.data_dir.replace(/\/$/, "")}/` : "";
  const inside = files.filter((file) => file.startsWith(folder));
  if (!subset?.data_files) return splitsByName(inside, asked);
  const splits = new Map<string, string[]>();
  for (const entry of [subset.data_files].flat()) {
    const { split, path } = typeof entry === "string" ? { split: "train", path: entry } : entry;
    const matches = picomatch(path);
    splits.set(split, [...(splits.get(split) ?? []), ...inside.filter((file) => matches(file.slice(folder.length)))]);
  }
  return splits;
}

function chooseSubset(subsets: readonly Subset[], name: string | undefined, id: string): Subset | undefined {
  if (subsets.length === 0) return name === undefined ? undefined : { config_name: name, data_dir: name };
  const isDefault = (subset: Subset): boolean =>
    subsets.length === 1 || subset.default || subset.config_name === "default";
  const subset = subsets.find(name === undefined ? isDefault : ({ config_name }) => config_name === name);
  if (subset) return subset;
  const names = subsets.map(({ config_name }) => config_name).join(", ");
  throw new UserError(`${id} has the subsets ${names}. Name one, as ${id}:SUBSET:SPLIT.`);
}

export const isHubName = (name: string): boolean => /^\w[\w.-]*\/\w[\w.-]*(:[\w.-]+){0,2}$/.test(name);

/** Fetches the files, and returns their local paths. */
export async function hubDataFiles(name: string, defaultSplit: string, notify: Notify): Promise<string[]> {
  const [id = "", ...parts] = name.split(":");
  const [split = defaultSplit, subsetName] = parts.reverse();
  const repository = await openDataset(id, notify);
  const readme = repository.files.includes("README.md") ? await repository.find("README.md") : undefined;
  const front = (readme && readText(readme).match(/^---\r?\n(.*?)\r?\n---/s)?.[1]) || "{}";
  const { configs } = parseYaml(front, card, `${id}'s card`);
  const files = repository.files.filter(
    (file) => isDataFile(file) && !/(^|\/)(\.|dataset_(infos?|dict)\.json)/.test(file),
  );
  const splits = splitsOf(files.sort(), chooseSubset(configs, subsetName, id), split.replace(/\W/g, "\\$&"));
  const chosen = splits.get(split) ?? [];
  if (chosen.length === 0) {
    throw new UserError(
      `${id} has no data files for the split "${split}". Its splits: ${[...splits.keys()].join(", ")}.`,
    );
  }
  const paths: string[] = [];
  for (const file of chosen) paths.push(await requireFile(repository, file));
  return paths;
}
