import { spawnSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { keyedUniform } from "../../src/util/random.js";
import letters from "../fixtures/letters.mjs";
import { ALL_VISION_FAMILIES, dataFile, file, fixture, lines, scratch, storedFloats } from "./files.js";

export const ROWS = ["hello", "The sum is 12.", "a", "he llo user", "What is 2 + 2?"].map((question) => ({
  question,
  answer: "4",
}));

export { letters };

export const smallRun = (changes = {}) => ({
  model: fixture("qwen2", "model"),
  task: letters,
  data: dataFile(ROWS),
  out: scratch("run"),
  device: "cpu",
  thoughts: 3,
  answers: 2,
  promptsPerStep: 2,
  maxThoughtTokens: 6,
  maxAnswerTokens: 4,
  maxSteps: 2,
  learningRate: 3e-3,
  beta: 0.04,
  ...changes,
});

/** The changes to `smallRun` that leave out what `sft` refuses. */
export const FOR_SFT = { thoughts: undefined, answers: undefined, beta: undefined };

export const CLI = join(import.meta.dirname, "../../dist/cli/main.js");

export function cli(args, env = {}, cwd = undefined) {
  return spawnSync(process.execPath, [CLI, ...args.map(String)], {
    encoding: "utf8",
    cwd,
    env: { ...process.env, ...env },
  });
}

export function collector() {
  const messages = [];
  return { messages, onProgress: (event) => "message" in event && messages.push(event.message) };
}

/** After one step, Adam's first moment is a tenth of the gradient. */
export const gradientOf = ({ checkpoint }) =>
  Object.entries(storedFloats(join(checkpoint, "optimizer.safetensors"))).flatMap(([name, values]) =>
    name.endsWith("exp_avg") ? values : [],
  );

export const gapsOf = ({ out }) =>
  lines(out, "metrics.jsonl").map((line) => line["sampling/sampling_logp_difference/mean"]);

/** The last checkpoint's tensors and the logs, without their timings. */
export function contentOf({ out, checkpoint }) {
  const untimed = (line) => Object.entries(line).filter(([name]) => !name.includes("time"));
  const weights = readdirSync(checkpoint).filter((name) => name.endsWith(".safetensors"));
  const logs = readdirSync(out, { recursive: true })
    .filter((name) => name.endsWith(".jsonl"))
    .sort();
  return [
    weights.map((name) => [name, readFileSync(join(checkpoint, name)).toString("base64")]),
    logs.map((name) => [name, lines(out, name).map(untimed)]),
  ];
}

/** The command line of `smallRun`, whose recipe is a file. */
export function smallCommand(changes = {}, command = "train") {
  const options = smallRun({ task: fixture("letters.mjs"), threads: 1, ...changes });
  return { ...options, words: [process.execPath, CLI, command, file("recipe.json", JSON.stringify(options))] };
}

/** The reward follows from the thought alone, or from the answer alone. */
export const byPart = (part) => ({ ...letters, rewards: { accuracy: (sample) => keyedUniform([sample[part]]) } });
export const longThoughts = { tags: "guided", thoughts: 4, maxThoughtTokens: 24, maxAnswerTokens: 2, loraR: 2 };

/** A run on two rows that `sft` can read too. A vision family gets images, and trains its tower. */
export function familyRun(family, changes) {
  const isVision = ALL_VISION_FAMILIES.includes(family);
  const rows = isVision
    ? lines(fixture("images/rows.jsonl")).map((row) => ({ ...row, image: row.image && fixture("images", row.image) }))
    : ROWS;
  const data = dataFile(rows.slice(0, 2).map((row) => ({ ...row, completion: "<think>hello</think>" })));
  return smallRun({ model: fixture(family, "model"), data, trainVisionTower: isVision, ...changes });
}
