/**
 * Prints generated manipulation scenes with a random point as each one's `completion`. A warm-up on them teaches the
 * format and nothing about where to pull.
 *
 *     npx jiti scripts/random-pulls.ts ROWS SIZE [--no-think] > random-pulls.jsonl
 */
import { parseArgs } from "node:util";
import { generatedScenes } from "../dist/tasks/manipulation/objects/scene-generator.js";
import { must } from "../dist/util/errors.js";
import { Random } from "../dist/util/random.js";

/** Any seed that the runs which follow do not use. */
const SEED = 1000;
const { positionals, values } = parseArgs({ allowPositionals: true, options: { "no-think": { type: "boolean" } } });
const [count, size] = positionals.map(Number);
if (!count || !size) throw new Error("Usage: random-pulls.ts ROWS SIZE [--no-think]");
const random = new Random(["random pulls"]);
const third = (at: number, words: string[]): string => must(words[Math.floor((3 * at) / size)]);
for (const scene of generatedScenes("train", SEED, count)) {
  const [x, y] = [random.integer(0, size - 1), random.integer(0, size - 1)];
  const place = `${third(y, ["top", "middle", "bottom"])} ${third(x, ["left", "centre", "right"])}`;
  const thought = `<think>${random.pick(["Sliding", "Hinged"])} part, ${place}.</think>`;
  const completion = `${values["no-think"] ? "" : thought}<answer>[${x}, ${y}]</answer>`;
  console.log(JSON.stringify({ ...scene, size, completion }));
}
