/** Episodes under published chat templates, which TRL ships, against Transformers. */
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { demonstrationsOf } from "../../../src/train/demonstrations.js";
import { chatOf, publishedFolder, transformersPrompts } from "../../support/chats.js";
import { scripted } from "../../support/episodes.js";
import { dataFile, edited, file, fixture, json } from "../../support/files.js";
import { trainingOf } from "../../support/stages.js";

const python = process.env.GRPO_MA_PYTHON;
const run = (...words) => execFileSync(python, words, { encoding: "utf8", maxBuffer: 1e9 });

/** With the text that ends a turn. The first group take tools, and the others get them as text. */
const NATIVE = {
  qwen2_5: "<|im_end|>",
  qwen3: "<|im_end|>",
  qwen3_vl: "<|im_end|>",
  qwen3_5_think: "<|im_end|>",
  qwen3_coder: "<|im_end|>",
  llama3_1: "<|eot_id|>",
  llama3_2: "<|eot_id|>",
  mistral_medium_3_5: "</s>",
  lfm2_2_5: "<|im_end|>",
  lfm2_2_5_v2: "<|im_end|>",
  olmo3_instruct: "<|im_end|>",
};
const OTHERS = {
  phi4_mini: "<|end|>",
  phi3: "<|end|>",
  gemma3: "<end_of_turn>",
  mistral: "</s>",
  smollm2: "<|im_end|>",
};

const inputSchema = { type: "object", properties: { zip: { type: "string" }, days: { type: "integer" } } };
const sky = { description: "The weather.", inputSchema, execute: () => "rain" };
const tools = [{ type: "function", function: { name: "sky", description: sky.description, parameters: inputSchema } }];
const made = { id: "call00001", type: "function", function: { name: "sky", arguments: { zip: "75001", days: 2 } } };
const turn = { role: "assistant", content: "", tool_calls: [made] };

/** The fixture's model, with a published template and that template's stop in place of its own. */
function modelWith(folder, name, stop) {
  const swapped = (path) => readFileSync(fixture("qwen2/model", path), "utf8").replaceAll("<|im_end|>", stop);
  return edited(fixture("qwen2/model"), {
    "chat_template.jinja": readFileSync(join(folder, `${name}.jinja`), "utf8"),
    "tokenizer.json": swapped("tokenizer.json"),
    "tokenizer_config.json": JSON.stringify({
      ...JSON.parse(swapped("tokenizer_config.json")),
      bos_token: "<|endoftext|>",
    }),
  });
}

it.skipIf(!python)(
  "reads each template's calls, and joins turns as Transformers renders them",
  { timeout: 120_000 },
  async () => {
    const folder = publishedFolder();
    const [cases, ours] = [[], []];
    for (const [name, stop] of Object.entries({ ...NATIVE, ...OTHERS })) {
      const model = modelWith(folder, name, stop);
      const written = (await chatOf(model)).dialogue(tools).write(turn, []);
      const options = { model, think: true, algorithm: "grpo", maxTurns: 3 };
      const task = { tools: { sky }, respond: () => "Sure?" };
      const { tree, chat, prompt } = await scripted(task, (_, at) => (at === 0 ? written : "Wet."), options);
      const [node] = tree.children;
      expect(node.messages.slice(0, 2), name).toMatchObject([
        { tool_calls: [made] },
        { role: "tool", content: "rain" },
      ]);
      const text = chat.tokenizer.decode([...tree.tokens, ...node.tokens]);
      expect(text, name).toMatch(/The weather\..*75001.*rain.*Wet\..*Sure\?.*Wet\./s);
      if (!(name in NATIVE)) continue;
      const messages = [...prompt.messages, turn, node.messages[1]];
      cases.push({ model, messages, kwargs: { tools } });
      ours.push([name, text.slice(0, text.indexOf("Wet.")), chat]);
    }
    const wanted = transformersPrompts(cases);
    for (const [i, [name, text, chat]] of ours.entries()) {
      // Qwen3's template drops the empty thought of a call once a result follows, and the sampler keeps what was written.
      const kept = name === "qwen3" ? text.replace("<think>\n\n</think>\n\n", "") : text;
      expect.soft(kept, name).toBe(chat.tokenizer.decode(wanted[i]));
    }
  },
);

/** A fixture's model with a published template, and with more special tokens in the last ids that it leaves free. */
function withTokens(family, name, contents, changes = {}) {
  const tokenizer = json(fixture(family, "model/tokenizer.json"));
  const last = tokenizer.added_tokens.at(-1);
  tokenizer.added_tokens.push(...contents.map((content, i) => ({ ...last, content, id: last.id + 1 + i })));
  return edited(fixture(family, "model"), {
    "chat_template.jinja": readFileSync(join(publishedFolder(), `${name}.jinja`), "utf8"),
    "tokenizer.json": JSON.stringify(tokenizer),
    ...changes,
  });
}

it.skipIf(!python)("goes on within Gemma 4's turn after a call, and ends the call with its own stop", async () => {
  const responseId = json(fixture("gemma4_text/model/tokenizer.json")).added_tokens.at(-1).id + 1;
  const stops = { "generation_config.json": { eos_token_id: [1, responseId] } };
  const [cases, ours] = [[], []];
  for (const name of ["gemma4", "gemma4_v10"]) {
    const model = withTokens("gemma4_text", name, ["<|tool_response>", '<|"|>'], stops);
    const own = await chatOf(model);
    const dialogue = own.dialogue(tools);
    expect(dialogue.endOfCalls()).toBe(responseId);
    const written = [...own.tokenizer.encode(dialogue.write(turn, [])), responseId];
    const say = (_, at) => (at === 0 ? written : "Wet.");
    const { tree, chat, prompt } = await scripted({ tools: { sky } }, say, { model, think: true, algorithm: "grpo" });
    const [node] = tree.children;
    expect(node.messages).toMatchObject([{ tool_calls: [made] }, { content: "rain" }, { content: "Wet." }]);
    const text = chat.tokenizer.decode([...tree.tokens, ...node.tokens]);
    const data = dataFile([{ prompt: "Go.", tools, completion: node.messages }]);
    const training = await trainingOf("sft", { model, task: "chat", data, out: "unused", device: "cpu" });
    const { tokens, positions } = await (await demonstrationsOf(training)).at(0);
    const taught = chat.tokenizer.decode(positions.map((at) => tokens[at]));
    expect(taught).toBe(`${chat.tokenizer.decode(written)}Wet.<turn|>`);
    cases.push({ model, messages: [...prompt.messages, turn, node.messages[1]], kwargs: { tools } });
    // The later template opens a turn with an empty thought, which it drops from a finished turn and the sampler keeps.
    ours.push([text.slice(0, text.indexOf("Wet.")).replace("<|channel>thought\n<channel|>", ""), chat]);
  }
  const wanted = transformersPrompts(cases);
  for (const [i, [text, chat]] of ours.entries()) expect(text).toBe(chat.tokenizer.decode(wanted[i]));
});

it.skipIf(!python)("writes and reads LFM2's calls under its first template, which writes none", async () => {
  const dialogue = (await chatOf(withTokens("lfm2", "lfm2", ["<|tool_call_start|>"]))).dialogue(tools);
  const written = '<|tool_call_start|>[sky(zip="75001", days=2)]<|tool_call_end|>';
  expect(dialogue.write(turn, [])).toBe(written);
  expect(dialogue.read(written).calls).toEqual([made.function]);
});

it.skipIf(!python)("describes a Python tool as Transformers does", async () => {
  const path = fixture("episodes/tools.py");
  const script = `import json, runpy, sys
from transformers.utils import get_json_schema
json.dump([get_json_schema(runpy.run_path(sys.argv[1])[name])["function"] for name in ["add", "search", "fail"]], open(sys.argv[2], "w"))`;
  const out = file("schemas.json", "");
  run("-c", script, path, out);
  const { prompt } = await scripted({}, () => "a", {
    tools: ["add", "search", "fail"].map((name) => `${path}:${name}`),
  });
  expect(prompt.task.agent.schemas.map((schema) => schema.function)).toEqual(json(out));
});
