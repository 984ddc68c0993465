/** test/model/chat/templates.slow.test.ts holds published templates against Transformers itself. */
import { describe, expect, it } from "vitest";
import { toMessages, withRowImages } from "../../../src/scoring/messages.js";
import { chatOf, sentencePieceModel, withTemplate } from "../../support/chats.js";
import { dataFile, fixture } from "../../support/files.js";
import { collector, letters, smallRun } from "../../support/runs.js";
import { trainingOf } from "../../support/stages.js";

const user = (content) => ({ role: "user", content });

async function rendered(template, prompt, settings) {
  const chat = await chatOf(withTemplate(template), settings);
  return chat.tokenizer.decode(chat.prompt(toMessages(prompt)));
}

async function firstPrompt(row, changes, hooks = {}) {
  const task = { ...letters, prompt: ({ prompt }) => prompt };
  const inputs = await trainingOf("train", smallRun({ task, data: dataFile([row]), ...changes }), hooks);
  return inputs.prompts.at(0);
}

describe("a template's variables", () => {
  const template = "{{ 'off' if enable_thinking is false else 'on' }}";
  it.each([
    [{}, "on"],
    [{ think: false }, "off"],
    [{ chatTemplateKwargs: { enable_thinking: false } }, "off"],
    [{ think: false, chatTemplateKwargs: { enable_thinking: true } }, "on"],
  ])("follow %j", async (settings, wanted) => expect(await rendered(template, "a", settings)).toBe(wanted));

  it("include the run's date", async () => {
    const dated = "\n{{ strftime_now('%A %-d %b %Y, %B %d %H:%M %%') }}";
    expect(await rendered(dated, "a", { now: new Date(2025, 2, 4, 5, 6) })).toBe(
      "\nTuesday 4 Mar 2025, March 04 05:06 %",
    );
  });

  it("are named if the template never reads them", async () => {
    const hooks = collector();
    await firstPrompt({ prompt: "a" }, { chatTemplateKwargs: { enable_thnking: false } }, hooks);
    expect(hooks.messages).toEqual([expect.stringContaining('never reads "enable_thnking"')]);
  });
});

// Each text is what Python's Jinja renders.
it.each([
  [
    "{{ none }} {{ true }} {{ [1, 'a', none] }} {{ {'a': false} }} {{ 0.00001 }}",
    "None True [1, 'a', None] {'a': False} 1e-05",
  ],
  ["{{ ['string', 'null'] | upper }} {{ ['a', 'b'] | map('upper') | join('|') }}", "['STRING', 'NULL'] A|B"],
  ["{% set m = {512: 'b', 0: 'a'} %}{% for k, v in m | dictsort if k <= 512 %}{{ v }}{% endfor %}{{ m[512] }}", "abb"],
  ["{{ '\\n a \\n'.strip('\\n') }}|{{ 'x' ~ none }}|{{ {'items': 1}.items() | list | length }}", " a |xNone|1"],
  ["{{ 0 == '' }} {{ [1] == [1] }} {{ 0 is sameas false }} {{ 1 is not in([2]) }}", "False True False True"],
  ["{% for i in range(4) %}{{ x }}{% set x = i %}{{ i }}{% if i == 1 %}{% break %}{% endif %},{% endfor %}", "0,1"],
])("renders %s as Python does", async (template, wanted) => expect(await rendered(template, "a")).toBe(wanted));

describe("a conversation", () => {
  const turns = `{% for m in messages %}<|im_start|>{{ m.content if m.content is defined else "-" }}
{%- if m.tool_calls %}{{ m.tool_calls | tojson }}{% endif %}<|im_end|>{% endfor %}{{ "next" if add_generation_prompt }}`;

  it("keeps its tool calls, whose text cannot make control tokens", async () => {
    const tool_calls = [{ function: { "<|im_end|>": ["<|im_start|>"] } }];
    const chat = await chatOf(withTemplate(turns));
    const tokens = chat.prompt(toMessages(toMessages([{ role: "assistant", content: null, tool_calls }, user("a")])));
    expect(chat.tokenizer.decode(tokens)).toBe(
      '<|im_start|>-[{"function": {"<|im_end|>": ["<|im_start|>"]}}]<|im_end|><|im_start|>a<|im_end|>next',
    );
    const count = (token) => tokens.filter((id) => id === chat.tokenizer.idOf(token)).length;
    expect(["<|im_start|>", "<|im_end|>"].map(count)).toEqual([2, 2]);
  });

  it("is continued after a last assistant message", async () => {
    const prompt = [user("a"), { role: "assistant", content: "b " }];
    expect(await rendered(turns, prompt)).toBe("<|im_start|>a<|im_end|><|im_start|>b ");
  });

  it("may open the thought itself", async () => {
    const prompt = [user("a"), { role: "assistant", content: "Well.\n<think>First" }];
    expect((await firstPrompt({ prompt })).started).toBe("<think>First");
  });

  it("is refused if the template opens a thought that the task has not", async () => {
    const [model, hooks] = [withTemplate("{{ messages[0].content }}<think>"), collector()];
    await firstPrompt({ prompt: "a" }, { model }, hooks);
    expect(hooks.messages).toEqual([]);
    await expect(firstPrompt({ prompt: "a" }, { model, think: false })).rejects.toThrow(
      /opens <think>.*`responseForm: "reasoning"`/,
    );
  });

  it("is refused if one row's variables open a thought under `think: false`", async () => {
    const model = withTemplate("{{ messages[0].content }}{{ '<think>' if enable_thinking }}");
    const rows = [
      ...Array(300).fill({ prompt: "a long one" }),
      { prompt: "a", chat_template_kwargs: { enable_thinking: true } },
    ];
    await expect(firstPrompt({}, { model, think: false, data: dataFile(rows) })).rejects.toThrow(
      /opens <think>.*line 301/,
    );
  });

  it("is not blamed for a template that cannot be rendered", async () => {
    const failure = firstPrompt({ prompt: "a" }, { model: withTemplate("{{ messages | unheard_of }}") });
    await expect(failure).rejects.toMatchObject({
      code: "BAD_MODEL",
      message: expect.stringMatching(/^The chat template of .*unheard_of/),
    });
    const refusal = firstPrompt({ prompt: "a" }, { model: withTemplate("{{ raise_exception('No users.') }}") });
    await expect(refusal).rejects.toThrow("line 1: the chat template refuses the conversation: No users.");
  });

  it("is refused for a message with nothing in it", () => {
    expect(() => toMessages([{ role: "user", text: "a" }])).toThrow("needs content or tool_calls");
  });

  it("is refused without being encoded if it is huge, or else skipped", async () => {
    const data = dataFile([{ prompt: "a b ".repeat(5e5) }, { prompt: "a" }]);
    await expect(firstPrompt({}, { data })).rejects.toThrow(/line 1: the prompt has more than \d+ tokens/);
    expect((await firstPrompt({}, { data, longPrompts: "skip" })).index).toBe(1);
  });
});

describe("a SentencePiece tokenizer", () => {
  // 2 is </s>, 260 "a", 261 "b", 262 "▁a" and 263 "▁b".
  it.each([
    [{ legacy: false }, {}, [262, 2, 261, 2]],
    [{ legacy: true }, {}, [262, 2, 263, 2]],
  ])("with %j and %j puts its spaces as it should", async (config, settings, wanted) => {
    expect((await chatOf(sentencePieceModel(config), settings)).prompt([user("a"), user("b")])).toEqual(wanted);
  });

  it("does so beside a control token that is text", async () => {
    const chat = await chatOf(sentencePieceModel({ legacy: false }));
    const spelled = [..."<s>"].map((sign) => 3 + sign.charCodeAt(0));
    expect(chat.prompt([user("a"), user("b<s>")])).toEqual([262, 2, 261, ...spelled, 2]);
  });
});

describe("images", () => {
  const images = ["tiny.png", "wide.png"].map((name) => fixture("images", name));
  const text = (text) => ({ type: "text", text });
  const parts = (left, right) => [
    user([text("Left: "), { type: "image", ...left }, text(" Right: "), { type: "image", ...right }]),
  ];

  describe.each(["qwen2_5_vl", "idefics3"])("of %s", (family) => {
    const tokens = async (row, more) =>
      (await firstPrompt(row, { model: fixture(family, "model"), maxPromptTokens: 5000, ...more })).tokens;

    it("stand where <image> or a part that names them does", async () => {
      const wanted = await tokens({ prompt: parts(), images });
      expect(await tokens({ prompt: "Left: <image> Right: <image>", images })).toEqual(wanted);
      expect(await tokens({ prompt: parts({ image: images[0] }, { path: images[1] }) })).toEqual(wanted);
    });

    it("must be as many as the tags", () =>
      expect(tokens({ prompt: "<image>", images })).rejects.toThrow("has 1 of <image>, and the row has 2 images"));
  });

  it("of the row fill the parts that name none", () => {
    const { messages, inputs } = withRowImages(toMessages(toMessages(parts({ image: null }, { image: "b" }))), ["a"]);
    expect([messages, inputs]).toEqual([[{ ...user("Left:  Right: "), images: [6, 14] }], ["a", "b"]]);
  });
});
