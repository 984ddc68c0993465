/** Rewards that are models: a sequence classifier in this process, and a judge behind an OpenAI-compatible URL. */
import { once } from "node:events";
import { readFileSync, statSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { json as bodyOf } from "node:stream/consumers";
import { expect, it, onTestFinished, vi } from "vitest";
import { evaluate, score, train } from "../../../src/index.js";
import { edited, fixture, json, lines } from "../../support/files.js";
import { smallRun } from "../../support/runs.js";
import { trainableModelOf, trainingOf } from "../../support/stages.js";

const tokenizerFiles = ["tokenizer.json", "tokenizer_config.json"].map((name) => [
  name,
  readFileSync(fixture("qwen2/model", name)),
]);
const rewardModel = () => edited(fixture("episodes/judge"), Object.fromEntries(tokenizerFiles));

it("gives a reward model's first logit, as Transformers does", async () => {
  const cases = json(fixture("episodes/expected.json")).reward;
  const predictions = cases.map(({ completion }, row) => ({ row, completion }));
  const options = { data: cases.map(({ prompt }) => ({ prompt })), predictions, think: false };
  const { samples } = await score({ ...options, rewardFuncs: [rewardModel()], rewardWeights: [2] });
  expect(samples).toHaveLength(6);
  for (const [i, { reward, rewards }] of samples.entries()) {
    expect(rewards.copy).toBeCloseTo(cases[i].score, 3);
    expect(reward).toBe(2 * rewards.copy);
  }
  await expect(score({ ...options, rewardFuncs: [fixture("qwen2/model")] })).rejects.toThrow(/not a sequence-class/);
  const withAdapter = edited(rewardModel(), { "adapter_config.json": "{}" });
  await expect(score({ ...options, rewardFuncs: [withAdapter] })).rejects.toThrow(/holds an adapter/);
});

it("trains on a reward model beside the task's rewards", async () => {
  const { out } = await train(smallRun({ rewardFuncs: [rewardModel()], maxSteps: 1 }));
  expect(lines(out, "metrics.jsonl")[0]["rewards/copy/std"]).toBeGreaterThan(0);
});

it("counts a reward model's weights in the memory plan", async () => {
  vi.spyOn(process.memoryUsage, "rss").mockReturnValue(0);
  onTestFinished(() => void vi.restoreAllMocks());
  // With trees this large, the policy's own work sets the peak, and not the reward model's forward pass.
  const large = { thoughts: 64, answers: 16, maxThoughtTokens: 768, maxAnswerTokens: 256 };
  const peakOf = async (changes) => {
    const inputs = await trainingOf("train", smallRun({ ...large, ...changes }), {});
    using session = await trainableModelOf(inputs);
    return session.memory.estimate.peak;
  };
  const added = (await peakOf({ rewardFuncs: [rewardModel()] })) - (await peakOf({}));
  // The file holds bfloat16, which stays so for our kernels and is widened without them.
  expect(added / statSync(fixture("episodes/judge/model.safetensors")).size).toBeOneOf(
    [1, 2].map((times) => expect.closeTo(times, 0.5)),
  );
  const { model, task, data } = smallRun();
  await expect(evaluate({ model, task, data, rewardFuncs: [rewardModel()], memoryGb: 0.1 })).rejects.toThrow(
    /for the weights; \d+ MB for reward models/,
  );
});

it("asks a chat model for a grade, again when it is busy, and abstains if it gives none", async () => {
  const seen = [];
  const server = createServer(async (request, response) => {
    const { model, messages } = await bodyOf(request);
    seen.push([request.url, request.headers.authorization, model]);
    if (seen.length === 1) return response.writeHead(429, { "retry-after": "0" }).end();
    const content = `It says "${JSON.parse(messages[1].content)[1].content}".`.replace('10".', '10". **Grade:** 3');
    response.end(JSON.stringify({ choices: [{ message: { role: "assistant", content } }] }));
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  onTestFinished(() => {
    vi.unstubAllEnvs();
    server.close().closeAllConnections();
  });
  vi.stubEnv("OPENAI_BASE_URL", `http://127.0.0.1:${server.address().port}/v1/`);
  vi.stubEnv("OPENAI_API_KEY", "key");
  vi.stubEnv("JUDGE_MODEL", "large");
  const task = join(import.meta.dirname, "../../../examples/chat-judge.ts");
  const predictions = ["Grade: 10", "Lima"].map((completion) => ({ row: 0, completion }));
  const { samples } = await score({ task, data: [{ question: "Peru's capital?" }], predictions });
  expect(samples.map(({ reward }) => reward)).toEqual([0.3, null]);
  expect(seen).toEqual(Array(3).fill(["/v1/chat/completions", "Bearer key", "large"]));
});
