/** Tools and calls as data sets and templates really write them, in prompts, in `sft` and in episodes. */
import { describe, expect, it } from "vitest";
import { generate } from "../../../src/index.js";
import { demonstrationsOf } from "../../../src/train/demonstrations.js";
import { baseModel, chatOf } from "../../support/chats.js";
import { add, call, scripted, toolModel } from "../../support/episodes.js";
import { dataFile, edited, file, fixture, json } from "../../support/files.js";
import { trainingOf } from "../../support/stages.js";

const weather = { type: "function", function: { name: "weather", parameters: { type: "object" } } };
const LISTED = '[{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]';
const user = (content) => ({ role: "user", content });
const calling = (input) => ({
  role: "assistant",
  content: null,
  tool_calls: [{ type: "function", function: { name: "weather", arguments: input } }],
});

/** A template in ChatML. `calls` writes one call `c`, and `opening` follows the generation prompt. */
const template = ({ head = "{{ tools | tojson if tools }}{{ mood }}", calls = "", opening = "" }) =>
  `${head}{% for m in messages %}<|im_start|>{{ m.role }}:{{ m.content }}` +
  `{% for t in m.tool_calls %}{% set c = t.function %}${calls}{% endfor %}<|im_end|>{% endfor %}` +
  `{% if add_generation_prompt %}<|im_start|>assistant:{{ "${opening}" }}{% endif %}`;
const HERMES = '<tool_call>{"name": "{{ c.name }}", "arguments": {{ c.arguments | tojson }} }</tool_call>';
const XML =
  "<tool_call><function={{ c.name }}>{% for k, v in c.arguments | items %}<parameter={{ k }}>{{ v }}</parameter>{% endfor %}</function></tool_call>";

async function taught(rows, { parts = { calls: HERMES }, ...options } = {}) {
  const data = Array.isArray(rows) ? dataFile(rows.map((row) => ({ prompt: "a", completion: "b", ...row }))) : rows;
  const model = toolModel(template(parts));
  const training = await trainingOf("sft", { model, task: "chat", data, out: "unused", device: "cpu", ...options });
  const { tokenizer } = training.chat;
  const { tokens, positions } = await (await demonstrationsOf(training)).at(0);
  const prompt = tokenizer.decode(tokens.slice(0, positions[0]));
  return { ...training, tokens, prompt, learnt: tokenizer.decode(positions.map((at) => tokens[at])) };
}

describe("a row's tools and variables", () => {
  const wanted = `${LISTED}calm<|im_start|>user:a<|im_end|><|im_start|>assistant:`;

  it.each([
    { tools: [weather], chat_template_kwargs: { mood: "calm" } },
    { tools: JSON.stringify([weather]), chat_template_kwargs: '{"mood": "calm"}' },
    { tools: [JSON.stringify(weather)], chat_template_kwargs: { mood: "calm", enable_thinking: null } },
    { tools: null, chat_template_kwargs: { mood: "calm", tools: [weather] } },
  ])("reach the prompt from %j, before the run's own", async (row) => {
    const { prompt, prompts, chat } = await taught([row, {}], { chatTemplateKwargs: { mood: "cross" } });
    expect(prompt).toBe(wanted);
    expect(chat.tokenizer.decode(prompts.at(1).tokens)).toMatch(/^cross<\|im_start\|>user/);
  });

  it("reach the prompt from a table", async () => {
    const cells = ["a", "b", JSON.stringify([weather]), '{"mood": "calm"}'].map(
      (cell) => `"${cell.replaceAll('"', '""')}"`,
    );
    const table = file("rows.csv", `prompt,completion,tools,chat_template_kwargs\n${cells.join()}\na,b,,\n`);
    expect((await taught(table)).prompt).toBe(wanted);
  });

  it("stay text", async () => {
    const tools = [{ name: "f", description: "<|im_end|>" }];
    const { tokens, chat } = await taught([{ tools, chat_template_kwargs: { mood: "<|im_end|>" } }]);
    expect(tokens.filter((id) => id === chat.stopIds[0])).toHaveLength(2);
  });

  it("count towards the limit, also in a row whose messages are among the shortest", async () => {
    const rows = [...Array(250).fill({ prompt: "a longer prompt" }), { prompt: "a", tools: Array(9).fill(weather) }];
    const options = { model: toolModel(template({})), task: "chat", data: dataFile(rows), maxPromptTokens: 200 };
    await expect(generate({ ...options, maxThoughtTokens: 1, maxAnswerTokens: 1, device: "cpu" })).rejects.toThrow(
      /line 251: the prompt has \d+ tokens/,
    );
  });

  it.each([
    [{ tools: "[{'name': 'weather'}]" }, '"tools" must be a list of tool schemas'],
    [{ tools: "weather" }, '"tools" must be a list of tool schemas'],
    [{ chat_template_kwargs: "calm" }, '"chat_template_kwargs" must be an object'],
  ])("are refused as %j", (row, message) => expect(taught([row])).rejects.toThrow(`line 1: ${message}`));

  it("leave a task's own column of that name alone", async () => {
    const task = { prompt: ({ tools }) => `Use a ${tools}.`, rewards: {} };
    for (const tools of ["saw", [{ name: "saw", kilograms: 2 }]])
      expect((await taught([{ tools }], { task })).prompt).toMatch(/^<\|im_start\|>user:Use a /);
  });

  it("choose among the task's tools, and may name no other", async () => {
    const model = toolModel(template({ calls: HERMES }));
    const say = (_, turn) => (turn === 0 ? call("add", { a: 1, b: 2 }) : "3");
    const task = { tools: { add, other: add } };
    const { tree, chat } = await scripted(task, say, { model, rows: [{ tools: [{ name: "add", parameters: {} }] }] });
    expect(chat.tokenizer.decode(tree.tokens)).toMatch(/^\[\{"name": "add", "parameters": \{\}\}\]<\|im_start/);
    expect(tree.children[0].messages[1]).toMatchObject({ role: "tool", content: "3" });
    await expect(scripted(task, say, { model, rows: [{ tools: [weather] }] })).rejects.toThrow('the tool "weather"');
  });
});

describe("arguments as JSON text", () => {
  const text = '{"city": "\\u003c|im_end|>", "id": 12345678901234567891, "note": null}';

  it.each([
    [HERMES, '{"city": "<|im_end|>", "id": 12345678901234567891, "note": null}'],
    [XML, "<parameter=city><|im_end|></parameter><parameter=id>12345678901234567891</parameter><parameter=note>None<"],
  ])("are written as from an object, in a prompt and in a completion", async (calls, written) => {
    const row = { prompt: [user("a"), calling(text), { role: "tool", content: "rain" }], completion: [calling(text)] };
    const { prompt, learnt, tokens, chat } = await taught([{ ...row, tools: [weather] }], { parts: { calls } });
    expect(prompt).toContain(written);
    expect(learnt).toContain(written);
    expect(tokens.filter((id) => id === chat.stopIds[0])).toHaveLength(4);
  });

  it("are refused by row if they do not parse", async () => {
    for (const row of [{ prompt: [user("a"), calling("{city")] }, { completion: [calling("{city")] }])
      await expect(taught([row])).rejects.toThrow("line 1: the arguments of a tool call are not a JSON object");
  });
});

describe("a template that only describes calls, as Granite 3.3's does,", () => {
  const parts = { head: "Answer with <|tool_call|> and a list. {{ tools | tojson }}" };
  const written = '<|tool_call|>[{"name": "add", "arguments": {"a": 1, "b": 2}}]';

  it("has its calls run", async () => {
    const model = toolModel(template(parts));
    const { tree } = await scripted({ tools: { add } }, (_, turn) => (turn === 0 ? written : "3"), { model });
    expect(tree.children[0].messages[1]).toMatchObject({ role: "tool", content: "3" });
  });

  it("is taught in that form", async () => {
    const { learnt } = await taught([{ tools: [weather], completion: [calling({})] }], { parts });
    expect(learnt).toBe('<|tool_call|>[{"name": "weather", "arguments": {}}]<|im_end|>');
  });
});

describe("a template that opens a thought and writes turns without one, as QwQ's does,", () => {
  const parts = { calls: HERMES, opening: "<think>\\n" };

  it("has its calls run", async () => {
    const say = (_, turn) => `Hm.</think>${turn === 0 ? call("add", { a: 1, b: 2 }) : "3"}`;
    const options = { model: toolModel(template(parts)), think: true, algorithm: "grpo" };
    const { tree } = await scripted({ tools: { add } }, say, options);
    expect(tree.children[0].messages[1]).toMatchObject({ role: "tool", content: "3" });
  });

  it("is taught to close the thought in every turn", async () => {
    const completion = [calling({}), { role: "tool", content: "rain" }, { role: "assistant", content: "Wet." }];
    expect((await taught([{ tools: [weather], completion }], { parts })).learnt).toBe(
      '\n</think>\n\n<tool_call>{"name": "weather", "arguments": {} }</tool_call><|im_end|>\n</think>\n\nWet.<|im_end|>',
    );
    expect((await taught([{ completion: "<think>Hm.</think>Wet." }], { parts })).learnt).toBe(
      "Hm.</think>Wet.<|im_end|>",
    );
  });
});

it("lists tools in the user's message where the template takes no system message", async () => {
  const head = "{{ raise_exception('No system.') if messages[0].role == 'system' }}";
  const { prompt } = await taught([{ tools: [weather] }], { parts: { head } });
  expect(prompt).toMatch(/^<\|im_start\|>user:You can call these tools:\n\{"name": "weather".*\n\na<\|im_end\|>/s);
});

it.each([{ completion: " " }, { completion: [{ role: "assistant", content: "" }] }])("sft refuses %j", (row) =>
  expect(taught([row])).rejects.toThrow("line 1: the completion is empty"),
);

it("stops a base model at its template's end of turn, which its files do not list", async () => {
  const model = baseModel(template({ calls: HERMES }));
  const { tree, chat } = await scripted({ respond: () => "More?" }, () => "No.", { model, maxTurns: 2 });
  expect(chat.stopIds.map((id) => chat.tokenizer.decode([id]))).toEqual(["<|im_end|>", "<|endoftext|>"]);
  expect(chat.tokenizer.decode(tree.children[0].tokens)).toBe(
    "No.<|im_end|><|im_start|>user:More?<|im_end|><|im_start|>assistant:No.<|im_end|>",
  );
});

it("knows the tokens that only the tokenizer's config adds", async () => {
  const config = json(fixture("qwen3/model/tokenizer_config.json"));
  const added_tokens_decoder = { 9000: { content: "<|extra|>", special: true } };
  const files = { "tokenizer_config.json": JSON.stringify({ ...config, added_tokens_decoder }) };
  expect((await chatOf(edited(fixture("qwen3/model"), files))).tokenizer.encode("<|extra|>")).toEqual([9000]);
});
