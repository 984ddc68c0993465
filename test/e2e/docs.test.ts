/** Runs the manual's examples. A block with a title is a file; the commands get a tiny model and short limits. */
import { spawnSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { fixture, scratch } from "../support/files.js";
import { CLI } from "../support/runs.js";

const SHELL = `
set -e
grpo-ma() {
  case "$1" in
    score) "$NODE" "$CLI" "$@" ;;
    *) "$NODE" "$CLI" "$@" --model "$MODEL" --max-thought-tokens 4 --max-answer-tokens 4 --device cpu ;;
  esac
}
`;

it.each([
  ["data.md", /Rows: 3 read.*runs\/problems\/checkpoint-2.*runs\/mix\/checkpoint-1/s],
  ["tasks.md", /"reward":1.1.*runs\/mine\/checkpoint-1/s],
  ["trl.md", /runs\/from-trl\/checkpoint-1/],
])("the examples in %s run", (page, output) => {
  const [cwd, blocks] = [
    scratch(),
    [...readFileSync(join("docs", page), "utf8").matchAll(/^```(\w+)(?: title=(\S+))?\n(.*?)^```/gms)],
  ];
  for (const [, , title, text] of blocks) if (title) writeFileSync(join(cwd, title), text);
  const commands = blocks.filter(([, language]) => language === "sh").map(([, , , text]) => text);
  const env = { ...process.env, NODE: process.execPath, CLI, MODEL: fixture("qwen2/model") };
  const { status, stdout, stderr } = spawnSync("bash", ["-c", SHELL + commands.join("")], {
    cwd,
    env,
    encoding: "utf8",
  });
  expect(status, stderr).toBe(0);
  expect(stdout).toMatch(output);
});
