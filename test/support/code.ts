import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { scoresOf } from "./tasks.js";

export const hasSandbox = spawnSync("bwrap", ["--version"]).status === 0 && existsSync("/usr/bin/python3");
export const answer = (program) => `<think>plan</think><answer>${program}</answer>`;
export const marks = async (data, programs) =>
  (await scoresOf("code", data, programs.map(answer))).map(({ rewards }) => `${rewards.format}${rewards.accuracy}`);
