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
import program from "../serve/program.mjs";
import { add, toolModel } from "../support/episodes.js";
import { dataFile, edited, file, fixture, json, scratch } from "../support/files.js";
import { collector, letters, ROWS, smallRun } from "../support/runs.js";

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

  it("from its task, where the run's config does not say where it came from", async () => {
    const source = `export default { system: ${JSON.stringify(SYSTEM)}, prompt: (row) => row.question, rewards: { a: () => 1 } };`;
    const run = await trained({ task: file("task.mjs", source) });
    for (const gone of [{}, { "examples.jsonl": null }]) {
      const unknown = { sharedSystemPrompt: undefined, systemPromptIsFromRows: undefined };
      const baked = await chatOf(await folderOf({ model: edited(run, { "config.json": unknown, ...gone }) }));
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

it("writes a card with the run's scores and system prompt, and no local path", async () => {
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

it("makes a model folder stop where the trainer does", async () => {
  const base = edited(model, { "generation_config.json": '{ "temperature": 1.0, "eos_token_id": 0 }' });
  const { stopIds } = await chatOf(base);
  expect(stopIds.length).toBeGreaterThan(1);
  const config = json(await folderOf({ model: base }), "generation_config.json");
  expect(config).toEqual({ temperature: 1, eos_token_id: stopIds });
});

describe("nothing private leaves", () => {
  const rows = ROWS.map(({ question }, i) => ({
    question: `SECRET ${question}`,
    firm: "SECRET Ltd",
    part: `SECRET${i}`,
  }));
  const user = (row) => ({ role: "user", content: row.question });
  const metrics = (samples) => Object.fromEntries(samples.map(({ row }) => [row.part, 1]));
  const base = () =>
    edited(model, {
      "config.json": { _name_or_path: "/home/SECRET/model" },
      "tokenizer_config.json": { tokenizer_file: "/home/SECRET/tokenizer.json" },
    });

  it.each([
    ["a system message in the rows", (row) => row.messages],
    ["a system message made from a field", (row) => [system(`You work for ${row.firm.toUpperCase()}.`), user(row)]],
  ])("with %s, a filter, metrics named by rows and a base saved with its paths", async (_, prompt) => {
    const data = dataFile(rows.map((row) => ({ ...row, messages: [system("SECRET policy"), user(row)] })));
    const task = { ...letters, prompt, metrics };
    const run = await trained({ model: base(), task, data, validationSplit: 2, where: ["firm=SECRET Ltd"] });
    const unsure = edited(run, { "config.json": { systemPromptIsFromRows: undefined } });
    for (const [from, format] of [
      [run, "safetensors"],
      [run, "gguf"],
      [unsure, "safetensors"],
    ]) {
      const [folder, seen] = [scratch(), collector()];
      await exportModel({ model: from, format, out: join(folder, "model") }, seen);
      expect(seen.messages.at(-1)).toContain("may be text of its rows");
      const written = readdirSync(folder, { recursive: true, withFileTypes: true }).filter((one) => one.isFile());
      expect(written.length).toBeGreaterThan(2);
      for (const { parentPath, name } of written)
        expect(readFileSync(join(parentPath, name), "latin1").match(/SECRET.{0,20}|grpo-ma-\w{6}/), name).toBe(null);
    }
  });
});

it("names the rows and the rewards behind the card's scores, whatever a reward is called", async () => {
  const task = { ...letters, rewards: { "a|b\n\x1b[0m": () => 0.5, none: () => null } };
  const run = await trained({ task, evalData: dataFile(ROWS) });
  const cardOf = async (config) =>
    readFileSync(join(await folderOf({ model: edited(run, { "config.json": config }) }), "README.md"), "utf8");
  expect(await cardOf({})).toContain(
    "On the run's training rows:\n\n| metric | before training | step 1 |\n| --- | --- | --- |\n| `accuracy` | 0.5 | 0.5 |\n| `a\\|b [0m` | 0.5 | 0.5 |\n| `none` |  |  |\n",
  );
  expect(await cardOf({ rewardsEditedAt: 1 })).toMatch(/\| metric \| step 1 \|\n.*edited after step 1/s);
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

  const besides = async (changes) => {
    const { messages, onProgress } = collector();
    const { out } = await exportModel(
      { model: await trained(changes), format: "gguf", out: scratch("m.gguf") },
      { onProgress },
    );
    const [modelfile, card] = ["Modelfile", "README.md"].map((end) => readFileSync(out.replace(/gguf$/, end), "utf8"));
    return { said: messages.join(), modelfile, card };
  };

  it.each([
    ["a task's", { ...letters, tools: { add } }],
    ["a program's", program],
  ])("names %s tools in the card, and says that Ollama will not call them", async (_, task) => {
    const { said, card, modelfile } = await besides({ model: toolModel(), task, maxTurns: 3, promptsPerStep: 1 });
    expect(card).toContain("these tools: `add`.");
    for (const text of [said, card]) expect(text).toContain("Ollama will not call");
    expect(modelfile).not.toContain("num_ctx");
  });

  it("gives Ollama a context that holds the run's conversations", async () => {
    const long = edited(model, { "config.json": { max_position_embeddings: 9000 } });
    const data = [{ question: "ab ".repeat(1400) }];
    const { said, modelfile } = await besides({ model: long, data, promptsPerStep: 1 });
    expect(said).toMatch(/^The run's conversations reach 4\d\d\d tokens/);
    expect(modelfile).toContain("PARAMETER num_ctx 8192");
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
