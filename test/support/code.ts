import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { scoresOf } from "./tasks.js";

export const hasSandbox = spawnSync("bwrap", ["--version"]).status === 0 && existsSync("/usr/bin/python3");
export const answer = (program) => `<think>plan</think><answer>${program}</answer>`;
export const marks = async (data, programs) =>
  (await scoresOf("code", data, programs.map(answer))).map(({ rewards }) => `${rewards.format}${rewards.accuracy}`);

/** `tests` are pairs of input and output. A functional test calls `f`. */
export const liveBenchRow = (testtype, tests) => ({
  turns: ["Solve it."],
  public_test_cases: JSON.stringify(tests.map(([input, output]) => ({ input, output, testtype }))),
  original_json: { metadata: '{"func_name": "f"}' },
});
