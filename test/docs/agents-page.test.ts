/** The tasks that the page on agents shows, and its example, do what it says. */
import { readFileSync } from "node:fs";
import { resolve } from "node:path";
import { expect, it } from "vitest";
import { responsesOf } from "../../src/rollout/responses.js";
import { importTask } from "../../src/scoring/module.js";
import { call, scripted } from "../support/episodes.js";
import { file } from "../support/files.js";

const page = readFileSync("docs/agents.md", "utf8");
const shown = (name) => file(name, page.split(`title=${name}\n`)[1].split("```")[0]);
const row = { a: 4821, b: 37, question: "?", answer: 178377 };

it.each([
  ["task.ts", [call("multiply", { a: 4821, b: 37 }), "It is 178,377."], "178377"],
  ["basket.ts", ["Yes.", call("put", { item: 4821 }), "Done."], "The basket has 1 items."],
  ["calculator", [call("calculate", { expression: "4821 * (30 + 7)" }), "178,377"], "178377"],
])("%s rewards a right episode, and no wrong one", async (name, turns, result) => {
  const task = await importTask(name.endsWith(".ts") ? shown(name) : resolve("examples/calculator.ts"));
  const grown = await scripted(task, ([k], turn) => (k === 0 ? turns[turn] : "No."), { rows: [row], thoughts: 2 });
  const samples = responsesOf(grown, grown.chat).map(({ sample }) => sample);
  expect(samples[0].messages.find(({ role }) => role === "tool").content).toBe(result);
  expect(samples.map(task.rewards.accuracy)).toEqual([true, false]);
});
