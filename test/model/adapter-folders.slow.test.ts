/** Adapters that lie beside a model, or that bring a tokenizer or a chat template of their own. */
import { cpSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { dirname, join } from "node:path";
import { gguf } from "@huggingface/gguf";
import { describe, expect, it } from "vitest";
import { exportModel, train } from "../../src/index.js";
import { openChat } from "../../src/model/chat/chat.js";
import { edited, expected, fixture, json, scratch, storedFloats } from "../support/files.js";
import { findStored, largestGap, load, onHub, sequenceLogProbs } from "../support/models.js";
import { smallRun } from "../support/runs.js";

const [model, adapter] = [fixture("qwen2", "model"), fixture("qwen2", "adapter")];
const { tokens } = expected("qwen2");
const logProbsOf = async (source) => sequenceLogProbs(await load(source), tokens);
const adapterOn = (base, changes) =>
  edited(adapter, { "adapter_config.json": { base_model_name_or_path: base }, ...changes });

function together(weights, base) {
  const folder = adapterOn(base);
  cpSync(weights, folder, { recursive: true });
  return folder;
}

describe("an adapter beside a model", () => {
  it("is applied to that model once, also in an export and in a run that starts from it", async () => {
    const [both, wanted] = [together(model, "org/elsewhere"), await logProbsOf({ model, adapter })];
    expect(largestGap(await logProbsOf({ model }), wanted)).toBeGreaterThan(0.01);
    expect(await logProbsOf({ model: both })).toEqual(wanted);
    const { out } = await exportModel({ model: both, out: scratch("merged") });
    expect(largestGap(await logProbsOf({ model: out }), wanted)).toBeLessThan(1e-4);

    const options = smallRun({ model: both, resume: true });
    await train({ ...options, maxSteps: 1 });
    const [run, apart] = [await train(options), await train(smallRun({ model, adapter }))];
    const weightsOf = ({ checkpoint }) => storedFloats(join(checkpoint, "adapter_model.safetensors"));
    expect(weightsOf(run)).toEqual(weightsOf(apart));
    expect(await logProbsOf({ model: run.checkpoint })).toEqual(await logProbsOf({ model: apart.checkpoint }));
  });

  it("is applied to the base that it names where the folder has a config but no weights", async () => {
    const folder = adapterOn(model, { "config.json": readFileSync(join(model, "config.json")) });
    expect(await logProbsOf({ model: folder })).toEqual(await logProbsOf({ model, adapter }));
  });

  it.each(["merged weights", "its own base"])("is applied once from a Hub repository that holds %s", async (kind) => {
    const merged = async () => (await exportModel({ model, adapter, out: scratch("merged") })).out;
    const folder = kind === "its own base" ? together(model, "org/both") : together(await merged(), model);
    expect(await logProbsOf({ model: onHub("org/both", folder) })).toEqual(await logProbsOf({ model, adapter }));
  });
});

describe("an adapter's own files", () => {
  const TEMPLATE = "{% for m in messages %}[{{ m.content }}]{% endfor %}=";
  const stored = json(model, "tokenizer.json");
  const freeId = Math.max(...stored.added_tokens.map(({ id }) => id), ...Object.values(stored.model.vocab)) + 1;
  const chatOf = async (source) => openChat((await findStored(source)).files, []);
  async function promptOf(source) {
    const chat = await chatOf(source);
    return chat.tokenizer.decode(chat.prompt([{ role: "user", content: "hello" }]));
  }
  const configWith = (changes) => JSON.stringify({ ...json(model, "tokenizer_config.json"), ...changes });
  const inOneFile = () =>
    edited(model, {
      "chat_template.jinja": null,
      "tokenizer_config.json": { chat_template: readFileSync(join(model, "chat_template.jinja"), "utf8") },
    });

  it.each([
    ["chat_template.jinja", TEMPLATE],
    ["tokenizer_config.json", configWith({ chat_template: TEMPLATE })],
  ])("give the template from %s, wherever the base keeps its own", async (name, content) => {
    for (const base of [model, inOneFile()]) {
      const own = adapterOn(base, { [name]: content });
      expect([await promptOf({ model: own }), await promptOf({ model: base, adapter: own })]).toEqual([
        "[hello]=",
        "[hello]=",
      ]);
    }
  });

  it("leave the base's template where they have none", async () => {
    for (const base of [model, inOneFile()]) {
      const own = adapterOn(base, { "tokenizer_config.json": configWith({}) });
      expect(await promptOf({ model: own })).toBe(await promptOf({ model }));
    }
  });

  it.each([
    ["added_tokens.json", (id) => JSON.stringify({ "<own>": id })],
    [
      "tokenizer_config.json",
      (id) => configWith({ added_tokens_decoder: { [id]: { content: "<own>", special: false } } }),
    ],
  ])("add a token through %s alone, also to an export", async (name, content) => {
    const own = adapterOn(model, { [name]: content(freeId) });
    const { out } = await exportModel({ model: own, out: scratch("merged") });
    for (const folder of [own, out])
      expect((await chatOf({ model: folder })).tokenizer.encode("<own>")).toEqual([freeId]);
    const file = (await exportModel({ model: own, format: "gguf", out: scratch("model.gguf") })).out;
    expect((await gguf(file, { allowLocalFile: true })).metadata["tokenizer.ggml.tokens"][freeId]).toBe("<own>");
  });

  it("list every added token in an export's config, since Transformers numbers them from that list alone", async () => {
    const own = adapterOn(model, { "added_tokens.json": JSON.stringify({ "<own>": freeId }) });
    const { out } = await exportModel({ model: own, out: scratch("merged") });
    const listed = Object.entries(json(out, "tokenizer_config.json").added_tokens_decoder);
    expect(listed.map(([id, { content }]) => [Number(id), content])).toEqual([
      ...stored.added_tokens.map(({ id, content }) => [id, content]),
      [freeId, "<own>"],
    ]);
  });

  it("stay with a run's checkpoints and exports, after the adapter's folder is gone", async () => {
    const tokenizer = json(model, "tokenizer.json");
    tokenizer.added_tokens.push({ ...tokenizer.added_tokens[0], id: freeId, content: "<own>", special: false });
    const own = adapterOn(model, { "chat_template.jinja": TEMPLATE, "tokenizer.json": JSON.stringify(tokenizer) });
    const options = smallRun({ model, adapter: own, resume: true });
    const whole = await train({ ...options, out: scratch("whole") });
    await train({ ...options, maxSteps: 1 });
    rmSync(own, { recursive: true });
    const run = await train(options);
    const weightsOf = ({ checkpoint }) => storedFloats(join(checkpoint, "adapter_model.safetensors"));
    expect(weightsOf(run)).toEqual(weightsOf(whole));
    const next = await train(smallRun({ model: run.out, maxSteps: 1 }));
    const { out } = await exportModel({ model: next.out, out: scratch("merged") });
    for (const folder of [run.out, next.out, out]) {
      expect(await promptOf({ model: folder })).toBe("[hello]=");
      expect((await chatOf({ model: folder })).tokenizer.encode("<own>")).toEqual([freeId]);
    }
  });
});

it("exports none of the paths that Transformers leaves in a model's files", async () => {
  const origin = "/home/someone/private/model";
  const base = edited(model, {
    "config.json": { _name_or_path: origin },
    "tokenizer_config.json": { name_or_path: origin, tokenizer_file: `${origin}/tokenizer.json` },
  });
  const source = { model: base, adapter: adapterOn(base) };
  const folder = (await exportModel({ ...source, out: scratch("merged") })).out;
  const file = (await exportModel({ ...source, format: "gguf", out: scratch("model.gguf") })).out;
  const files = readdirSync(folder).filter((name) => name !== "README.md");
  for (const path of [file, ...files.map((name) => join(folder, name))]) {
    const content = readFileSync(path, "latin1");
    expect(
      [origin, dirname(base), dirname(source.adapter), dirname(path)].filter((text) => content.includes(text)),
    ).toEqual([]);
  }
  expect(json(folder, "tokenizer_config.json")).toEqual(json(model, "tokenizer_config.json"));
});
