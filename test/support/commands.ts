import { expect } from "vitest";
import { dataFile, fixture } from "./files.js";
import { cli, ROWS } from "./runs.js";

export const model = fixture("llama", "model");
export const SHORT = ["--max-thought-tokens", 5, "--max-answer-tokens", 4, "--device", "cpu"];
export const trainArgs = (out, ...more) => [
  "train",
  "--model",
  model,
  "--task",
  "math",
  "--data",
  dataFile(ROWS),
  "--out",
  out,
  ...SHORT,
  ...more,
];

export function expectShortError(args, message, env) {
  const { status, stdout, stderr } = cli(args, env);
  expect([status, stdout]).toEqual([1, ""]);
  expect(stderr).toMatch(message);
  expect(stderr).not.toMatch(/^\s+at /m);
}
