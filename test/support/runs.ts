import { spawnSync } from "node:child_process";
import { join } from "node:path";
import { dataFile, fixture, scratch } from "./files.js";

export const ROWS = ["hello", "The sum is 12.", "a", "he llo user", "What is 2 + 2?"].map((question) => ({
  question,
  answer: "4",
}));

/** A reward that a random model earns in part: the share of lower-case letters. */
export const letters = {
  prompt: (row) => row.question,
  rewards: { accuracy: ({ completion }) => (completion.match(/[a-z]/g)?.length ?? 0) / (completion.length || 1) },
};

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
  ...changes,
});

export const CLI = join(import.meta.dirname, "../../dist/cli/main.js");

export function cli(args, env = {}) {
  return spawnSync(process.execPath, [CLI, ...args.map(String)], { encoding: "utf8", env: { ...process.env, ...env } });
}

export function collector() {
  const messages = [];
  return { messages, onProgress: (event) => "message" in event && messages.push(event.message) };
}
