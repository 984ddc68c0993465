/** Data sets' layouts, with the files of each split. A slow test checks these against Hugging Face's `datasets`. */
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { fixture, scratch } from "./files.js";

const shard = (split, i = 0, extension = "jsonl") => `data/${split}-0000${i}-of-00002.${extension}`;
const card = (entries) => `---\nconfigs:\n- config_name: default\n${entries}\n---\n`;
const PARQUET = shard("train", 0, "parquet");

/** Each is the splits, and the files that belong to none. */
export const LAYOUTS = [
  [{ train: ["train/a.jsonl"], test: ["test/train_heldout.jsonl"] }, ["train.jsonl"]],
  [{ test: ["test/train_heldout.jsonl"] }],
  [
    { train: [shard("train"), shard("train", 1)], train_hard: [shard("train_hard")], test: [shard("test")] },
    ["train.jsonl"],
  ],
  [{ train: [PARQUET] }, [shard("train")]],
  [
    { train: ["a.jsonl", "b.json"] },
    ["c.csv", "config.json", "dataset_info.json", ".hidden.jsonl", "__MACOSX/a.jsonl"],
  ],
  [
    { train: ["x/train.csv", "my_train2.csv", "training.csv"], validation: ["dev-set.csv"], test: ["eval.csv"] },
    ["pretrain.csv", "contest.csv", "latest/notes.csv"],
  ],
  [{ train: ["x/train1/a.jsonl"], validation: ["my val/a.jsonl"] }, ["trainer/a.jsonl"]],
  [{ train: ["Test.csv", "Train.csv"] }],
  [{ train: ["train_test.jsonl"], test: ["train_test.jsonl"] }],
  [
    { train: ["z.jsonl", "a/b/c.jsonl"], hard: ["test.jsonl"] },
    ["a/config.json", "train.jsonl"],
    card("  data_files:\n  - split: train\n    path: [z.jsonl, a/**]\n  - split: hard\n    path: test.*"),
  ],
  [{ train: ["test/train.jsonl"], test: ["test/test.jsonl"] }, ["train.jsonl"], card("  data_dir: test")],
].map(([splits, others = [], readme]) => ({ splits, others, readme }));

export function folderOf(files) {
  const folder = scratch("set");
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), content);
  }
  return folder;
}

/** Each file has one row, whose `file` is its own name. */
export function layOut({ splits, others, readme }) {
  const contentOf = (name) =>
    name === PARQUET
      ? readFileSync(fixture("data/shard.parquet"))
      : name.endsWith(".csv")
        ? `file\n${name}\n`
        : `${JSON.stringify({ file: name })}\n`;
  const names = [...Object.values(splits).flat(), ...others];
  return folderOf({
    ...Object.fromEntries(names.map((name) => [name, contentOf(name)])),
    ...(readme && { "README.md": readme }),
  });
}
