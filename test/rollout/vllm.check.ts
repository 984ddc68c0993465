/** Trains against a real vLLM server on the CPU. `npm run check:vllm` runs every case, and `-- -t NAME` those that match. */
import { mkdtempSync, readdirSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, describe, expect, it, onTestFinished } from "vitest";
import { evaluate, train } from "../../src/index.js";
import { openModel } from "../../src/model/hub/model.js";
import { leafPaths } from "../../src/rollout/tree.js";
import { silent } from "../../src/util/events.js";
import { mean, range } from "../../src/util/numbers.js";
import { eagerModel } from "../support/episodes.js";
import { dataFile, fixture, lines, scratch } from "../support/files.js";
import { largestGap, load, sequenceLogProbs } from "../support/models.js";
import { start } from "../support/ranks.js";
import { byPart, collector, letters, ROWS, smallCommand, smallRun } from "../support/runs.js";
import { mockVllm } from "../support/vllm-mock.js";
import { MAX_MODEL_LEN, realVllm, widened, writeRandomWeights } from "../support/vllm-real.js";

const folder = mkdtempSync(join(tmpdir(), "grpo-ma-"));
afterAll(() => rmSync(folder, { recursive: true, force: true }));

const metricsOf = ({ out }) => lines(out, "metrics.jsonl");
const treesOf = ({ out }) => lines(out, "rollouts.jsonl").map(({ tree }) => tree);

function expectGapBelow(most, run, name) {
  const gap = Math.max(...metricsOf(run).map((line) => line["sampling/sampling_logp_difference/max"]));
  console.log(`${name}: a token's log-probabilities differ by at most ${gap.toPrecision(2)}.`);
  expect(gap).toBeLessThan(most);
}

/** Checks that each tree has the log-probabilities of the checkpoint that it names, and gives those names. */
async function checkedVersions(run, model) {
  for (const tree of treesOf(run)) {
    const adapter = tree.policyVersion > 0 ? join(run.out, `checkpoint-${tree.policyVersion}`) : undefined;
    const policy = await load({ model, adapter });
    for (const path of leafPaths(tree)) {
      const theirs = path.flatMap((node) => node.logprobs);
      const ours = sequenceLogProbs(
        policy,
        [tree, ...path].flatMap((node) => node.tokens),
      ).slice(-theirs.length);
      expect(
        largestGap(
          ours,
          theirs.map((logprob, i) => logprob ?? ours[i]),
        ),
      ).toBeLessThan(1e-3);
    }
  }
  return treesOf(run).map((tree) => tree.policyVersion);
}

/** Gives the status and the parsed answer of one request. */
async function post({ options }, path, body) {
  const request = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`${options.vllmServerBaseUrl}${path}`, request);
  const text = await response.text();
  return { status: response.status, answer: text.startsWith("{") ? JSON.parse(text) : text };
}

/** Checks that the server's answer has all that the mock's has: its numbers within rounding, and its words at the start. */
async function expectAsMock(server, mock, path, body) {
  const loosely = (value) => {
    if (typeof value === "number") return expect.closeTo(value, 3);
    if (typeof value === "string") return expect.stringContaining(value.replace(/\.$/, ""));
    if (Array.isArray(value)) return value.map(loosely);
    return (
      value &&
      Object.fromEntries(Object.entries(value).flatMap(([key, part]) => (key === "text" ? [] : [[key, loosely(part)]])))
    );
  };
  expect
    .soft(await post(server, path, body), JSON.stringify(body).slice(0, 300))
    .toMatchObject(loosely(await post(mock, path, body)));
}

describe("a random Qwen2", () => {
  const model = join(folder, "qwen2");
  let started = null;
  async function textServer() {
    const needs = { repository: { id: model }, loraRank: 8, adapters: 3, logprobs: "raw" };
    started ??= widened(eagerModel(), model).then(() => realVllm("text", needs));
    return started;
  }
  afterAll(async () => (await started)?.stop());
  const kept = { saveSteps: 1, saveTotalLimit: 10 };
  const served = async (changes) => ({
    ...(await textServer()).options,
    model,
    loraR: 2,
    learningRate: 0.01,
    ...changes,
  });
  const evaluated = { model, task: letters, device: "cpu", maxThoughtTokens: 6, maxAnswerTokens: 4, withSamples: true };

  it("text: samples from each step's weights, and evaluates as the local sampler does", async () => {
    const run = await train(smallRun(await served({ maxSteps: 3, tags: "guided" })));
    expectGapBelow(1e-3, run, "Text");
    // The weights have moved by far more than that, so an old adapter would show.
    expect(metricsOf(run)[2].kl).toBeGreaterThan(0.01);
    const options = { ...evaluated, adapter: run.checkpoint, data: dataFile(ROWS) };
    expect(await evaluate({ ...options, ...(await textServer()).options })).toEqual(await evaluate(options));
  });

  it("tools: samples episodes of several turns", async () => {
    const task = { task: fixture("episodes/task.mjs"), maxTurns: 3, maxResultTokens: 100, branchAfter: ["result"] };
    const shape = { think: false, maxThoughtTokens: undefined, maxAnswerTokens: 12, thoughts: 8, promptsPerStep: 1 };
    const run = await train(smallRun(await served({ ...task, ...shape })));
    expect(JSON.stringify(treesOf(run))).toContain('"role":"tool"');
    expectGapBelow(1e-3, run, "Tools");
  });

  it("staleness: samples from several steps' weights at once, on two ranks, and resumes", async () => {
    const vllmAdapterFolder = scratch();
    const { words, ...options } = smallCommand(
      await served({ maxStaleness: 2, maxSteps: 6, vllmAdapterFolder, ...kept }),
    );
    const stop = new AbortController();
    const onMetrics = ({ step }) => step === 2 && stop.abort(new Error("enough"));
    await expect(train({ ...options, threads: undefined }, { onMetrics, signal: stop.signal })).rejects.toThrow(
      "enough",
    );
    const { status, stderr } = await start([...words, "--nproc", "2", "--resume"]).done;
    expect(status, stderr).toBe(0);
    expect(await checkedVersions(options, model)).toEqual([0, 0, 2, 2, 2, 3].flatMap((version) => [version, version]));
    expect(readdirSync(vllmAdapterFolder)).toEqual([]);
  });

  it.runIf(process.env.GRPO_MA_TEST_LARGE)("learning: gets as far with staleness as without", async () => {
    // The prompt names the kind of letter to start with. A model that does not read it can earn at most 0.5.
    const kinds = { "a-z": /^[a-z]/, "A-Z": /^[A-Z]/ };
    const accuracy = ({ completion, row }) => Number(kinds[row.kind].test(completion));
    const task = { sections: [], prompt: (row) => row.kind, rewards: { accuracy } };
    const shape = { thoughts: 16, answers: undefined, maxThoughtTokens: undefined, maxAnswerTokens: 2 };
    const data = dataFile(Object.keys(kinds).map((kind) => ({ kind })));
    const given = await served({ task, data, ...shape, beta: 0, loraR: 8, learningRate: 3e-3, maxSteps: 40 });
    const ends = [[], [], []];
    for (const seed of range(5, 1)) {
      for (const maxStaleness of range(ends.length)) {
        const rewards = metricsOf(await train(smallRun({ ...given, seed, maxStaleness }))).map(({ reward }) => reward);
        const byTen = range(4).map((i) => mean(rewards.slice(10 * i, 10 * i + 10)));
        console.log(
          `Seed ${seed}, staleness ${maxStaleness}, reward by ten steps: ${byTen.map((value) => value.toFixed(2))}`,
        );
        ends[maxStaleness].push(byTen[3]);
      }
    }
    for (const stale of ends.slice(1)) expect(mean(stale)).toBeGreaterThan(mean(ends[0]) - 0.1);
  });

  it.each([
    ["too high a rank", { loraR: 16 }, /too low a --max-lora-rank \(status 500/],
    ["too short a context", { maxThoughtTokens: MAX_MODEL_LEN }, /takes 1024 tokens.*--max-model-len of at least/],
    ["the wrong log-probabilities", { temperature: 0.7 }, /gives raw log-probabilities/],
    [
      "an adapter on lm_head",
      { loraTargetModules: ["q_proj", "lm_head"] },
      /(could not load|ignores) the adapter.*lm_head/,
    ],
    ["another model's name", { model: fixture("qwen2", "model") }, /serves .*, and not .*--served-model-name/],
  ])("faults: names %s", async (_, changes, message) => {
    await expect(train(smallRun(await served(changes)))).rejects.toThrow(message);
  });

  it("faults: stops for other weights under the model's name", async () => {
    const options = smallRun(await served());
    await writeRandomWeights(model, 1);
    onTestFinished(() => writeRandomWeights(model, 0));
    await expect(train(options)).rejects.toThrow("It is running another model");
  });

  it("mock: answers as the server does", async () => {
    const server = await textServer();
    const mock = await mockVllm({
      model,
      logprobs: "raw",
      maxLoraRank: 8,
      maxModelLen: MAX_MODEL_LEN,
      enableScaleOut: false,
    });
    const adapterOf = async (loraR) =>
      (await train(smallRun({ model, loraR, maxSteps: 1, learningRate: 0.01 }))).checkpoint;
    const adapter = { lora_name: "adapter", lora_path: await adapterOf(2) };
    const greedy = {
      model,
      prompt: [20, 21, 22],
      max_tokens: 8,
      temperature: 0,
      logprobs: 0,
      return_token_ids: true,
      ignore_eos: true,
    };
    const [first] = (await post(mock, "/v1/completions", greedy)).answer.choices[0].token_ids;
    for (const [path, body] of [
      ["/v1/completions", greedy],
      ["/v1/completions", { ...greedy, logit_bias: { [first]: -100 } }],
      ["/v1/completions", { ...greedy, stop_token_ids: [first] }],
      ["/v1/completions", { ...greedy, allowed_token_ids: [68], stop: ["ee"] }],
      ["/v1/completions", { ...greedy, temperature: 2.5 }],
      ["/v1/completions", { ...greedy, prompt: Array(MAX_MODEL_LEN - 7).fill(20) }],
      ["/v1/completions", { ...greedy, prompt: Array(MAX_MODEL_LEN + 1).fill(20) }],
      ["/v1/completions", { ...greedy, model: "adapter" }],
      ["/v1/load_lora_adapter", adapter],
      ["/v1/load_lora_adapter", adapter],
      ["/v1/completions", { ...greedy, model: "adapter" }],
      ["/v1/unload_lora_adapter", { lora_name: "adapter" }],
      ["/v1/unload_lora_adapter", { lora_name: "adapter" }],
      ["/v1/load_lora_adapter", { ...adapter, lora_path: scratch("absent") }],
      ["/v1/load_lora_adapter", { ...adapter, lora_path: await adapterOf(16) }],
      ["/inference/v1/generate", { model, token_ids: [20], sampling_params: {} }],
    ])
      await expectAsMock(server, mock, path, body);
  });

  it("restart: outlives a server that is killed while it samples ahead, and comes back with room for one adapter", async () => {
    const [server, hooks] = [await textServer(), collector()];
    const options = smallRun(await served({ maxStaleness: 2, maxSteps: 12, vllmServerTimeout: 600, ...kept }));
    const stop = new AbortController();
    const outages = () => hooks.messages.filter((message) => /is not answering/.test(message)).length;
    function onProgress(event) {
      hooks.onProgress(event);
      if (!/is not answering/.test(event.message)) return;
      if (outages() === 1) server.start({ adapters: 1 }).catch((error) => stop.abort(error));
      else stop.abort(new Error("a second outage"));
    }
    const onMetrics = async ({ step }) => (step === 2 || step === 7) && (await server.stop());
    await expect(train(options, { onProgress, onMetrics, signal: stop.signal })).rejects.toThrow("a second outage");
    const versions = (await checkedVersions(options, model)).filter((_, i) => i % 2 === 0);
    expect(versions.slice(0, 7)).toEqual([0, 0, 0, 1, 2, 3, 4]);
  });
});

describe("images", () => {
  const rows = (...images) =>
    dataFile(
      images.map((names) => ({ question: "What is this?", images: names.map((name) => fixture("images", name)) })),
    );
  async function visionServer(name, model, limits) {
    const { repository, architecture } = await openModel(model, undefined, silent);
    const { processorKwargs } = architecture.vision.plan({ width: 100, height: 100 }, limits);
    const server = await realVllm(name, {
      repository,
      loraRank: 8,
      adapters: 2,
      logprobs: "raw",
      vision: { processorKwargs },
    });
    onTestFinished(server.stop);
    return server;
  }

  it("of the pretrained SmolVLM, in tiles", async () => {
    const [model, limits] = ["HuggingFaceTB/SmolVLM-256M-Instruct", { maxPixels: 1024 ** 2 }];
    const { options } = await visionServer("smolvlm", model, limits);
    const shape = { data: rows(["wide.png"]), thoughts: 2, answers: 2, promptsPerStep: 1, beta: 0, tags: "guided" };
    const given = { ...options, model, ...limits, ...shape, task: byPart("completion"), loraR: 2 };
    const run = await train(smallRun(given));
    expect(metricsOf(run)[0].grad_norm).toBeGreaterThan(0);
    expectGapBelow(0.05, run, "SmolVLM");
    await expect(train(smallRun({ ...given, maxPixels: 512 ** 2 }))).rejects.toThrow(
      /other tokens.*"longest_edge":512/s,
    );
  });

  it("of a random Qwen2.5-VL, two in a prompt, and on the mock", async () => {
    const [model, limits] = [
      await widened(fixture("qwen2_5_vl", "model"), join(folder, "qwen2_5_vl")),
      { maxPixels: 4 * 31360 },
    ];
    const server = await visionServer("qwen2_5_vl", model, limits);
    const data = rows(["large.png"], ["tiny.png", "turned.jpg"]);
    const run = await train(smallRun({ ...server.options, model, ...limits, data, loraR: 2, learningRate: 0.01 }));
    expectGapBelow(1e-3, run, "Qwen2.5-VL");
    const options = { model: run.out, task: letters, data, withSamples: true };
    expect(await evaluate({ ...options, ...server.options })).toEqual(await evaluate(options));

    const mock = await mockVllm({ model, logprobs: "raw", ...limits });
    await evaluate({ ...options, ...mock.options });
    for (const { path, ...body } of mock.sentTo("generate")) await expectAsMock(server, mock, path, { ...body, model });
  });
});
