/** A broken tool stops a run, and one that the model only uses badly does not. */
import { setTimeout } from "node:timers/promises";
import { expect, it, vi } from "vitest";
import { openAgent } from "../../../src/scoring/agents/open-agent.js";
import { range } from "../../../src/util/numbers.js";
import { file, fixture } from "../../support/files.js";
import { collector } from "../../support/runs.js";

const inputSchema = { type: "object", properties: { n: { type: "number" } } };
const raise = (message) => {
  throw new Error(message);
};

/** `step` makes calls all at once, as the branches of a training step do. */
async function opened(task, toolTimeout = 5) {
  const { messages, onProgress } = collector();
  const agent = await openAgent({ task, origin: "object" }, { toolTimeout }, undefined, onProgress);
  const one = (name, n) => agent.call({ name, arguments: { n }, id: "1" }, { messages: [] }, "row 1");
  const step = (name, numbers) => Promise.all(numbers.map((n) => one(name, n)));
  return { messages, step, [Symbol.dispose]: () => agent[Symbol.dispose]() };
}
const withTool = (execute, toolTimeout?) => opened({ tools: { find: { inputSchema, execute } } }, toolTimeout);
const numbers = (count, from = 1000) => range(count).map((i) => from + i);

it("warns of a tool that always throws, and then stops", async () => {
  let request = 0;
  using run = await withTool(() => raise(`request r${request++}: the database is down`));
  await run.step("find", numbers(8));
  expect(run.messages).toEqual([
    expect.stringMatching(/"find" has failed 8 calls in a row.* row 1: .*database is down/),
  ]);
  await run.step("find", numbers(23, 2000));
  await expect(run.step("find", [1])).rejects.toThrow(
    /"find" cannot succeed: its last 32 calls failed.*database is down/,
  );
});

it("stops for a tool that breaks later, or that is always given the same call", async () => {
  let isDown = false;
  using run = await withTool(({ n }) => (isDown || n % 2 ? raise("No luck.") : "found"));
  for (const n of numbers(100)) await run.step("find", [n]);
  expect(run.messages).toEqual([]);
  isDown = true;
  await expect(run.step("find", Array(200).fill(1))).rejects.toThrow(/cannot succeed/);
});

it("names a tool that never succeeded in a short command", async () => {
  const run = await withTool(() => raise("Down."));
  await run.step("find", [1]);
  run[Symbol.dispose]();
  await vi.waitFor(() => expect(run.messages).toEqual([expect.stringMatching(/Every call of the tool "find" failed/)]));
});

it.each([
  ["wrong arguments", () => "found", Array(100).fill("text")],
  ["errors that quote the call", ({ n }) => raise(`There is no order ${n}.`), numbers(100)],
  ["errors that are returned", () => new Error("Wrong guess."), numbers(100)],
  ["quick errors beside a slow success", ({ n }) => (n === 1099 ? setTimeout(20) : raise("Bad.")), numbers(100)],
  ["timeouts beside quick successes", ({ n }) => (n % 2 ? new Promise(() => {}) : "found"), numbers(100)],
])("goes on after %s", async (_, execute, given) => {
  using run = await withTool(execute, 0.2);
  const results = await run.step("find", given);
  expect(results.filter(({ is_error }) => is_error).length).toBeGreaterThanOrEqual(50);
});

it("only warns of a tool that always refuses, while another works", async () => {
  using run = await opened({
    tools: { find: { execute: () => "found" }, erase: { execute: () => raise("Forbidden.") } },
  });
  for (const from of numbers(10)) {
    await run.step("erase", numbers(10, 10 * from));
    await run.step("find", [1]);
  }
  expect(run.messages).toEqual([expect.stringMatching(/"erase" has failed/)]);
});

it("stops when an MCP server hangs, though another tool works, and ends that server", async () => {
  const env = { TOOLS: file("tools.json", JSON.stringify([{ name: "pid", hangsAfter: 2 }])) };
  const server = { command: process.execPath, args: [fixture("episodes/server-plain.mjs")], env };
  const run = await opened({ mcpServers: { server }, tools: { find: { execute: () => "found" } } }, 0.5);
  const [{ content: pid }] = await run.step("pid", [1, 2]);
  const hung = run.step("pid", numbers(8));
  await run.step("find", [1]);
  await expect(hung).rejects.toThrow(/"pid" does not answer: its last 8 calls timed out.*`toolTimeout`/);
  run[Symbol.dispose]();
  await vi.waitFor(() => expect(() => process.kill(Number(pid), 0)).toThrow(), 1500);
});
