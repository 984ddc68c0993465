/** Against a loopback mock that checks requests by vLLM's schemas. No vLLM server takes part. */
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it, vi } from "vitest";
import { evaluate, train } from "../../src/index.js";
import { paths } from "../../src/rollout/tree.js";
import { LORA_RANKS, serveCommand } from "../../src/rollout/vllm/serve-command.js";
import { VllmServer } from "../../src/rollout/vllm/vllm-server.js";
import { dataFile, fixture, lines, scratch, storedFloats } from "../support/files.js";
import { relativeError } from "../support/models.js";
import { collector, contentOf, letters, ROWS, smallRun } from "../support/runs.js";
import { isProbe, mockVllm, VLLM } from "../support/vllm-mock.js";

const GAP = "sampling/sampling_logp_difference/max";
const served = ({ options }, changes) => smallRun({ ...options, loraR: 2, promptsPerStep: 1, maxSteps: 1, ...changes });
const metricsOf = ({ out }) => lines(out, "metrics.jsonl");
const treesOf = ({ out }) => lines(out, "rollouts.jsonl").map(({ tree }) => tree);

describe("training on a vLLM server", () => {
  it("sends each step's adapter, so that its samples are the policy's, and cleans up", async () => {
    const [mock, vllmAdapterFolder, hooks] = [await mockVllm({ logprobs: "raw" }), scratch(), collector()];
    const changes = { maxSteps: 3, learningRate: 0.05, vllmAdapterFolder };
    const run = await train(served(mock, changes), hooks);
    for (const line of metricsOf(run)) expect(line[GAP]).toBeLessThan(1e-3);
    expect(treesOf(run).map((tree) => tree.policyVersion)).toEqual([0, 1, 2]);
    // The weights have moved by far more than that, so an old adapter would show.
    expect(metricsOf(run)[2].kl).toBeGreaterThan(0.1);
    expect(new Set(mock.sentTo("load_lora_adapter").map(({ lora_name }) => lora_name)).size).toBe(3);
    expect(hooks.messages.filter((message) => message.includes("vLLM"))).toEqual([]);
    expect(readdirSync(vllmAdapterFolder)).toEqual([]);
    await vi.waitFor(() => expect(mock.adapters.size).toBe(0));
  });

  it("asks once for each node, with the ids of all before it", async () => {
    const mock = await mockVllm();
    const [tree] = treesOf(await train(served(mock, { tags: "guided", temperature: 0.8 })));
    const contexts = paths(tree).map((path) => {
      const { tokens, logprobs } = path.at(-1);
      const written = tokens.slice(
        0,
        logprobs.findIndex((logprob) => logprob !== null),
      );
      return String([...tree.tokens, ...path.slice(0, -1).flatMap((node) => node.tokens), ...written]);
    });
    const [probe, ...requests] = mock.sentTo("completions");
    expect([probe.max_tokens, ...new Set(requests.map(({ temperature }) => temperature))]).toEqual([1, 0.8]);
    expect(contexts).toHaveLength(9);
    expect(requests.map(({ prompt }) => String(prompt)).sort()).toEqual(contexts.sort());
    expect(new Set(requests.map(({ seed }) => seed)).size).toBe(9);
  });

  it("resumes in the middle of a reused rollout, on another server, as if it had never stopped", async () => {
    const [first, second] = [await mockVllm({ sharpness: 1.05 }), await mockVllm({ sharpness: 1.05 })];
    const options = served(first, { maxSteps: 3, numIterations: 2, validationSplit: 1, evalSteps: 1, resume: true });
    const whole = await train({ ...options, out: scratch("whole") });
    await train({ ...options, maxSteps: 1 });
    expect(contentOf(await train({ ...options, ...second.options }))).toEqual(contentOf(whole));
    expect(second.sentTo("completions").filter(({ temperature }) => temperature === 0).length).toBeGreaterThan(0);
  });

  it("weights the gradient by the mismatch, unless that is switched off", async () => {
    const mock = await mockVllm({ sharpness: 1.12 });
    const gradient = async (changes) => {
      const { checkpoint } = await train(served(mock, { beta: 0, maxGradNorm: 0, ...changes }));
      const moments = Object.entries(storedFloats(join(checkpoint, "optimizer.safetensors")));
      return moments.flatMap(([name, values]) => (name.endsWith("exp_avg") ? values : []));
    };
    const plain = await gradient({ vllmImportanceSamplingCorrection: false });
    expect(relativeError(await gradient({}), plain)).toBeGreaterThan(0.1);
    const bounds = { vllmImportanceSamplingClipMin: 1.999999, vllmImportanceSamplingClipMax: 2 };
    const doubled = await gradient({ vllmImportanceSamplingMode: "token_truncate", ...bounds });
    expect(
      relativeError(
        doubled,
        plain.map((value) => 2 * value),
      ),
    ).toBeLessThan(1e-4);
  });
});

describe("a server with another model", () => {
  it.each([{}, { vllmImportanceSamplingCorrection: false }])(
    "stops a run with %j before it updates",
    async (changes) => {
      const mock = await mockVllm();
      const options = served(mock, { maxSteps: 2, ...changes });
      const onMetrics = () => Object.assign(mock.flags, { sharpness: 1.6 });
      await expect(train(options, { onMetrics })).rejects.toThrow(
        /a token from the trainer's.*another model.*vllm serve.*Saved step 1/s,
      );
      expect(metricsOf(options)).toHaveLength(1);
    },
  );

  it.each([
    ["top-k", { topK: 2, temperature: 0.7, vllmImportanceSamplingCorrection: false }],
    ["dropout", { loraDropout: 0.9, adapter: fixture("qwen2", "adapter"), loraR: undefined }],
  ])("is not suspected of a gap that %s explains", async (_, changes) => {
    const [line] = metricsOf(await train(served(await mockVllm(), changes)));
    expect(line["sampling/sampling_logp_difference/mean"]).toBeGreaterThan(0.15);
  });

  it.each(["org/other", "/elsewhere/model"])("is refused by its name, %s, in training and in eval", async (name) => {
    const mock = await mockVllm({ name });
    const refusal = new RegExp(`serves ${name}, and not .*--served-model-name`);
    await expect(train(served(mock))).rejects.toThrow(refusal);
    const options = { ...mock.options, model: fixture("qwen2", "model"), task: letters, data: dataFile(ROWS) };
    await expect(evaluate(options)).rejects.toThrow(refusal);
    expect(mock.sentTo("completions")).toEqual([]);
  });
});

describe("eval", () => {
  const source = { model: fixture("qwen2", "model"), device: "cpu", maxThoughtTokens: 6, maxAnswerTokens: 4 };

  it.each([
    ["with an adapter", { adapter: fixture("qwen2", "adapter") }, {}],
    ["of the base model, with guided tags", { tags: "guided" }, {}],
    ["from a server that stops early", {}, { stopsAfter: 2 }],
  ])("gives the local sampler's greedy responses %s", async (_, changes, flags) => {
    const options = { ...source, ...changes, task: letters, data: dataFile(ROWS.slice(0, 2)), withSamples: true };
    const mock = await mockVllm(flags);
    expect(await evaluate({ ...options, ...mock.options })).toEqual(await evaluate(options));
    expect(mock.sentTo("completions").length).toBeGreaterThanOrEqual(4);
  });
});

it("ends a node with the token that completes its text, even if the server runs past it", async () => {
  const mock = await mockVllm();
  const vllmServerBaseUrl = `${mock.options.vllmServerBaseUrl}/v1/`;
  const sample = async () =>
    treesOf(await train(served(mock, { vllmServerBaseUrl, breaks: "e=1", maxThoughtTokens: 20 })));
  const wanted = await sample();
  const ended = wanted[0].children.filter(({ finish, tokens }) => finish === "tag" && tokens.length < 20);
  expect([ended.length > 0, ended.every(({ text }) => /^[^e]*e\w*$/.test(text))]).toEqual([true, true]);
  expect(mock.sentTo("completions")[0].stop).toEqual(["e"]);
  mock.flags.ignoresStop = true;
  expect(await sample()).toEqual(wanted);
});

describe("a server in trouble", () => {
  const once = (action) => {
    let seen = 0;
    return (path, body) => (path === "/v1/completions" && !isProbe(body) && ++seen === 5 ? action() : undefined);
  };

  it.each([
    ["is busy", () => [503, {}]],
    ["hangs", () => "hang"],
    [
      "is started again",
      (mock) => {
        mock.stop();
        setTimeout(mock.start, 100);
        return "hang";
      },
    ],
  ])("changes nothing if it %s", async (_, fault) => {
    const mock = await mockVllm();
    const wanted = treesOf(await train(served(mock)));
    mock.flags.fault = once(() => fault(mock));
    const vllmServerTimeout = _ === "hangs" ? 0.5 : 20;
    expect(treesOf(await train(served(mock, { vllmServerTimeout })))).toEqual(wanted);
  });

  it("is waited for at the start, and if it stays down the run saves and gives the command", async () => {
    const mock = await mockVllm();
    mock.stop();
    let waits = 0;
    const onProgress = ({ message }) => /waits up to/.test(message) && ++waits === 1 && mock.start();
    const run = train(served(mock, { maxSteps: 2, vllmServerTimeout: 1 }), { onProgress, onMetrics: mock.stop });
    await expect(run).rejects.toThrow(/did not answer for 1 s.*vllm serve .*--max-lora-rank 8 .*Saved step 1/s);
  });

  it("does not hold up a caller who stops the run", async () => {
    const stop = new AbortController();
    const mock = await mockVllm({ fault: once(() => stop.abort(new Error("enough")) ?? "hang") });
    await expect(train(served(mock), { signal: stop.signal })).rejects.toThrow("enough");
  });

  it("gets its adapter from another call if the one that was sending it is aborted", async () => {
    const stop = new AbortController();
    const fault = (path) => (path.includes("lora") && !stop.signal.aborted ? (stop.abort() ?? "hang") : undefined);
    const mock = await mockVllm({ fault });
    using server = new VllmServer({ ...mock.options, vllmServerTimeout: 20 }, { repository: { id: "" } }, () => {});
    const [request, adapter] = [
      { prompt: [1], max_tokens: 2, temperature: 0 },
      { name: "a", path: fixture("qwen2", "adapter") },
    ];
    const signals = [stop.signal, new AbortController().signal];
    const [aborted, kept] = await Promise.allSettled(
      signals.map((signal) => server.complete(request, adapter, signal)),
    );
    expect([aborted.status, kept.value.tokens.length]).toEqual(["rejected", 2]);
  });

  it.each([
    [{ enableLora: false }, {}, "without --enable-lora"],
    [{ allowsUpdating: false }, {}, "UPDATING=1. With --data-parallel-size, it also needs --api-server-count 1"],
    [{ maxLoraRank: 1 }, {}, "too low a --max-lora-rank"],
    [{ isElsewhere: true }, {}, "`vllmAdapterFolder`"],
    [{ maxModelLen: 8 }, {}, "Give it a --max-model-len of at least"],
    [{ key: "sesame" }, {}, "VLLM_API_KEY"],
    [{ logprobs: "raw" }, { temperature: 0.7 }, "--logprobs-mode processed_logprobs"],
    [{}, { topK: 5 }, "--logprobs-mode raw_logprobs"],
    [
      { fault: (path) => (path === "/v1/completions" ? [200, { choices: [{ text: "a" }] }] : undefined) },
      {},
      "too old",
    ],
  ])("that was started with %j gets the right command", async (flags, changes, cause) => {
    const error = await train(served(await mockVllm(flags), changes)).catch((thrown) => thrown);
    expect(error.message).toContain(cause);
    expect(error.message).toMatch(/\n {2}VLLM_ALLOW_RUNTIME_LORA_UPDATING=1 vllm serve \S+ --port \d+ --enable-lora/);
  });

  it("gets its key, may give raw log-probabilities at temperature 1, and may name the model by a relative path", async () => {
    vi.stubEnv("VLLM_API_KEY", "sesame");
    const mock = await mockVllm({ key: "sesame", logprobs: "raw", name: "./qwen2/model/" });
    const run = await train(served(mock, { topK: 5 })).finally(vi.unstubAllEnvs);
    expect(metricsOf(run)[0][GAP]).toBeLessThan(1e-4);
  });
});

it.each([
  [{ usePeft: false, loraR: undefined }, "`usePeft: false`"],
  [{ topP: 0.9, temperature: 0.7 }, "`vllmImportanceSamplingCorrection: false`"],
  [{ temperature: 2.5 }, "`temperature` of at most 2"],
  [{ vllmImportanceSamplingClipMin: 3 }, "must be below"],
  [{ vllmServerBaseUrl: "localhost:8000" }, "such as http://localhost:8000"],
  [
    { model: fixture("qwen2_5_vl", "model"), data: fixture("images/rows.jsonl"), trainVisionTower: true },
    "adapter on the vision tower",
  ],
])("refuses %j before it asks the server", async (changes, message) => {
  const mock = await mockVllm();
  await expect(train(served(mock, changes))).rejects.toThrow(message);
  expect(mock.sentTo("models")).toEqual([]);
});

it("writes a command with a rank that vLLM takes, and the model's name as one word", () => {
  expect(LORA_RANKS).toEqual(VLLM.loraRanks);
  expect(
    serveCommand({ repository: { id: "/my models/it's", commit: "abc" }, loraRank: 48 }, "https://host"),
  ).toContain("vllm serve '/my models/it'\\''s' --revision abc --enable-lora --max-lora-rank 64 ");
});

it("writes a command that keeps a server on this machine off the network", () => {
  const hostOf = (url) => serveCommand({ repository: { id: "m" } }, url).match(/--host (.*)/)?.[1];
  const urls = ["http://localhost:8000", "http://127.0.0.1", "http://[::1]:1", "http://gpu-box:8000"];
  expect(urls.map(hostOf)).toEqual(["localhost", "127.0.0.1", "::1", undefined]);
});
