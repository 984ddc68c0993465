import { execFile, execFileSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import { gguf } from "@huggingface/gguf";
import { describe, expect, it } from "vitest";
import { bridge } from "../../src/engine/tensor/bridge.js";
import { scope } from "../../src/engine/tensor/scope.js";
import { op } from "../../src/engine/tensor/tensor.js";
import { exportModel, generate, train } from "../../src/index.js";
import { weightShapes } from "../../src/model/architecture.js";
import { openChat } from "../../src/model/chat/chat.js";
import { openModel } from "../../src/model/hub/model.js";
import { writeTensors } from "../../src/model/hub/safetensors.js";
import { silent } from "../../src/util/events.js";
import { edited, fixture, json, scratch } from "../support/files.js";
import { LLAMA_CPP, llamaServer, served } from "../support/llama-cpp.js";
import { largestGap, load, sequenceLogProbs } from "../support/models.js";
import { freePort } from "../support/ranks.js";
import { smallRun } from "../support/runs.js";

const OLLAMA = process.env.GRPO_MA_OLLAMA;
const SYSTEM = 'Answer in "JSON", as {"a": {"b": 1}}.\nNo {% tags %}, {# notes #} or \\n. Café 😀';
const TEXTS = [
  "Hello there, it's 12345.67!\n\n  The  end\t",
  "naïve 日本語 😀 I'LL",
  "def f(x):\n    return x**2  # ok\r\n",
];
const TOKENS = 16;
const TOLERANCES = { float32: 2e-3, float16: 0.02, bfloat16: 0.1 };

const exported = async (options) => (await exportModel({ ...options, format: "gguf", out: scratch("model.gguf") })).out;

async function ours(source, prompt, count = TOKENS) {
  const limits = { algorithm: "grpo", maxThoughtTokens: count - 1, maxAnswerTokens: 1 };
  return (await generate({ ...source, ...limits, prompt, temperature: 0 }))[0].completion;
}

async function expectAlike(source, prompts, saveDtype = "float32") {
  const server = await llamaServer(await exported({ ...source, saveDtype }));
  const chat = openChat(await openModel(source.model, undefined, silent), [], source);
  const model = await load(source);
  for (const text of TEXTS) expect(await server.tokenize(text)).toEqual(chat.tokenizer.encode(text));
  for (const content of prompts) {
    const prompt = await server.promptOf([{ role: "user", content }]);
    const system = source.systemPrompt ? [{ role: "system", content: source.systemPrompt }] : [];
    expect(prompt).toEqual(chat.prompt([...system, { role: "user", content }]));
    const { tokens, logProbs } = await server.greedy(prompt, TOKENS, chat);
    expect(chat.tokenizer.decode(tokens)).toBe(await ours(source, content));
    const gap = largestGap(sequenceLogProbs(model, [...prompt, ...tokens]).slice(-tokens.length), logProbs);
    if (process.env.GRPO_MA_TEST_ALL_GGUF) console.log(source.model, saveDtype, tokens.length, gap);
    expect(gap).toBeLessThan(TOLERANCES[saveDtype]);
  }
}

describe.skipIf(!LLAMA_CPP)("llama.cpp gives our token ids and our greedy text", () => {
  const PROMPTS = ["hello", "What is 2 + 2?"];
  const noWindow = { sliding_window: null };
  const even = { linear_key_head_dim: 8, linear_value_head_dim: 8 };

  it.each([
    ["llama", {}],
    ["qwen2", {}],
    ["qwen3", {}],
    [
      "qwen3",
      { rope_parameters: { rope_type: "yarn", factor: 4, rope_theta: 100, original_max_position_embeddings: 64 } },
    ],
    ["granite", {}],
    ["granitemoehybrid", {}],
    ["granitemoehybrid", { position_embedding_type: "nope" }],
    ["mistral", noWindow],
    ["phi3", noWindow],
    ["gemma3_text", {}],
    ["gemma4_text", {}],
    ["ministral3", {}],
    ["mistral3", {}],
  ])("for a small random %s with its adapter, and %j", (family, config) => {
    const model = edited(fixture(family, "model"), { "config.json": config });
    return expectAlike({ model, adapter: fixture(family, "adapter"), systemPrompt: SYSTEM }, PROMPTS);
  });

  it("with an adapter on a tied head", () => {
    const model = edited(fixture("phi3", "model"), { "config.json": noWindow });
    return expectAlike({ model, adapter: fixture("phi3", "head") }, PROMPTS);
  });

  // These fixtures have shapes that no published model has, and that llama.cpp cannot express.
  it.each([
    [
      "smollm3",
      { num_hidden_layers: 5, layer_types: null, no_rope_layers: [1, 1, 1, 0, 1], use_sliding_window: false },
    ],
    ["qwen3_moe", { mlp_only_layers: [] }],
    ["qwen3_5_text", even],
    ["qwen3_5_moe_text", even],
    ["qwen3_vl_moe", {}],
    ["gemma4", {}],
    ["lfm2", { conv_bias: false }],
    ["olmo3", { tie_word_embeddings: false }],
    ["smolvlm", {}],
    ...["qwen3_5", "qwen3_5_moe"].map((family) => [
      family,
      { text_config: { ...json(fixture(family, "model"), "config.json").text_config, ...even } },
    ]),
  ])("for a small random %s of the published shape", async (family, config) => {
    const model = edited(fixture(family, "model"), { "config.json": config });
    const shapes = weightShapes((await openModel(model, undefined, silent)).architecture);
    bridge().seed("cpu", 2);
    scope(() => {
      const weights = Array.from(shapes, ([name, shape]) => [name, op("randn", shape, "float32").mul(0.4)]);
      writeTensors(join(model, "model.safetensors"), new Map(weights));
    });
    await expectAlike({ model, systemPrompt: SYSTEM }, PROMPTS);
  });

  it("with linear RoPE and no chat template", () => {
    const rope = { rope_parameters: { rope_type: "linear", factor: 4, rope_theta: 100 } };
    const model = edited(fixture("llama", "model"), { "config.json": rope, "chat_template.jinja": null });
    return expectAlike({ model, systemPrompt: "Be brief." }, ["The sum is 12."]);
  });

  const SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct";
  const all = [
    ...["float32", "float16", "bfloat16"].map((type) => [SMOL, type]),
    ["ibm-granite/granite-4.0-350m", "float32"],
  ];
  it.each(process.env.GRPO_MA_TEST_ALL_GGUF ? all : all.slice(0, 1))("for the pretrained %s in %s", (model, type) =>
    expectAlike(
      { model, systemPrompt: "Answer briefly." },
      ["What is the capital of France?", "Write a line about rain."],
      type,
    ),
  );
});

describe("what llama.cpp cannot compute as the model was trained", () => {
  const contextOf = async (options, family) =>
    (await gguf(await exported(options), { allowLocalFile: true })).metadata[`${family}.context_length`];

  it("is beyond the file's context length: a window that it ignores, and LongRoPE's other factors", async () => {
    const phi = edited(fixture("phi3", "model"), { "config.json": { sliding_window: null } });
    expect(await contextOf({ model: fixture("mistral", "model") }, "llama")).toBe(13);
    expect(await contextOf({ model: fixture("phi3", "model") }, "phi3")).toBe(29);
    expect(await contextOf({ model: phi }, "phi3")).toBe(2048);
  });

  it.skipIf(!LLAMA_CPP)("is refused by its server, which is exact within a window", async () => {
    const model = edited(fixture("mistral", "model"), { "config.json": { sliding_window: 256 } });
    await expectAlike({ model }, ["hello"]);
    const server = await llamaServer(await exported({ model }));
    await expect(server.post("/completion", { prompt: Array(300).fill(40), n_predict: 1 })).rejects.toThrow("exceeds");
  });

  it.skipIf(!LLAMA_CPP)("has LongRoPE's long factors in any context, after a run that used them", async () => {
    const model = edited(fixture("phi3", "model"), { "config.json": { sliding_window: null } });
    const { out } = await train(smallRun({ model, maxPromptTokens: 3000, maxSteps: 1 }));
    const [server, chat] = [await llamaServer(await exported({ model: out })), openChat(await openModel(model), [])];
    const prompt = chat.prompt([{ role: "user", content: "What is 2 + 2?" }]);
    const { tokens, logProbs } = await server.greedy(prompt, 4, chat);
    const gapAt = async (maxPromptTokens) =>
      largestGap(
        sequenceLogProbs(await load({ model: out, maxPromptTokens }), [...prompt, ...tokens]).slice(-4),
        logProbs,
      );
    expect(await gapAt(3000)).toBeLessThan(TOLERANCES.float32);
    expect(await gapAt(100)).toBeGreaterThan(TOLERANCES.float32);
  });

  it("is not exported: a vision tower that has been trained", async () => {
    const [model, out] = [fixture("gemma3", "model"), scratch("model.gguf")];
    await expect(exportModel({ model, adapter: fixture("gemma3", "tower"), format: "gguf", out })).rejects.toThrow(
      "tower has been trained",
    );
    expect(readdirSync(dirname(out))).toEqual([]);
    const run = await train(smallRun({ model, usePeft: false, trainVisionTower: true, maxSteps: 1 }));
    await expect(exported({ model: run.out })).rejects.toThrow("tower has been trained");
  });
});

it.skipIf(!LLAMA_CPP).each(["float16", "bfloat16", "q8_0"])("stores %s as llama-quantize does", async (saveDtype) => {
  const source = { model: fixture("qwen2", "model"), adapter: fixture("qwen2", "adapter") };
  const [wide, narrow, theirs] = [await exported(source), await exported({ ...source, saveDtype }), scratch("q.gguf")];
  const type = { float16: "F16", bfloat16: "BF16", q8_0: "Q8_0" }[saveDtype];
  // Its rows of 72 make no whole blocks.
  const odd = saveDtype === "q8_0" ? ["--tensor-type", "ffn_down=f16"] : [];
  execFileSync(join(LLAMA_CPP, "llama-quantize"), [...odd, wide, theirs, type, "1"], { stdio: "pipe" });
  const tensorsOf = async (path) => {
    const { tensorInfos, tensorDataOffset } = await gguf(path, { allowLocalFile: true });
    const data = readFileSync(path).subarray(Number(tensorDataOffset));
    const bytes = ({ offset }, i) =>
      data.toString("hex", Number(offset), Number(tensorInfos[i + 1]?.offset ?? data.length));
    return Object.fromEntries(tensorInfos.map((info, i) => [info.name, [info.dtype, bytes(info, i)]]));
  };
  expect(await tensorsOf(narrow)).toEqual(await tensorsOf(theirs));
});

it.skipIf(!OLLAMA).each([SYSTEM, 'Say """yes"""\nand\u00a0no'])(
  "Ollama prompts as we do by the Modelfile",
  async (systemPrompt) => {
    const model = "HuggingFaceTB/SmolLM2-135M-Instruct";
    const out = await exported({ model, systemPrompt, saveDtype: "bfloat16" });
    const port = await freePort();
    const env = { OLLAMA_HOST: `127.0.0.1:${port}`, HOME: dirname(out), OLLAMA_NO_CLOUD: "1" };
    const post = await served(OLLAMA, ["serve"], env, port, "/");
    await promisify(execFile)(OLLAMA, ["create", "ours", "-f", out.replace(/gguf$/, "Modelfile")], { env });
    const chat = openChat(await openModel(model, undefined, silent), []);
    const options = { temperature: 0, num_predict: 8, num_thread: 1, num_ctx: 512 };
    const ask = (messages, more) => post("/api/chat", { model: "ours", messages, stream: false, options, ...more });
    const turns = ["Hi", "Hello", "Name a city."].map((content, i) => ({
      role: i % 2 ? "assistant" : "user",
      content,
    }));
    const system = (content) => ({ role: "system", content });
    for (const [sent, meant] of [
      [turns, [system(systemPrompt), ...turns]],
      [
        [system("Other."), ...turns],
        [system("Other."), ...turns],
      ],
    ]) {
      const { rendered_template } = (await ask(sent, { _debug_render_only: true }))._debug_info;
      expect(rendered_template).toBe(chat.tokenizer.decode(chat.prompt(meant)));
    }
    expect((await ask(turns.slice(2))).message.content).toBe(await ours({ model, systemPrompt }, turns[2].content, 8));
  },
);
