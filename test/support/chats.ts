import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { openChat } from "../../src/model/chat/chat.js";
import { openModel } from "../../src/model/hub/model.js";
import { silent } from "../../src/util/events.js";
import { edited, file, fixture, json, supportFile } from "./files.js";

/** The time that templates see, here and in chat_peer.py. */
export const NOW = new Date(2025, 2, 4, 5, 6);

export const chatOf = async (folder, settings = {}) =>
  openChat(await openModel(folder, undefined, silent), ["<think>", "</think>"], { now: NOW, ...settings });

export const withTemplate = (template) => edited(fixture("qwen3", "model"), { "chat_template.jinja": template });

/** A model that lists only <|endoftext|> as its EOS, as Qwen's base models do, though its template writes <|im_end|>. */
export function baseModel(template?: string): string {
  const stored = (name: string) => json(fixture("qwen3/model", name));
  const eos_token_id = stored("tokenizer.json").added_tokens.find(({ content }) => content === "<|endoftext|>").id;
  return edited(fixture("qwen3/model"), {
    "tokenizer_config.json": JSON.stringify({ ...stored("tokenizer_config.json"), eos_token: "<|endoftext|>" }),
    "config.json": JSON.stringify({ ...stored("config.json"), eos_token_id }),
    "generation_config.json": JSON.stringify({ eos_token_id }),
    ...(template && { "chat_template.jinja": template }),
  });
}

/** The folder of the chat templates that TRL ships. */
export function publishedFolder(): string {
  const find = "import importlib.util as u; print(u.find_spec('trl').submodule_search_locations[0])";
  return join(execFileSync(process.env.GRPO_MA_PYTHON, ["-c", find], { encoding: "utf8" }).trim(), "chat_templates");
}

/** What `apply_chat_template` gives for each case of a model, a template's path, messages and variables. */
export function transformersPrompts(cases: object[]): (number[] | string | null)[] {
  const words = [supportFile("chat_peer.py"), file("cases.json", JSON.stringify(cases))];
  return JSON.parse(execFileSync(process.env.GRPO_MA_PYTHON, words, { encoding: "utf8", maxBuffer: 1e9 }));
}

const user = (content) => ({ role: "user", content });
const assistant = (content) => ({ role: "assistant", content });
const parameters = {
  type: "object",
  properties: { city: { type: "string", description: "A city" } },
  required: ["city"],
};
const tools = [{ type: "function", function: { name: "weather", description: "Today's <sky>", parameters } }];
const call = {
  id: "abcdefghi",
  type: "function",
  function: { name: "weather", arguments: { city: "Köln", days: 2, hourly: true, hours: [1.5, 2] } },
};
const history = (content) => [
  user("Is it wet?"),
  { role: "assistant", content, tool_calls: [call] },
  { role: "tool", name: "weather", tool_call_id: call.id, content: "rain" },
];

/** Messages, and the template's variables. */
export const CONVERSATIONS = {
  "one message": [[user("hello")]],
  "a system message": [[{ role: "system", content: "Be brief." }, user(" a b\n")]],
  "several turns": [[user("a"), assistant("<think>\nhm\n</think>\n\nb"), user("ü 1234")]],
  "no thinking": [[user("hello")], { enable_thinking: false }],
  "a tool call with empty content": [history("")],
  "a tool call with null content": [history(null)],
  "a tool call with text, and the tools": [history("Let me look."), { tools }],
  reasoning: [history("").map((message) => (message.tool_calls ? { ...message, reasoning: "I need data." } : message))],
  "a last assistant message": [[user("a"), assistant("The answer is")]],
  "one that ends in a space": [[user("a"), assistant("The answer is ")]],
};

/** A tool with the shapes of schema that Pydantic and MCP servers write. */
const booking = {
  type: "function",
  function: {
    name: "book",
    description: 'Books a table.\nIt\'s "free".',
    parameters: {
      type: "object",
      properties: {
        note: { type: ["string", "null"], description: "A note", default: null },
        items: {
          type: "array",
          description: "Dishes",
          items: { type: "object", properties: { Name: { type: "string" } } },
        },
        size: { $ref: "#/$defs/Size" },
        when: { anyOf: [{ type: "string" }, { type: "null" }], description: "A time" },
        seat: { type: "string", enum: ["in", "out"], description: "A seat", nullable: true },
        tip: { type: "number", description: "A share", default: 0.00001 },
        quiet: { type: "boolean", description: "Whether it is quiet", default: false },
      },
      required: ["size"],
      $defs: { Size: { type: "string", enum: ["2", "4"] } },
    },
  },
};
const noParameters = {
  type: "function",
  function: { name: "now", description: "The time.", parameters: { type: "object", properties: {} } },
};
const booked = {
  id: "bcdefghij",
  type: "function",
  function: {
    name: "book",
    arguments: { note: null, items: [{ Name: "it's" }], size: "2", tip: 1e-7, quiet: false, at: { a: null } },
  },
};
const manyTools = { tools: [...tools, booking, noParameters] };

/** More conversations with tools, for comparing the text alone. */
export const TOOL_CONVERSATIONS = {
  tools: [[user("hello")], { tools }],
  "tools and a system message": [[{ role: "system", content: "Be brief." }, user("hello")], { tools }],
  "schemas of many shapes": [[user("hello")], manyTools],
  "tools and no thinking": [[user("hello")], { tools, enable_thinking: false }],
  "tools and a call with null content": [history(null), { tools }],
  "two calls, with nulls, and a further question": [
    [
      user("Book it if it is wet."),
      { role: "assistant", content: "", reasoning_content: "Both.", thinking: "Both.", tool_calls: [call, booked] },
      { role: "tool", name: "weather", tool_call_id: call.id, content: '{"sky": "rain"}' },
      { role: "tool", name: "book", tool_call_id: booked.id, content: "done" },
      assistant("  Booked.\n"),
      user("Thanks."),
    ],
    manyTools,
  ],
  "white space around a thought": [[user("a"), assistant("<think>\n hm \n</think>\n\n  b"), user("c")]],
  documents: [[user("hello")], { documents: [{ title: "T", text: "A text." }] }],
};

/** A Llama whose tokenizer.json is laid out as those converted from SentencePiece are. */
export function sentencePieceModel(config) {
  const controls = ["<unk>", "<s>", "</s>"];
  const bytes = Array.from({ length: 256 }, (_, i) => `<0x${i.toString(16).toUpperCase().padStart(2, "0")}>`);
  const vocab = [...controls, ...bytes, "▁", "a", "b", "▁a", "▁b"];
  const flags = { single_word: false, lstrip: false, rstrip: false, normalized: false, special: true };
  const tokenizer = {
    version: "1.0",
    added_tokens: controls.map((content, id) => ({ id, content, ...flags })),
    normalizer: {
      type: "Sequence",
      normalizers: [
        { type: "Prepend", prepend: "▁" },
        { type: "Replace", pattern: { String: " " }, content: "▁" },
      ],
    },
    pre_tokenizer: null,
    post_processor: null,
    decoder: {
      type: "Sequence",
      decoders: [
        { type: "Replace", pattern: { String: "▁" }, content: " " },
        { type: "ByteFallback" },
        { type: "Fuse" },
      ],
    },
    model: {
      type: "BPE",
      unk_token: "<unk>",
      byte_fallback: true,
      fuse_unk: true,
      vocab: Object.fromEntries(vocab.map((token, id) => [token, id])),
      merges: ["▁ a", "▁ b"],
    },
  };
  const names = { tokenizer_class: "LlamaTokenizer", bos_token: "<s>", eos_token: "</s>", unk_token: "<unk>" };
  return edited(fixture("llama", "model"), {
    "tokenizer.json": JSON.stringify(tokenizer),
    "tokenizer_config.json": JSON.stringify({ ...names, ...config }),
    "chat_template.jinja": "{% for message in messages %}{{ message.content }}{{ eos_token }}{% endfor %}",
  });
}
