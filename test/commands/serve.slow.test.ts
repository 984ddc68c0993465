/** `serve` on real forward passes. */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import sharp from "sharp";
import { request } from "undici";
import { expect, it, onTestFinished, vi } from "vitest";
import { generate, serve, train } from "../../src/index.js";
import { RunningBatch } from "../../src/rollout/running-batch.js";
import { range } from "../../src/util/numbers.js";
import { clientOf } from "../serve/scripted.js";
import { fixture, scratch } from "../support/files.js";
import { CLI, letters, smallRun } from "../support/runs.js";

const small = { model: fixture("qwen2", "model"), device: "cpu", maxThoughtTokens: 6, maxAnswerTokens: 4 };
const generated = async (options) => (await generate({ prompt: "hello", ...options })).map((one) => one.completion);
const asking = (content, more = {}) => ({ model: "any", messages: [{ role: "user", content }], ...more });
const contents = ({ choices }) => choices.map(({ message }) => message.content);

async function started(options) {
  const server = await serve({ ...options, port: 0 });
  onTestFinished(server.close);
  const client = clientOf(server, options.apiKey);
  return { ...server, client, ask: (content, more) => client.chat.completions.create(asking(content, more)) };
}

it("samples as generate does, with each request's own settings", async () => {
  const { ask, client } = await started(small);
  expect(contents(await ask("hello", { seed: 5, n: 3 }))).toEqual(await generated({ ...small, seed: 5, samples: 3 }));
  const cold = { temperature: 0.5, topK: 5, seed: 1 };
  expect(contents(await ask("hello", { temperature: 0.5, top_k: 5, seed: 1 }))).toEqual(
    await generated({ ...small, ...cold }),
  );
  expect(contents(await ask("hello"))).not.toEqual(contents(await ask("hello")));
  const long = await ask("hello", { temperature: 0, max_tokens: 25 });
  expect(contents(long)).toEqual(await generated({ ...small, temperature: 0, maxAnswerTokens: 19 }));
  expect([long.choices[0].finish_reason, long.usage.completion_tokens]).toEqual(["length", 25]);
  expect((await client.models.list()).data.map(({ id }) => id)).toEqual(["model"]);
});

it("lists log-probabilities that add up, whole and streamed", async () => {
  const { ask, client } = await started(small);
  const options = { temperature: 0, logprobs: true, top_logprobs: 20 };
  const [{ logprobs, message }] = (await ask("hello", options)).choices;
  expect(logprobs.content).toHaveLength(10);
  for (const { token, logprob, top_logprobs: top } of logprobs.content) {
    expect(top[0]).toMatchObject({ token, logprob });
    expect(top.map((one) => one.logprob)).toEqual(top.map((one) => one.logprob).sort((a, b) => b - a));
  }
  // Halving the temperature doubles every difference between log-probabilities.
  const gap = ([{ top_logprobs: top }]) => top[0].logprob - top[19].logprob;
  const cold = await ask("hello", { ...options, temperature: 0.5 });
  expect(gap(cold.choices[0].logprobs.content)).toBeCloseTo(2 * gap(logprobs.content), 4);
  const streamed = await client.chat.completions.stream(asking("hello", options)).finalChatCompletion();
  expect(streamed.choices[0]).toMatchObject({ logprobs, message: { content: message.content } });
});

it("prompts as the run did, with its system prompt and its guided tags", async () => {
  const run = await train(smallRun({ task: { ...letters, system: "The sum is 12." }, tags: "guided", maxSteps: 1 }));
  const { ask } = await started({ model: run.out, device: "cpu" });
  const [content] = contents(await ask("hello", { seed: 3 }));
  expect(content).toMatch(/^<think>.*<\/think><answer>/s);
  expect([content]).toEqual(await generated({ model: run.out, device: "cpu", seed: 3 }));
});

it("shows a vision model inline images, and opens nothing that a request names", async () => {
  const image = scratch("red.png");
  const picture = sharp({ create: { width: 56, height: 56, channels: 3, background: "red" } }).png();
  await picture.toFile(image);
  const bytes = await picture.toBuffer();
  const hits = vi.fn((_, response) => response.end(bytes));
  const decoy = createServer(hits).listen(0, "127.0.0.1");
  onTestFinished(() => decoy.close());
  const options = { ...small, model: fixture("qwen2_5_vl", "model"), temperature: 0 };
  const { ask } = await started(options);
  const show = (url) =>
    ask([
      { type: "image_url", image_url: { url } },
      { type: "text", text: "hello" },
    ]);
  const inline = (file) => `data:image/png;base64,${file.toString("base64")}`;
  // The cut file has a sound header, and fails only when it is decoded.
  const bad = [
    image,
    `file://${image}`,
    `http://127.0.0.1:${decoy.address().port}/a.png`,
    inline(bytes.subarray(0, -40)),
  ];
  const [seen, ...refused] = await Promise.all([inline(bytes), ...bad].map((url) => show(url).catch((error) => error)));
  expect(contents(seen)).toEqual(await generated({ ...options, image }));
  expect(refused.map(({ status }) => status)).toEqual([400, 400, 400, 400]);
  const smuggled = { role: "user", content: "hello", images: [0], files: [image] };
  expect(contents(await ask("", { messages: [smuggled] }))).toEqual(await generated(options));
  expect(hits).not.toHaveBeenCalled();
});

it("refuses by name what it cannot honour", async () => {
  const { ask } = await started({ ...small, maxPromptTokens: 200 });
  const cases = [
    [{ response_format: { type: "json_object" } }, "response_format"],
    [{ presence_penalty: 1 }, "presence_penalty"],
    [{ logit_bias: { 1: 5 } }, "logit_bias"],
    [{ reasoning_effort: "low" }, "reasoning_effort", "unsupported_parameter"],
    [{ temperature: -1 }, "temperature"],
    [{ tool_choice: "required" }, "tool_choice"],
    [{ messages: [{ role: "tool", tool_call_id: "x", content: "" }] }, "messages[0].tool_call_id"],
    [{ messages: [{ role: "user", content: [{ type: "input_audio" }] }] }, "messages[0].content[0].type"],
    [asking("x ".repeat(300), { stream: true }), "messages", "context_length_exceeded"],
    [asking("x ".repeat(3e6)), "messages", "context_length_exceeded"],
    [{ max_tokens: 5000 }, "max_tokens", "context_length_exceeded"],
  ];
  for (const [fields, param, code = "invalid_value"] of cases)
    await expect(ask("hello", fields)).rejects.toMatchObject({
      status: 400,
      type: "invalid_request_error",
      param,
      code,
    });
  await ask("hello", { presence_penalty: 0, logit_bias: {}, stop: null, user: "u", response_format: { type: "text" } });
});

it("refuses web pages, other host names, wrong keys and bad bodies", async () => {
  const { baseURL } = await started({ ...small, apiKey: "secret" });
  async function statusOf(headers, body = JSON.stringify(asking("hello")), path = "chat/completions") {
    const all = { "content-type": "application/json", authorization: "Bearer secret", ...headers };
    const response = await request(`${baseURL}/${path}`, { method: "POST", headers: all, body });
    expect(await response.body.json()).toHaveProperty(response.statusCode === 200 ? "choices" : "error.message");
    return response.statusCode;
  }
  expect(await statusOf({ host: "localhost:1" })).toBe(200);
  for (const headers of [{ origin: "null" }, { "sec-fetch-site": "cross-site" }, { host: "127.0.0.1.example.test" }])
    expect(await statusOf(headers)).toBe(403);
  for (const authorization of ["", "Bearer secre"]) expect(await statusOf({ authorization })).toBe(401);
  for (const headers of [{ "content-type": "text/plain" }, { "content-encoding": "gzip" }])
    expect(await statusOf(headers)).toBe(415);
  for (const body of ["{", "[]"]) expect(await statusOf({}, body)).toBe(400);
  expect(await statusOf({}, " ".repeat(2 ** 24 + 1))).toBe(413);
  expect(await statusOf({}, "{}", "responses")).toBe(404);

  vi.stubEnv("GRPO_MA_API_KEY", "");
  await expect(serve({ model: "/none", host: "0.0.0.0", port: 0 })).rejects.toThrow("set a key in GRPO_MA_API_KEY");
});

it("decodes 200 clients together, among bad requests and clients that leave, as it does each alone", async () => {
  const { ask, client } = await started(small);
  const prompts = range(4).map((i) => `${"The sum is 12. ".repeat(i === 0 ? 100 : 5)}${i}`);
  const alone = [];
  for (const [seed, prompt] of prompts.entries()) alone.push(contents(await ask(prompt, { seed })));
  const passes = vi.spyOn(RunningBatch.prototype, "run");
  async function leave() {
    for await (const _ of await client.chat.completions.create(asking("hello", { stream: true, max_tokens: 4000 })))
      break;
  }
  await Promise.all(
    range(200).map(async (i) => {
      if (i % 10 === 8) await leave();
      else if (i % 10 === 9) await expect(ask("hello", { n: 0 })).rejects.toMatchObject({ status: 400 });
      else expect(contents(await ask(prompts[i % 4], { seed: i % 4 }))).toEqual(alone[i % 4]);
    }),
  );
  // One at a time, the 160 whole responses alone would take 1,600 passes.
  expect(passes.mock.calls.length).toBeLessThan(500);
  await vi.waitFor(async () => {
    passes.mockClear();
    await ask("hello", { max_tokens: 1 });
    expect(passes).toHaveBeenCalledTimes(1);
  });
});

it("ends the requests under way when it is closed", async () => {
  const { client, close, ask } = await started(small);
  const stream = await client.chat.completions.create(
    asking("hello", { stream: true, temperature: 0, max_tokens: 4000 }),
  );
  await close();
  await expect(new Response(stream.toReadableStream()).text()).rejects.toThrow();
  await expect(ask("hello")).rejects.toThrow("Connection error");
});

it("prints its base URL as a command", async () => {
  const child = spawn(process.execPath, [CLI, "serve", "--model", small.model, "--device", "cpu", "--port", "0"]);
  onTestFinished(() => child.kill());
  const printed = String(await once(child.stdout, "data"));
  expect(printed).toMatch(/^http:\/\/127\.0\.0\.1:\d+\/v1\n$/);
  const reply = await clientOf({ baseURL: printed.trim() }).chat.completions.create(asking("hi", { max_tokens: 2 }));
  expect(reply.usage.completion_tokens).toBe(2);
});
