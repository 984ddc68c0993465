/**
 * Splits SVAMP.json, from github.com/arkilpatel/SVAMP, into train.jsonl, tuning.jsonl and test.jsonl. It asks several
 * questions of one story, with other numbers, so the split goes by a story's first words.
 *
 *     npx jiti scripts/split-svamp.ts SVAMP.json FOLDER
 */
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { keyedUniform } from "../dist/util/random.js";

const [file, folder] = process.argv.slice(2);
if (!file || !folder) throw new Error("Usage: split-svamp.ts SVAMP.json FOLDER");
const rows: { Body: string }[] = JSON.parse(readFileSync(file, "utf8"));

function splitOf(story: string): string {
  const lot = keyedUniform(["svamp", ...(story.toLowerCase().match(/[a-z]+/g) ?? []).slice(0, 3)]);
  return lot < 0.25 ? "test" : lot < 0.4 ? "tuning" : "train";
}

mkdirSync(folder, { recursive: true });
for (const split of ["train", "tuning", "test"]) {
  const own = rows.filter(({ Body }) => splitOf(Body) === split);
  writeFileSync(join(folder, `${split}.jsonl`), own.map((row) => `${JSON.stringify(row)}\n`).join(""));
  console.log(`${split}: ${own.length} rows`);
}
