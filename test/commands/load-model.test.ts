import { cpSync, rmSync } from "node:fs";
import sharp from "sharp";
import { expect, it, vi } from "vitest";
import { bridge } from "../../src/engine/tensor/bridge.js";
import { exportModel, generate, loadModel, train } from "../../src/index.js";
import { TreeBuilder } from "../../src/rollout/branches.js";
import { chatOf } from "../support/chats.js";
import { add, eagerModel, toolModel } from "../support/episodes.js";
import { fixture, scratch } from "../support/files.js";
import { letters, smallRun } from "../support/runs.js";

const small = { model: fixture("qwen2", "model"), device: "cpu", maxThoughtTokens: 6, maxAnswerTokens: 4 };
const once = async (options) => (await generate(options))[0].completion;

it("answers strings, messages and batches as generate does, with the model's files gone", async () => {
  const copy = scratch("model");
  cpSync(small.model, copy, { recursive: true });
  using model = await loadModel({ ...small, model: copy, temperature: 0 });
  rmSync(copy, { recursive: true });
  const greedy = { ...small, temperature: 0 };
  const hello = await once({ ...greedy, prompt: "hello" });
  const told = await once({ ...greedy, prompt: "hello", systemPrompt: "The sum is 12." });
  expect(told).not.toBe(hello);
  const messages = [
    { role: "system", content: "The sum is 12." },
    { role: "user", content: "hello" },
  ];
  expect(await model.generate("hello")).toBe(hello);
  expect(await model.generate(messages)).toBe(told);
  expect(await model.generate("hello", { systemPrompt: "The sum is 12." })).toBe(told);
  expect(await model.generate([messages, "hello"])).toEqual([told, hello]);
  expect(await model.generate([])).toEqual([]);
  expect(await Promise.all([model.generate(["hello"]), model.generate(messages)])).toEqual([[hello], told]);
  expect(messages).toHaveLength(2);
});

it("takes a token limit, and the AI SDK's or OpenAI's messages", async () => {
  const options = { ...small, model: toolModel(), temperature: 0 };
  using model = await loadModel(options);
  expect(await model.generate("hello", { maxTokens: 15 })).toBe(
    await once({ ...options, prompt: "hello", maxAnswerTokens: 9 }),
  );
  const [id, name, input] = ["c1", "add", { a: 1 }];
  const ofOpenAi = [
    { role: "developer", content: "Add." },
    {
      role: "assistant",
      content: null,
      tool_calls: [{ id, type: "function", function: { name, arguments: '{"a":1}' } }],
    },
    { role: "tool", tool_call_id: id, content: "[1]" },
  ];
  const ofSdk = [
    { role: "system", content: "Add." },
    { role: "assistant", content: [{ type: "tool-call", toolCallId: id, toolName: name, input }] },
    {
      role: "tool",
      content: [{ type: "tool-result", toolCallId: id, toolName: name, output: { type: "json", value: [1] } }],
    },
  ];
  const started = vi.spyOn(TreeBuilder.prototype, "start");
  await model.generate([ofSdk, ofOpenAi]);
  const { tokenizer } = await chatOf(options.model);
  const turns = [
    "system\nAdd.",
    'assistant\n<tool_call>\n{"name": "add", "arguments": {"a": 1}}\n</tool_call>',
    "tool\n[1]",
  ];
  const wanted = `${turns.map((turn) => `<|im_start|>${turn}<|im_end|>\n`).join("")}<|im_start|>assistant\n`;
  expect(started.mock.calls.map(([{ tokens }]) => tokenizer.decode(tokens))).toEqual([wanted, wanted]);
});

it("runs the tools that it or a call is given, as a task's", async () => {
  const options = { model: eagerModel(), device: "cpu", think: false, maxAnswerTokens: 12 };
  const tools = { add: { ...add, execute: vi.fn(add.execute) } };
  const inputs = ["a", "b", "c", "d", "e", "f"];
  const task = { prompt: (row) => row.text, rewards: {}, tools };
  const wanted = await generate({ ...options, task, data: inputs.map((text) => ({ text })) });
  const calls = tools.add.execute.mock.calls.length;
  expect(calls).toBeGreaterThan(0);
  using plain = await loadModel(options);
  using equipped = await loadModel({ ...options, tools });
  for (const texts of [await plain.generate(inputs, { tools }), await equipped.generate(inputs)])
    expect(texts).toEqual(wanted.map(({ completion }) => completion));
  expect(tools.add.execute).toHaveBeenCalledTimes(3 * calls);
});

it("draws anew at each call, unless the call gives a seed", async () => {
  using model = await loadModel(small);
  expect(await model.generate("hello")).not.toBe(await model.generate("hello"));
  expect(await model.generate("hello", { seed: 5 })).toBe(await once({ ...small, prompt: "hello", seed: 5 }));
});

it("gives a run and its export the system prompt that the run trained with", async () => {
  const task = { ...letters, system: "The sum is 12." };
  const run = await train(smallRun({ task, maxSteps: 1, learningRate: 0 }));
  const { out } = await exportModel({ model: run.out, out: scratch("export") });
  const greedy = { ...small, temperature: 0, prompt: "hello" };
  const told = await once({ ...greedy, systemPrompt: task.system });
  expect(told).not.toBe(await once(greedy));
  for (const source of [run.out, out]) {
    using model = await loadModel({ ...small, model: source, temperature: 0 });
    expect(await model.generate(["hello", [{ role: "user", content: "hello" }]])).toEqual([told, told]);
  }
});

it("shows a vision model the image that a message names", async () => {
  const image = scratch("red.png");
  await sharp({ create: { width: 56, height: 56, channels: 3, background: "red" } }).toFile(image);
  const options = { ...small, model: fixture("qwen2_5_vl", "model"), temperature: 0 };
  using model = await loadModel(options);
  const content = [
    { type: "image", path: image },
    { type: "text", text: "hello" },
  ];
  const [seen, blind] = await model.generate([[{ role: "user", content }], "hello"]);
  expect(seen).toBe(await once({ ...options, prompt: "hello", image }));
  expect(seen).not.toBe(blind);
});

it("refuses bad inputs and options, and goes on after them and after an abort", async () => {
  const stop = new AbortController();
  using model = await loadModel({ ...small, maxPromptTokens: 60 }, { signal: stop.signal });
  stop.abort(new Error("stop"));
  const refused = (code, text) => ({ code, message: expect.stringContaining(text) });
  await expect(model.generate(["a", "he llo ".repeat(99)])).rejects.toMatchObject(refused("BAD_DATA", "Input 1"));
  await expect(model.generate(7)).rejects.toMatchObject(refused("BAD_DATA", "a string or a list of messages"));
  await expect(model.generate("a", { temperature: -1 })).rejects.toMatchObject(refused("BAD_OPTION", "cannot be -1"));
  await expect(model.generate("a", { top_k: 1 })).rejects.toMatchObject(refused("BAD_OPTION", 'mean "topK"'));
  await expect(loadModel({ ...small, prompt: "a" })).rejects.toMatchObject(refused("BAD_OPTION", '"prompt"'));
  await expect(model.generate("a", {}, { signal: stop.signal })).rejects.toBe(stop.signal.reason);
  expect(await model.generate("a")).not.toBe("");
});

it("frees its tensors when it is disposed, even in the middle of a call", async () => {
  await once({ ...small, prompt: "hello" });
  const before = bridge().liveTensors();
  const model = await loadModel(small);
  expect(bridge().liveTensors()).toBeGreaterThan(before);
  const calls = [model.generate("hello", {}, { onProgress: () => model.dispose() }), model.generate("a")];
  for (const { reason } of await Promise.allSettled(calls)) expect(reason.code).toBe("DISPOSED");
  await expect(model.generate("a")).rejects.toMatchObject({ code: "DISPOSED" });
  expect(bridge().liveTensors()).toBe(before);
  model.dispose();
});
