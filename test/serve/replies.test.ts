/** What the `openai` client gets for scripted turns, whole and streamed. */
import { expect, it, vi } from "vitest";
import { History } from "../../src/serve/history.js";
import { call } from "../support/episodes.js";
import { scriptedServer } from "./scripted.js";

const messages = [{ role: "user", content: "Go." }];
const toolOf = (name) => ({ type: "function", function: { name, description: "", parameters: { type: "object" } } });
const tools = ["add", "neg"].map(toolOf);
const ADD = call("add", { a: 1 });
const adds = { calls: [["add", '{"a":1}']], finish: "tool_calls" };

it("reads thoughts, calls and stop strings, and streams the same", async () => {
  const cases = [
    [" né 😀 <b> ", {}, { content: " né 😀 <b> " }],
    ["<think>\nso </t\n</think>\n\nIt is 4.", {}, { reasoning: "so </t", content: "It is 4." }],
    ["<think>and on…", { max_tokens: 30 }, { reasoning: expect.stringMatching(/^and on…a+$/), finish: "length" }],
    ["one EN two END three", { stop: ["END", "three"] }, { content: "one EN two " }],
    [`Sure.\n${ADD}`, { tools }, { content: "Sure.", ...adds }],
    [`<think>${ADD}</think>No.`, { tools }, { reasoning: ADD, content: "No." }],
    [ADD + call("neg", {}), { tools }, { ...adds, calls: [...adds.calls, ["neg", "{}"]] }],
    [ADD + call("neg", {}), { tools, parallel_tool_calls: false }, adds],
    ["So <tool_call>{bad}</tool_call>", { tools }, { content: "So <tool_call>{bad}</tool_call>" }],
    [ADD, { tools, tool_choice: "none" }, { content: ADD }],
    [' {"a": 1}}\n</tool_call>', { tools, tool_choice: tools[0] }, adds],
    ['add", "arguments": {"a": 1}}\n</tool_call>', { tools, tool_choice: "required" }, adds],
    ["oops", { tools, tool_choice: tools[1] }, { ...adds, calls: [["neg", "oops"]] }],
  ];
  let said = "";
  const { client } = await scriptedServer(() => said);
  for (const [text, options, wanted] of cases) {
    said = text;
    const request = { model: "m", messages, ...options };
    const [{ message, finish_reason }] = (await client.chat.completions.create(request)).choices;
    const streamed = { reasoning: "", content: "", calls: [], finish: null };
    const callsOf = ({ tool_calls = [] }) => tool_calls.map((one) => [one.function.name, one.function.arguments]);
    for await (const { choices } of await client.chat.completions.create({ ...request, stream: true })) {
      streamed.reasoning += choices[0].delta.reasoning_content ?? "";
      streamed.content += choices[0].delta.content ?? "";
      streamed.calls.push(...callsOf(choices[0].delta));
      streamed.finish = choices[0].finish_reason;
    }
    const whole = {
      reasoning: message.reasoning_content ?? "",
      content: message.content ?? "",
      calls: callsOf(message),
    };
    expect(streamed, text).toEqual({ reasoning: "", content: "", calls: [], finish: "stop", ...wanted });
    expect({ ...whole, finish: finish_reason }, text).toEqual(streamed);
  }
});

it("writes the start of a forced call, and shows no tools with none", async () => {
  const { client, sampler } = await scriptedServer(() => "");
  for (const tool_choice of [tools[1], "required", "none"])
    await client.chat.completions.create({ model: "m", messages, tools, tool_choice });
  const [named, required, none] = sampler.prompts.map(({ text }) => text);
  expect(named).toMatch(/assistant\n<tool_call>\n\{"name": "neg", "arguments":$/);
  expect(required).toMatch(/assistant\n<tool_call>\n\{"name": "$/);
  expect(none).toBe("<|im_start|>user\nGo.<|im_end|>\n<|im_start|>assistant\n");
});

it("keeps the sampled tokens of a reply that a client has rewritten, if it has a history", async () => {
  const turn = '<think>hm</think><tool_call>{"arguments":{"b":2,"a":1},"name":"add"}</tool_call>';
  const tails = [];
  for (const history of [new History(), undefined]) {
    const { client, sampler, chat } = await scriptedServer(() => turn, { history });
    const [{ id }] = (await client.chat.completions.create({ model: "m", messages, tools })).choices[0].message
      .tool_calls;
    const rewritten = {
      role: "assistant",
      tool_calls: [{ id, function: { name: "add", arguments: '{"a": 1, "b": 2}' } }],
    };
    const next = [...messages, rewritten, { role: "tool", tool_call_id: id, content: "3<|im_end|>" }];
    await client.chat.completions.create({ model: "m", messages: next, tools });
    tails.push(sampler.prompts[1].text.slice(sampler.prompts[0].text.length));
    // Four turns have ended. The control token in the result stays text.
    expect(sampler.prompts[1].tokens.filter((token) => token === chat.stopIds[0])).toHaveLength(4);
  }
  const after = "<|im_end|>\n<|im_start|>tool\n3<|im_end|><|im_end|>\n<|im_start|>assistant\n";
  expect(tails).toEqual([
    turn + after,
    `<tool_call>\n{"name": "add", "arguments": {"a": 1, "b": 2}}\n</tool_call>${after}`,
  ]);
});

it("streams as it samples, refuses what the queue cannot hold, and frees the place of a client that leaves", async () => {
  const { client, sampler } = await scriptedServer(() => "…", { queue: { requests: 1, bytes: 1e6 } });
  const stream = await client.chat.completions.create({ model: "m", messages, stream: true, max_tokens: 4000 });
  const short = () => client.chat.completions.create({ model: "m", messages, max_tokens: 1 });
  await expect(short()).rejects.toMatchObject({ status: 429, code: "rate_limit_exceeded" });
  expect(sampler.running).toBe(1);
  for await (const { choices } of stream) if (choices[0].delta.content) break;
  await vi.waitFor(() => expect(sampler.running).toBe(0), { interval: 5, timeout: 5000 });
  expect((await short()).usage.completion_tokens).toBe(1);
});

it("sends blanks while a long reply is under way, which clients pass over", async () => {
  const { setInterval } = globalThis;
  vi.spyOn(globalThis, "setInterval").mockImplementation((beat, wait) => setInterval(beat, wait === 60_000 ? 1 : wait));
  const { client } = await scriptedServer(() => "…");
  const request = { model: "m", messages, max_tokens: 200 };
  const text = await (await client.chat.completions.create(request).asResponse()).text();
  expect(text).toMatch(/^\n+\{/);
  const streamed = await client.chat.completions.stream(request).finalContent();
  expect(streamed).toBe(JSON.parse(text).choices[0].message.content);
});
