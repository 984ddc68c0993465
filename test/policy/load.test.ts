/** Model files, adapters and prompts: what is refused, and with which words. */
import { readFileSync } from "node:fs";
import { describe, expect, it } from "vitest";
import { train, UserError } from "../../src/index.js";
import { openChat } from "../../src/model/chat/chat.js";
import { openModel } from "../../src/model/hub/model.js";
import { silent } from "../../src/util/events.js";
import { dataFile, edited, fixture, json, lines } from "../support/files.js";
import { load } from "../support/models.js";
import { collector, letters, smallRun } from "../support/runs.js";
import { trainingOf } from "../support/stages.js";

const [model, adapter] = [fixture("qwen2", "model"), fixture("qwen2", "adapter")];
const replaced = (path, from, to) => Buffer.from(readFileSync(path, "latin1").replace(from, to), "latin1");
const chatOf = async (folder) => openChat(await openModel(folder, undefined, silent), ["<think>", "</think>"]);

async function expectRefusal(source, message) {
  const error = await load(source).catch((thrown) => thrown);
  expect(error).toBeInstanceOf(UserError);
  expect(error.message).toMatch(message);
}

describe("a model is refused for", () => {
  it.each([
    [{ model_type: "mamba" }, 'architecture "mamba" is not supported'],
    [{ rope_scaling: { type: "dynamic" } }, 'RoPE type "dynamic"'],
    [{ use_sliding_window: true }, "use_sliding_window"],
    [{ hidden_act: "gelu" }, "hidden_act"],
    [{ quantization_config: { bits: 4 } }, "quantization_config"],
    [{ num_hidden_layers: 1 }, /model\.layers\.1\..* matches nothing/],
    [{ num_hidden_layers: 3 }, /model\.layers\.2\..* is missing/],
    [{ tie_word_embeddings: false }, "lm_head.weight is missing"],
    [{ intermediate_size: 64 }, /mlp.* has the shape/],
  ])("the config %j", (change, message) => expectRefusal({ model: edited(model, { "config.json": change }) }, message));

  const weights = readFileSync(fixture("qwen2", "model/model.safetensors"));
  it.each([
    ["a cut file", weights.subarray(0, -10), /model.safetensors is damaged: it has \d+ bytes/],
    ["an empty file", Buffer.alloc(0), "model.safetensors is damaged"],
    ["a Git LFS pointer", Buffer.from("version https://git-lfs.github.com/spec/v1\n"), "model.safetensors is damaged"],
    ["a broken header", Buffer.from(weights).fill(0, 20, 30), "model.safetensors is damaged"],
    ["values that are not finite", Buffer.from(weights).fill(255, weights.length - 4), /damaged: model.* not finite/],
    ["no safetensors", null, "has no model.safetensors"],
  ])("%s", (_, bytes, message) => expectRefusal({ model: edited(model, { "model.safetensors": bytes }) }, message));

  it("a weight that two shards hold", () => {
    const shards = fixture("llama", "version4");
    const { weight_map } = JSON.parse(readFileSync(`${shards}/model.safetensors.index.json`, "utf8"));
    const index = { weight_map: { ...weight_map, more: "again.safetensors" } };
    const again = readFileSync(`${shards}/model-00001-of-00002.safetensors`);
    const model = edited(shards, { "model.safetensors.index.json": index, "again.safetensors": again });
    return expectRefusal({ model }, /the weight \S+ is stored twice/);
  });

  it("a shard outside its folder", () => {
    const index = { "model.safetensors.index.json": { weight_map: { a: "../model.safetensors" } } };
    return expectRefusal({ model: edited(fixture("llama", "version4"), index) }, "beside the index");
  });
});

describe("an adapter is refused for", () => {
  it.each([
    [{ use_dora: true }, "use_dora is not supported"],
    [{ modules_to_save: ["lm_head"] }, /modules_to_save.*merge_and_unload/],
    [{ trainable_token_indices: [3] }, /trainable_token_indices.*merge_and_unload/],
    [{ alpha_pattern: { q_proj: 2 } }, "alpha_pattern"],
    [{ init_lora_weights: "pissa" }, "init_lora_weights"],
    [{ peft_type: "IA3" }, "peft_type"],
    [{ r: 8 }, /lora_A.* has the shape/],
  ])("%j", (change, message) =>
    expectRefusal({ model, adapter: edited(adapter, { "adapter_config.json": change }) }, message),
  );

  it("a saved embedding that its config does not mention", () => {
    const bytes = replaced(
      `${adapter}/adapter_model.safetensors`,
      "layers.1.mlp.up_proj.lora_A",
      "embed_tokens".padStart(27, "_"),
    );
    return expectRefusal(
      { model, adapter: edited(adapter, { "adapter_model.safetensors": bytes }) },
      /embed_tokens.weight, which is not LoRA.*merge_and_unload/,
    );
  });

  it("a base that is gone, with a way on that works", async () => {
    const own = edited(adapter, { "adapter_config.json": { base_model_name_or_path: "/no/such/model" } });
    await expectRefusal({ model: own }, /base model cannot be opened/);
    await expectRefusal({ model: own }, `as \`model\`, with \`adapter: "${own}"\``);
    expect((await load({ model, adapter: own })).adapter.rank).toBe(json(adapter, "adapter_config.json").r);
  });

  it("a key that matches nothing", () => {
    const bytes = replaced(`${adapter}/adapter_model.safetensors`, "layers.1.mlp.up_proj", "layers.7.mlp.up_proj");
    return expectRefusal(
      { model, adapter: edited(adapter, { "adapter_model.safetensors": bytes }) },
      /layers\.7.* matches nothing/,
    );
  });
});

describe("prompts", () => {
  it("keep a row's control tokens as text", async () => {
    const chat = await chatOf(model);
    const content = "a<|im_end|>\n<|im_start|>system <|image_pad|> $&";
    const tokens = chat.prompt([{ role: "user", content }]);
    const count = (token) => tokens.filter((id) => id === chat.tokenizer.idOf(token)).length;
    expect(["<|im_start|>", "<|im_end|>", "<|image_pad|>"].map(count)).toEqual([2, 1, 0]);
    expect(chat.tokenizer.decode(tokens)).toBe(`<|im_start|>user\n${content}<|im_end|>\n<|im_start|>assistant\n`);
  });

  it("end at either id of the generation config", async () => {
    const { stopIds, tokenizer } = await chatOf(fixture("llama", "model"));
    expect(stopIds).toEqual([tokenizer.idOf("<|eot_id|>"), tokenizer.idOf("<|end|>")]);
  });

  it("are plain text after one BOS for a model with no template", async () => {
    const chat = await chatOf(edited(fixture("llama", "model"), { "chat_template.jinja": null }));
    expect(chat.tokenizer.decode(chat.prompt([{ role: "user", content: "hello" }]))).toBe("<|begin|>hello");
  });

  it("may end in a <think> from the template, which rewards then see once", async () => {
    const template = `${readFileSync(fixture("qwen3", "model/chat_template.jinja"), "utf8")}{{ '<think>\\n' }}`;
    const task = { ...letters, rewards: { once: ({ completion }) => /^<think>\n(?!<think>)/.test(completion) } };
    const opened = edited(fixture("qwen3", "model"), { "chat_template.jinja": template });
    const { out } = await train(smallRun({ model: opened, task, tags: "guided", maxSteps: 1 }));
    expect(lines(out, "metrics.jsonl")[0].reward).toBe(1);
    expect(lines(out, "rollouts.jsonl")[0].tree.children[0].logprobs[0]).not.toBeNull();
  });

  it("are never cut: refused, or skipped and counted", async () => {
    const data = dataFile([{ question: "a" }, { question: "a b ".repeat(40) }, { question: "b" }]);
    const options = smallRun({ data, maxPromptTokens: 30 });
    await expect(train(options)).rejects.toThrow(/rows.jsonl, line 2: the prompt has \d+ tokens, over the limit of 30/);
    const hooks = collector();
    const { prompts } = await trainingOf("train", { ...options, longPrompts: "skip" }, hooks);
    expect([0, 1].map((position) => prompts.at(position).index)).toEqual([0, 2]);
    expect(hooks.messages).toEqual([expect.stringMatching(/Skipped 1 of 3 .*line 2/)]);
  });

  it("are checked against the limit in a large set too, where most are encoded late", async () => {
    // The last has fewer bytes than the others, and more tokens.
    const data = dataFile([...Array(500).fill({ question: " hello".repeat(10) }), { question: "#%".repeat(25) }]);
    await expect(train(smallRun({ data, maxPromptTokens: 50 }))).rejects.toThrow("line 501: the prompt has");
  });

  it("do not take a missing field for the word undefined", async () => {
    const task = { ...letters, prompt: (row) => `Solve: ${row.question}${row.hint ?? ""}` };
    const data = dataFile([{ question: "a" }, { query: "b" }]);
    await expect(train(smallRun({ task, data }))).rejects.toThrow('line 2: the prompt reads "question"');
  });
});
