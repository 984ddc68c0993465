/** Tools of every kind, called by a scripted model. */
import { setTimeout } from "node:timers/promises";
import { jsonSchema, tool, zodSchema } from "ai";
import * as ai7 from "ai7";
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
  const texts = results.map(({ content, is_error }) =>
    !is_error ? content : content.startsWith('{"error"') ? JSON.parse(content) : { plain: content },
  );
  return { tree, texts, schemas: prompt.task.agent.schemas.map((schema) => schema.function) };
}
const error = (pattern) => ({ error: expect.stringMatching(pattern) });
const sdkError = (pattern) => ({ plain: expect.stringMatching(pattern) });

const JSON_SCHEMA = { type: "object", properties: { n: { type: "number" } }, required: ["n"] };

it.each([
  ["Zod 4", z.object({ n: z.number() })],
  ["Zod 3", z3.object({ n: z3.number() })],
  ["jsonSchema()", jsonSchema(JSON_SCHEMA)],
  ["zodSchema()", zodSchema(z.object({ n: z.number() }))],
  ["JSON Schema", { $schema: "https://json-schema.org/draft/2020-12/schema", ...JSON_SCHEMA }],
])("runs the AI SDK's tool() with %s, and checks its input", async (kind, inputSchema) => {
  const twice = tool({ description: "Doubles.", inputSchema, execute: async ({ n }, { row }) => ({ n: row.by * n }) });
  const calls = [call("twice", { n: 4 }), call("twice", { n: "4" })];
  const { texts, schemas } = await run({ tools: { twice } }, calls, { rows: [{ by: 2 }] });
  expect(schemas).toMatchObject([{ name: "twice", description: "Doubles.", parameters: JSON_SCHEMA }]);
  const wrong =
    kind === "JSON Schema"
      ? error(/^Wrong arguments: .*n\b.*number/)
      : sdkError(/^Invalid input for tool twice: .*n\b.*number/s);
  expect(texts).toEqual(['{"n":8}', wrong]);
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
    [call("add", [1]), sdkError(/malformed: its arguments must be/)],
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
  [
    { tools: { add: { ...add, inputSchema: { type: "string", pattern: "a\\Z" } } } },
    {},
    /inputSchema.*regular expression/,
  ],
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

it("shows the content of what JSON would lose, or names what has none", async () => {
  const loop = { name: "loop" };
  const cases = [
    [new Map([["a", new Set([1, 2])]]), '{"a":[1,2]}'],
    [new Map([[{ id: 1 }, 2]]), '[[{"id":1},2]]'],
    [new RangeError("too far"), { error: "too far" }],
    [{ failed: new RangeError("too far") }, '{"failed":{"name":"RangeError","message":"too far"}}'],
    [
      [Infinity, /a+/, Float32Array.of(0.5), new Date(0), {}],
      '["Infinity","/a+/",[0.5],"1970-01-01T00:00:00.000Z",{}]',
    ],
    [() => 1, error(/holds a function/)],
    [{ later: Promise.resolve(1) }, error(/holds a Promise/)],
    [new Response("body"), error(/holds a Response/)],
    [Object.assign(loop, { loop }), error(/circular/)],
  ];
  const tools = {
    give: { execute: ({ i }) => cases[i][0] },
    raise: { execute: () => Promise.reject({ status: 503 }) },
  };
  const { texts } = await run({ tools }, [...cases.map((_, i) => call("give", { i })), call("raise")]);
  expect(texts).toEqual([...cases.map(([, shown]) => shown), { error: "{ status: 503 }" }]);
});

it("gives an AI SDK 7 tool its context and description as the SDK does", async () => {
  const price = ai7.tool({
    description: ({ context }) => `Prices in ${context.currency}.`,
    inputSchema: z.object({ n: z.number() }),
    contextSchema: z.object({ currency: z.string(), rate: z.number().default(3), log: z.instanceof(Map) }),
    execute: ({ n }, { context }) => `${n * context.rate} ${context.currency}`,
  });
  const task = { tools: { price }, toolsContext: { price: { currency: "NOK", log: new Map() } } };
  const { texts, schemas } = await run(task, [call("price", { n: 2 })]);

  const content = [{ type: "tool-call", toolCallId: "1", toolName: "price", input: '{"n": 2}' }];
  const reply = { content, finishReason: { unified: "tool-calls" }, usage: { inputTokens: {}, outputTokens: {} } };
  const doGenerate = vi.fn(async () => ({ ...reply, warnings: [] }));
  const model = { specificationVersion: "v4", provider: "p", modelId: "m", supportedUrls: {}, doGenerate };
  const { toolResults } = await ai7.generateText({ model, prompt: "Go.", ...task });
  expect([schemas[0].description, texts[0]]).toEqual(["Prices in NOK.", "6 NOK"]);
  expect([schemas[0].description, texts[0]]).toEqual([
    doGenerate.mock.calls[0][0].tools[0].description,
    toolResults[0].output,
  ]);
  await expect(run({ tools: { price } }, [])).rejects.toThrow(/toolsContext.price does not fit/);
});

it("shows a denial, and runs no call that needs approval", async () => {
  const paid = [];
  const inputSchema = z.object({ sum: z.number() });
  const denies = (reason) =>
    ai7.tool({ inputSchema, execute: () => 0, toModelOutput: () => ({ type: "execution-denied", reason }) });
  const pay = ai7.tool({
    inputSchema,
    needsApproval: async ({ sum }) => sum > 9,
    execute: ({ sum }) => paid.push(sum),
  });
  const tools = { why: denies("Closed."), plain: denies(), pay, always: { ...pay, needsApproval: true } };
  const calls = [...Object.keys(tools).map((name) => call(name, { sum: 5 })), call("pay", { sum: 50 })];
  const denied = sdkError(/denied. It needs approval/);
  expect((await run({ tools }, calls)).texts).toEqual(["Closed.", "Tool call execution denied.", "1", denied, denied]);
  expect(paid).toEqual([5]);
});

const plainServer = (...tools) => ({
  mcpServers: {
    plain: {
      command: process.execPath,
      args: [fixture("episodes/server-plain.mjs")],
      env: { TOOLS: file("tools.json", JSON.stringify(tools)) },
    },
  },
});

it("checks calls against schemas as servers write them", async () => {
  const [text, whole] = [{ type: "string" }, { type: "integer" }];
  const $defs = { Unit: { enum: ["m", "ft"], title: "Unit", type: "string" } };
  // Each case has a field's schema, values that fit, and values that do not.
  const cases = [
    [
      { type: "array", prefixItems: [text, whole], items: false },
      [["a", 1]],
      [
        [1, "a"],
        ["a", 1, 2],
      ],
    ],
    [{ type: "array", items: [text, whole] }, [["a", 1]], [[1, "a"]]],
    [{ ...text, pattern: "^[A-Z\\-\\_]+$" }, ["A-B_C"], ["a"]],
    [{ ...text, pattern: "^[\\w-.]+$" }, ["a-b.c", "Zürich"], ["a b"]],
    [{ ...text, pattern: "^\\p{L}+$" }, ["Zürich"], ["1"]],
    [{ ...text, pattern: "(?i)^(?P<word>[a-z]+)\\Z" }, ["Ab"], [1]],
    [{ ...text, pattern: "\\A[[:alpha:]]+\\z" }, ["ab"], []],
    [{ nullable: true }, [null, 1], []],
    [{ $ref: "#/$defs/Unit", nullable: true }, [null, "m"], ["km"]],
    [{ ...text, enum: ["a"], nullable: true }, [null, "a"], ["b"]],
    [{ anyOf: [{ $ref: "#/$defs/Unit" }, { type: "null" }], default: null }, [null, "ft"], [1]],
    [{ type: "object", properties: { nullable: { type: "boolean" } } }, [{ nullable: true }], [{ nullable: 1 }]],
    [{ type: "number", minimum: 0, exclusiveMinimum: true }, [1], []],
    [{ $ref: "#/components/schemas/Lost" }, [1], []],
    [{ type: "integer", maximum: 2 ** 63 }, [1], ["1x"]],
    [true, [1], []],
  ];
  const tools = cases.map(([x], i) => {
    const inputSchema = { type: "object", properties: { x }, $defs };
    return { name: `t${i}`, description: null, inputSchema, outputSchema: inputSchema, result: { content: [] } };
  });
  const calls = cases.flatMap(([, fits, misfits], i) => [...fits, ...misfits].map((x) => call(`t${i}`, { x })));
  const limits = { maxAnswerTokens: 4000, maxResultTokens: 9000 };
  const { texts, schemas } = await run(plainServer(...tools), calls, limits);
  expect(schemas.map(({ parameters }) => parameters)).toEqual(tools.map(({ inputSchema }) => inputSchema));
  const wrong = error(/^Wrong arguments/);
  expect(texts).toEqual(cases.flatMap(([, fits, misfits]) => [...fits.map(() => ""), ...misfits.map(() => wrong)]));
});

it("keeps a server's links and structured errors, and cuts a result of 11 MB", async () => {
  const said = (text) => [{ type: "text", text }];
  const structuredContent = { code: 7 };
  const cases = [
    [{ content: [{ type: "resource_link", uri: "file:///a.txt", name: "a" }] }, '{"uri":"file:///a.txt","name":"a"}'],
    [{ content: [], structuredContent, isError: true }, { error: '{"code":7}' }],
    [{ content: said("No."), structuredContent, isError: true }, { error: 'No.\n{"code":7}' }],
    [{ content: said('{"code": 7}'), structuredContent, isError: true }, { error: '{"code": 7}' }],
    [{ content: said("Seven."), structuredContent }, "Seven."],
    [{ content: [{ type: "image", data: "", mimeType: "image/png" }], structuredContent }, '[image]\n{"code":7}'],
  ];
  const tools = [...cases.map(([result], i) => ({ name: `t${i}`, result })), { name: "large", size: 11e6 }];
  const { texts } = await run(
    plainServer(...tools),
    tools.map(({ name }) => call(name)),
  );
  expect(texts.slice(0, -1)).toEqual(cases.map(([, shown]) => shown));
  const [, kept, cut] = texts.at(-1).match(/^(x+)\[… (\d+) characters cut\]$/);
  expect(kept.length + Number(cut)).toBe(11e6);
});

it("shows the model a large integer of a server's structured result exactly", async () => {
  const written = '{"id":12345678901234567891}';
  const { texts } = await run(plainServer({ name: "id", written: `{"structuredContent":${written}}` }), [call("id")]);
  expect(texts).toEqual([written]);
});

it("hands a large integer to each kind of tool exactly, and records it so", async () => {
  const big = "12345678901234567891";
  const written = (name) => `<tool_call>{"name": "${name}", "arguments": {"a": ${big}, "b": 1}}</tool_call>`;
  const execute = ({ a, b }) => `${a} ${typeof b}`;
  const integers = { type: "object", properties: { a: { type: "integer", minimum: 0 } } };
  const tools = { zod: { ...add, execute }, json: { inputSchema: integers, execute } };
  const task = { tools, ...plainServer({ name: "echo", inputSchema: integers }) };
  const { texts, tree } = await run(task, ["zod", "json", "add", "echo"].map(written), python("add"));
  const exact = `{"a": ${big}, "b": 1}`;
  expect(texts).toEqual([`${big} number`, `${big} number`, "12345678901234567892", expect.stringContaining(exact)]);
  expect(tree.children[0].messages[0].tool_calls[0].function.arguments).toBe(exact);
});
