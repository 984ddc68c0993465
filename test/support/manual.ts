/** Runs the manual's examples. A block with a title is a file, and an `sh` block's commands get a tiny model and short limits. */
import { spawnSync } from "node:child_process";
import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { expect } from "vitest";
import { fixture, scratch } from "./files.js";
import { CLI } from "./runs.js";

const SHELL = `
set -e
npx() { "$@"; }
grpo-ma() {
  case "$*" in
    score* | init* | report* | *"--model runs/"* | *--resume*) "$NODE" "$CLI" "$@" ;;
    *) "$NODE" "$CLI" "$@" --model "$MODEL" --max-steps 1 --max-thought-tokens 4 --max-answer-tokens 4 --device cpu ;;
  esac
}
`;

export function blocksOf(page) {
  const found = readFileSync(page, "utf8").matchAll(/^```(\w+)(?: title=(\S+))?\n(.*?)^```/gms);
  return Array.from(found, ([, language, title, text]) => ({ language, title, text }));
}

/** Runs the pages one after another in an empty project, and returns what their commands print. */
export function runPages(...pages) {
  const [cwd, blocks] = [scratch(), pages.flatMap(blocksOf)];
  for (const { title, text } of blocks) if (title) writeFileSync(join(cwd, title), text);
  mkdirSync(join(cwd, "node_modules"));
  symlinkSync(resolve(), join(cwd, "node_modules", "grpo-ma"));
  const commands = blocks.filter(({ language }) => language === "sh").map(({ text }) => text);
  const env = { ...process.env, NODE: process.execPath, CLI, MODEL: fixture("qwen2/model") };
  const { status, stdout, stderr } = spawnSync("bash", ["-c", SHELL + commands.join("")], {
    cwd,
    env,
    encoding: "utf8",
  });
  expect(status, stderr).toBe(0);
  return stdout;
}
