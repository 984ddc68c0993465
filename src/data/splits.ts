/** Which of a data set's files make a split, by the rules of Hugging Face's `datasets`. Paths start from the data set's root. */
import { posix } from "node:path";
import picomatch from "picomatch";
import { extensionOf, isDataFile, isImageIndex } from "./formats/formats.js";

export type Splits = Map<string, string[]>;

const WORDS = {
  train: ["train", "training"],
  validation: ["validation", "valid", "dev", "val"],
  test: ["test", "testing", "eval", "evaluation"],
};
/** The characters that may separate a split's word from the rest of a name. */
const GAP = "[-._ 0-9]";
const IN_FOLDER = [`(^|/)WORD/`, `(^|/)WORD${GAP}[^/]*/`, `${GAP}WORD/`, `${GAP}WORD${GAP}[^/]*/`];
const IN_FILE_NAME = [`(^|/)WORD${GAP}[^/]*$`, `${GAP}WORD${GAP}[^/]*$`];
const SHARD = /^data\/([^/]*)-\d{5}-of-\d{5}[^/]*\.[^/]*$/;
const BOOKKEEPING = ["config.json", "dataset_info.json", "dataset_infos.json", "dataset_dict.json"];

/** Whether a file holds rows. Hidden files, folders such as __MACOSX and bookkeeping do only if `pattern` spells them out. */
export function isData(file: string, pattern = "**"): boolean {
  const name = posix.basename(file);
  const special = (path: string): number => path.match(/(^|\/)(\.(?!\.?\/)|__[^/]*(?=\/))/g)?.length ?? 0;
  const isBookkeeping = BOOKKEEPING.includes(name) && name !== posix.basename(pattern);
  return isDataFile(file) && !isBookkeeping && special(file) <= special(pattern);
}

export function matching(files: readonly string[], patterns: readonly string[]): string[] {
  const found = patterns.flatMap((pattern) => {
    const matches = picomatch(posix.normalize(pattern), { dot: true });
    return files.filter((file) => isData(file, pattern) && matches(file));
  });
  return [...new Set(found)];
}

function byWords(files: readonly string[], forms: readonly string[]): Splits {
  const splits = Object.entries(WORDS).map(([split, words]): [string, string[]] => {
    const patterns = words.flatMap((word) => forms.map((form) => new RegExp(form.replace("WORD", word))));
    return [split, [...new Set(patterns.flatMap((pattern) => files.filter((file) => pattern.test(file))))]];
  });
  return new Map(splits.filter(([, paths]) => paths.length > 0));
}

function byShards(files: readonly string[]): Splits {
  const splits: Splits = new Map();
  for (const file of files) {
    const split = file.match(SHARD)?.[1];
    if (split && !splits.get(split)?.push(file)) splits.set(split, [file]);
  }
  return splits;
}

/** The first rule that finds any split decides: shards' names, folders' names, files' names. Otherwise all is `train`. */
export function splitsByName(all: readonly string[]): Splits {
  const files = all.filter((file) => isData(file));
  const rules = [byShards(files), byWords(files, IN_FOLDER), byWords(files, IN_FILE_NAME)];
  return rules.find((splits) => splits.size > 0) ?? new Map([["train", files]]);
}

/** The files with one of a split's words anywhere in their paths, in any letter case. */
export function withWord(files: readonly string[], split: string): string[] {
  const words = Object.hasOwn(WORDS, split) ? WORDS[split as keyof typeof WORDS] : [split.replace(/\W/g, "\\$&")];
  const pattern = new RegExp(`(^|[^a-z])(${words.join("|")})[^a-z]`, "i");
  return files.filter((file) => pattern.test(file));
}

/** Whether a path marks its file as test or validation data. Its first part with a split's word decides, and there `train` wins. */
export function isTestFile(path: string): boolean {
  const hasWord = (part: string, split: string): boolean => withWord([`${part}/`], split).length > 0;
  const marked = path.split("/").find((part) => Object.keys(WORDS).some((split) => hasWord(part, split)));
  return marked !== undefined && !hasWord(marked, "train");
}

/** The format of each extension, in the order in which they win a tie. */
const FORMATS = { parquet: "parquet", jsonl: "json", json: "json", csv: "table", tsv: "table", ndjson: "json" };
const formatOf = (extension: string): string => FORMATS[extension as keyof typeof FORMATS];

/** Data sets often hold their rows twice, in two formats. This keeps the format of the commonest extension. */
export function inOneFormat(files: readonly string[]): string[] {
  const counted = files.every(isImageIndex) ? files : files.filter((file) => !isImageIndex(file));
  const count = (extension: string): number => counted.filter((file) => extensionOf(file) === extension).length;
  const [commonest = ""] = Object.keys(FORMATS).sort((a, b) => count(b) - count(a));
  return files.filter((file) => formatOf(extensionOf(file)) === formatOf(commonest));
}
