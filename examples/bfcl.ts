/**
 * Function calling on the Berkeley Function Calling Leaderboard (BFCL), with `simple_python` held out. Set BFCL_DATA to
 * the folder of its files, which is bfcl_eval/data in the bfcl-eval package. recipes/bfcl.yaml trains on it.
 */
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { defineTask, type Message, matchCalls } from "grpo-ma";

/** The model is shown a row's `tools`. `truth` stays JSON text, since the rules tell 5.0 from 5. */
type Row = { id: string; messages: Message[]; tools: { function: { name: string } }[]; truth: string };

function category(name: string): Row[] {
  const folder = process.env.BFCL_DATA;
  if (!folder) throw new Error("Set BFCL_DATA to the folder that holds BFCL_v4_simple_python.json.");
  const lines = (within: string) =>
    readFileSync(join(folder, within, `BFCL_v4_${name}.json`), "utf8").match(/.+/g) ?? [];
  const truths = new Map(lines("possible_answer").map((line) => [JSON.parse(line).id, line.match(/\[.*\]/)?.[0]]));
  return lines(".").map((line) => {
    const { id, question, function: functions } = JSON.parse(line);
    const [tools, truth] = [functions.map((one: object) => ({ type: "function", function: one })), truths.get(id)];
    if (!truth) throw new Error(`possible_answer has no line for ${id}.`);
    return { id, messages: question[0], tools, truth };
  });
}

/** Takes the first right value of each field, also inside objects. "" stands for a field that may be left out. */
function firstChoice(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(firstChoice);
  if (typeof value !== "object" || value === null) return value;
  const fields = Object.entries(value).map(([key, rights]) => [key, firstChoice([rights].flat()[0])]);
  return Object.fromEntries(fields.filter(([, first]) => first !== ""));
}

export default defineTask<Row>({
  prompt: (row) => row.messages,
  sections: [],
  rewards: { accuracy: ({ row, calls }) => matchCalls(calls, row.tools, row.truth) },
  demonstration(row) {
    const calls = JSON.parse(row.truth).flatMap(Object.entries) as [string, object][];
    return [
      { role: "assistant", tool_calls: calls.map(([name, rights]) => ({ name, arguments: firstChoice(rights) })) },
    ];
  },
  generate(split) {
    const test = category("simple_python");
    if (split === "test") return test;
    // The other categories repeat or reword many test questions, so no training row may offer a function of the test.
    const names = (row: Row) => row.tools.map((tool) => tool.function.name);
    const heldOut = new Set(test.flatMap(names));
    const rows = ["multiple", "parallel", "live_simple"].flatMap(category);
    return rows.filter((row) => !names(row).some((name) => heldOut.has(name)));
  },
});
