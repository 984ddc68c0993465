/** Tools of every kind, called by a scripted model. */
import { setTimeout } from "node:timers/promises";
import { jsonSchema, tool, zodSchema } from "ai";
import { expect, it, vi } from "vitest";
import { z } from "zod";
import { z as z3 } from "zod/v3";
import { rolloutMetrics } from "../../../src/objective/diagnostics.js";
import { add, call, scripted } from "../../support/episodes.js";
import { file, fixture } from "../../support/files.js";

async function run(task, calls, options = {}) {
  const settings = { maxAnswerTokens: 2000, maxResultTokens: 2000, ...options };
  const { tree, prompt } = await scripted(task, (_, turn) => (turn === 0 ? calls.join("\n") : "a"), settings);
  const results = tree.children[0].messages.filter(({ role }) => role === "tool");
  const texts = results.map(({ content, is_error }) => (is_error ? JSON.parse(content) : content));
  return { tree, texts, schemas: prompt.task.agent.schemas.map((schema) => schema.function) };
}
const error = (pattern) => ({ error: expect.stringMatching(pattern) });

const JSON_SCHEMA = { type: "object", properties: { n: { type: "number" } }, required: ["n"] };

it.each([
  ["Zod 4", z.object({ n: z.number() })],
  ["Zod 3", z3.object({ n: z3.number() })],
  ["jsonSchema()", jsonSchema(JSON_SCHEMA)],
  ["zodSchema()", zodSchema(z.object({ n: z.number() }))],
  ["JSON Schema", { $schema: "https://json-schema.org/draft/2020-12/schema", ...JSON_SCHEMA }],
])("runs the AI SDK's tool() with %s, and checks its input", async (_, inputSchema) => {
  const twice = tool({ description: "Doubles.", inputSchema, execute: async ({ n }, { row }) => ({ n: row.by * n }) });
  const calls = [call("twice", { n: 4 }), call("twice", { n: "4" })];
  const { texts, schemas } = await run({ tools: { twice } }, calls, { rows: [{ by: 2 }] });
  expect(schemas).toMatchObject([{ name: "twice", description: "Doubles.", parameters: JSON_SCHEMA }]);
  expect(texts).toEqual(['{"n":8}', error(/^Wrong arguments: .*n\b.*number/)]);
});

it("gives a tool its schema's defaults, and takes a generator's last value and toModelOutput", async () => {
  const count = tool({
    inputSchema: z.object({ to: z.number().default(2) }),
    async *execute({ to }) {
      yield* [1, to];
    },
    toModelOutput: ({ output }) => ({ type: "text", value: `at ${output}` }),
  });
  expect((await run({ tools: { count } }, [call("count", {})])).texts).toEqual(["at 2"]);
});

it("makes a result of each kind of failure, and counts them", async () => {
  const signals = [];
  const tools = {
    add,
    throws: { execute: () => JSON.parse("{") },
    hangs: {
      execute: (_, { abortSignal }) => signals.push(abortSignal) && setTimeout(1e4, 0, { signal: abortSignal }),
    },
    spins: {
      execute() {
        for (;;);
      },
    },
  };
  const cases = [
    [call("add", '{"a": 1, "b": 2}'), "3"],
    ['<tool_call>{"name": "add", </tool_call>', error(/malformed: it is not valid JSON/)],
    [call("add", [1]), error(/malformed: its arguments must be/)],
    [call("constructor", {}), error(/no tool constructor. The tools are: add, throws/)],
    [call("throws"), error(/JSON/)],
    [call("spins"), error(/within 0.1 s/)],
    [call("hangs"), error(/within 0.1 s/)],
    ['<tool_call>{"name": "add"}', error(/no <\/tool_call>/)],
  ];
  const { texts, tree } = await run(
    { tools },
    cases.map(([text]) => text),
    { toolTimeout: 0.1 },
  );
  expect(texts).toEqual(cases.map(([, result]) => result));
  expect(signals[0].aborted).toBe(true);
  Object.assign(tree.children[0], { reward: 0, rewards: {} });
  const counts = { "turns/mean": 2, "tools/call_frequency": 8, "tools/failure_frequency": 7 / 8 };
  expect(rolloutMetrics([tree], [["answer"]])).toMatchObject(counts);
});

it("runs a turn's calls at once, and keeps their order", async () => {
  let release: (value: string) => void;
  const tools = {
    first: { execute: () => new Promise((done) => (release = done)) },
    second: { execute: () => release("a") },
  };
  expect((await run({ tools }, [call("first"), call("second")], { toolTimeout: 2 })).texts).toEqual(["a", "null"]);
});

it.each([
  [{ tools: [add] }, {}, /tools by name/],
  [{ tools: { add: { inputSchema: add.inputSchema } } }, {}, /execute/],
  [{ tools: { add: { ...add, inputSchema: { a: z.number() } } } }, {}, /inputSchema of the tool "add": expected a Zod/],
  [{ tools: { add: { execute: add.execute, parameters: add.inputSchema } } }, {}, /inputSchema/],
  [{ environment: { start: () => 0 } }, {}, /neither tools nor respond/],
  [{}, { branchAfter: ["result"] }, /needs a `task` with tools/],
  [{ tools: { add } }, { branchAfter: ["result"], maxTurns: 1 }, /`maxTurns: 2`/],
  [{ mcpServers: { gone: { command: "no-such-program" } } }, {}, /MCP server "gone"/],
])("refuses %j with %j", (task, options, message) => expect(run(task, [], options)).rejects.toThrow(message));

const server = { command: process.execPath, args: [fixture("episodes/server.mjs")], env: { REASON: "Not today." } };

it("calls an MCP server's tools, and ends the server with the command", async () => {
  const config = file("mcp.json", JSON.stringify({ mcpServers: { sums: server } }));
  const calls = [call("add", { a: 1, b: 2 }), call("add", { a: 1 }), call("refuse"), call("pid")];
  const { texts, schemas } = await run({}, calls, { tools: [config] });
  expect(schemas[0]).toMatchObject({ name: "add", description: "Adds.", parameters: { required: ["a", "b"] } });
  expect(texts.slice(0, 3)).toEqual(["3", error(/required property 'b'/), { error: "Not today." }]);
  await vi.waitFor(() => expect(() => process.kill(Number(texts[3]), 0)).toThrow(), 5000);
});

it("stops when a server has exited", async () => {
  await expect(run({ mcpServers: { sums: server } }, [call("exit")])).rejects.toThrow('server "sums" has exited');
});

const python = (...names) => ({ tools: names.map((name) => `${fixture("episodes/tools.py")}:${name}`) });

it("runs Python tools side by side in one process, and stops when that has exited", async () => {
  const calls = [call("add", { a: 1, b: 2 }), call("search", { words: ["a"], unit: "m", near: null }), call("fail")];
  const { texts } = await run({}, [...calls, call("meet"), call("meet")], python("add", "search", "fail", "meet"));
  const pid = expect.stringMatching(/^\d+$/);
  expect(texts).toEqual(["3", "{'found': ['a'], 'near': None}", { error: "no such city" }, pid, texts[3]]);
  await expect(run({}, [call("leave")], python("leave"))).rejects.toThrow(/process has exited/);
});
