import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { gguf } from "@huggingface/gguf";
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { parse } from "yaml";
import { bakedTemplate } from "../../src/export/baked-template.js";
import { exportModel, generate, train } from "../../src/index.js";
import { openChat } from "../../src/model/chat/chat.js";
import { ChatTemplate } from "../../src/model/chat/template.js";
import { openModel } from "../../src/model/hub/model.js";
import { silent } from "../../src/util/events.js";
import { dataFile, edited, file, fixture, json, scratch } from "../support/files.js";
import { letters, ROWS, smallRun } from "../support/runs.js";

const SYSTEM = 'Reply in "JSON".\n```';
const model = fixture("qwen2", "model");
const hello = [{ role: "user", content: "hello" }];
const system = (content) => ({ role: "system", content });
const chatOf = async (folder, settings) => openChat(await openModel(folder, undefined, silent), [], settings);
const trained = async (changes) => (await train(smallRun({ maxSteps: 1, ...changes }))).out;
const folderOf = async (options) => (await exportModel({ ...options, out: scratch("merged") })).out;
const inRows = { ...letters, prompt: (row) => [system(SYSTEM), { role: "user", content: row.question }] };

describe("the system prompt stays with the model", () => {
  it.each([
    ["a setting", { systemPrompt: SYSTEM }],
    ["a task's `system`", { task: { ...letters, system: SYSTEM } }],
    ["a task's messages", { task: inRows }],
  ])("from %s", async (_, changes) => {
    const run = await trained(changes);
    const [base, baked] = [await chatOf(model), await chatOf(await folderOf({ model: run }))];
    expect(baked.prompt(hello)).toEqual(base.prompt([system(SYSTEM), ...hello]));
    expect(baked.prompt([system("Other"), ...hello])).toEqual(base.prompt([system("Other"), ...hello]));
    // The refusal counts the tokens that `generate` would have sent.
    const refused = generate({ model: run, prompt: "hello", maxPromptTokens: 1 });
    await expect(refused).rejects.toThrow(` ${baked.prompt(hello).length} tokens`);
  });

  it("from an older run's logged prompts, or else its task", async () => {
    const source = `export default { system: ${JSON.stringify(SYSTEM)}, prompt: (row) => row.question, rewards: { a: () => 1 } };`;
    for (const [task, gone] of [
      [inRows, {}],
      [file("task.mjs", source), { "examples.jsonl": null }],
    ]) {
      const older = edited(await trained({ task }), { "config.json": { sharedSystemPrompt: undefined }, ...gone });
      const baked = await chatOf(await folderOf({ model: older }));
      expect(baked.prompt(hello)).toEqual((await chatOf(model)).prompt([system(SYSTEM), ...hello]));
    }
  });

  it("but not one that differs from row to row", async () => {
    const task = { ...letters, prompt: (row) => [system(row.question), ...hello] };
    const baked = await chatOf(await folderOf({ model: await trained({ task }) }));
    expect(baked.prompt(hello)).toEqual((await chatOf(model)).prompt(hello));
  });

  it("whatever it holds", async () => {
    const files = await openModel(
      edited(model, { "chat_template.jinja": "{{ messages[0].content }}" }),
      undefined,
      silent,
    );
    const chat = openChat(files, []);
    const piece = fc.constantFrom(
      ...`{ } % # - \\ " ' n é 😀 {{ }} {% %} {%generation%}`.split(" "),
      " ",
      "\n",
      "\r",
      "\t",
    );
    const check = (systemPrompt) => {
      const { text } = bakedTemplate(files, chat, { systemPrompt, kwargs: {} });
      expect(new ChatTemplate(text, {}, new Date(), "").render(hello)).toBe(systemPrompt);
    };
    fc.assert(fc.property(fc.string({ unit: piece }), check), { seed: 1, numRuns: 300 });
  });
});

it("makes the template's variables its defaults", async () => {
  const template = "{{ messages[0].content }} {{ enable_thinking }} {{ tone.of[0] }}";
  const base = edited(model, { "chat_template.jinja": template });
  const settings = { think: false, chatTemplateKwargs: { tone: { of: ["dry"] } } };
  const out = await folderOf({ model: await trained({ model: base, ...settings, answers: 1 }) });
  expect((await chatOf(out)).prompt(hello)).toEqual((await chatOf(base, settings)).prompt(hello));
  const other = { chatTemplateKwargs: { enable_thinking: true, tone: { of: ["wet"] } } };
  expect((await chatOf(out, other)).prompt(hello)).toEqual((await chatOf(base, other)).prompt(hello));
});

it("writes a card with the run's scores and prompt, and no local path", async () => {
  const run = await trained({ systemPrompt: SYSTEM, task: fixture("letters.mjs"), evalData: dataFile(ROWS) });
  const card = readFileSync(join(await folderOf({ model: run }), "README.md"), "utf8");
  expect(parse(card.split("---\n")[1])).toEqual({
    library_name: "transformers",
    pipeline_tag: "text-generation",
    tags: ["grpo-ma"],
  });
  expect(card).toContain(`\`\`\`\`text\n${SYSTEM}\n\`\`\`\``);
  expect(card).toContain(` ${Number(json(run, "best.json").value.toFixed(4))} |`);
  for (const path of [fixture(), dirname(run)]) expect(card).not.toContain(path);
});

describe("GGUF", () => {
  it("is one file, with a Modelfile and a card beside it", async () => {
    const { out } = await exportModel({
      model,
      format: "gguf",
      saveDtype: "q8_0",
      systemPrompt: "Hi",
      out: scratch("new/m.gguf"),
    });
    expect(readdirSync(dirname(out)).sort()).toEqual(["m.Modelfile", "m.README.md", "m.gguf"]);
    expect(readFileSync(join(dirname(out), "m.Modelfile"), "utf8")).toMatch(
      /^FROM "\.\/m\.gguf"\nTEMPLATE .*\nSYSTEM """Hi"""\n/,
    );
    const { metadata } = await gguf(out, { allowLocalFile: true });
    expect(metadata).toMatchObject({
      "general.architecture": "qwen2",
      "general.file_type": 7,
      "tokenizer.ggml.pre": "qwen2",
    });
  });

  const otherSplit = { "tokenizer.json": { pre_tokenizer: { type: "Whitespace" } } };
  it.each([
    [() => ({ model: fixture("idefics3", "model") }), 'does not cover the architecture "idefics3"'],
    [() => ({ model: fixture("smollm3", "model") }), "every fourth layer"],
    [() => ({ model: fixture("qwen3_moe", "model") }), "dense layers"],
    [() => ({ model: edited(model, otherSplit) }), "does not know: Whitespace"],
    [() => ({ model, format: "safetensors", saveDtype: "q8_0" }), 'needs `format: "gguf"`'],
  ])("refuses by name, and writes nothing: %#", async (options, message) => {
    const out = scratch("m.gguf");
    await expect(exportModel({ format: "gguf", ...options(), out })).rejects.toThrow(message);
    expect(readdirSync(dirname(out))).toEqual([]);
  });

  it("overwrites nothing", async () => {
    const out = scratch("m.gguf");
    writeFileSync(out.replace("gguf", "Modelfile"), "mine");
    await expect(exportModel({ model, format: "gguf", out })).rejects.toThrow("m.Modelfile already exists");
    expect(existsSync(out)).toBe(false);
  });
});
