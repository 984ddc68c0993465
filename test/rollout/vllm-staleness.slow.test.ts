/** Sampling ahead of training, against the loopback mock. */
import { readdirSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { expect, it, vi } from "vitest";
import { train } from "../../src/index.js";
import { paths } from "../../src/rollout/tree.js";
import { sum } from "../../src/util/numbers.js";
import { fixture, lines, scratch } from "../support/files.js";
import { load, sequenceLogProbs } from "../support/models.js";
import { collector, contentOf, letters, smallRun } from "../support/runs.js";
import { isProbe, mockVllm } from "../support/vllm-mock.js";

const served = ({ options }, changes) =>
  smallRun({ ...options, loraR: 2, promptsPerStep: 1, maxStaleness: 1, maxSteps: 3, ...changes });
const SHORT = { maxThoughtTokens: 2, maxAnswerTokens: 2 };
const versionsOf = ({ out }) => lines(out, "rollouts.jsonl").map(({ tree }) => tree.policyVersion);
const rowsOf = ({ out }) => [
  lines(out, "rollouts.jsonl").map(({ step, row }) => [step, row]),
  lines(out, "metrics.jsonl").map(({ epoch }) => epoch),
];
/** The number of updates of the adapter that a request for a step's tree names. */
const versionIn = (path, body) =>
  path === "/v1/completions" && !isProbe(body) && body.logit_bias ? Number(body.model.split("-").at(-1)) : undefined;

it("takes a step's ratios against the earlier weights that sampled it, and cleans up", async () => {
  const [mock, vllmAdapterFolder, model] = [await mockVllm({ logprobs: "raw" }), scratch(), fixture("qwen2", "model")];
  const loss = { beta: 0, tags: "guided", learningRate: 0.05 };
  const run = await train(served(mock, { ...loss, vllmAdapterFolder, saveSteps: 1, saveTotalLimit: 3 }));
  expect(versionsOf(run)).toEqual([0, 0, 1]);
  const policies = await Promise.all([1, 2].map((step) => load({ model, adapter: `${run.out}/checkpoint-${step}` })));
  const { tree } = lines(run.out, "rollouts.jsonl")[2];
  const nodes = paths(tree)
    .filter((path) => path.at(-1).tokens.length > 0)
    .map((path) => {
      const { logprobs, advantage } = path.at(-1);
      const tokens = [...tree.tokens, ...path.flatMap((node) => node.tokens)];
      const [old, present] = policies.map((policy) =>
        sequenceLogProbs(policy, tokens, 1)
          .slice(-logprobs.length)
          .filter((_, i) => logprobs[i] !== null),
      );
      const gaps = present.map((value, i) => value - old[i]);
      const gains = gaps
        .map(Math.exp)
        .map((r) => Math.min(r * advantage, Math.min(Math.max(r, 0.8), 1.28) * advantage));
      return { gaps, loss: -sum(gains) / gains.length / (path.length === 1 ? 3 : 6) };
    });
  const [line, gaps] = [lines(run.out, "metrics.jsonl")[2], nodes.flatMap((node) => node.gaps.map(Math.abs))];
  expect(line["clip_ratio/region_mean"]).toBeGreaterThan(0);
  expect(line.loss).toBeCloseTo(sum(nodes.map((node) => node.loss)), 3);
  expect(line["sampling/sampling_logp_difference/max"]).toBeCloseTo(Math.max(...gaps), 3);
  expect(readdirSync(vllmAdapterFolder)).toEqual([]);
  await vi.waitFor(() => expect(mock.adapters.size).toBe(0));
});

it("ends a step while the server still has the next one's requests, and withdraws them if the run stops", async () => {
  const [stop, vllmAdapterFolder] = [new AbortController(), scratch()];
  const mock = await mockVllm({ fault: (path, body) => (versionIn(path, body) === 1 ? "hang" : undefined) });
  const onMetrics = ({ step }) => step === 2 && stop.abort(new Error("enough"));
  const options = served(mock, { vllmAdapterFolder, learningRate: 1e-5 });
  await expect(train(options, { onMetrics, signal: stop.signal })).rejects.toThrow("enough");
  expect(mock.sentTo("completions").filter(({ model }) => model.endsWith("-1"))).toHaveLength(3);
  expect([versionsOf(options), readdirSync(vllmAdapterFolder)]).toEqual([[0, 0], []]);
});

it("sends the next step's prompts only once this step's trees are whole", async () => {
  const mock = await mockVllm();
  const run = await train(served(mock, { maxSteps: 4 }));
  const prompts = lines(run.out, "rollouts.jsonl").map(({ tree }) => `${tree.tokens},`);
  const steps = mock
    .sentTo("completions")
    .filter((body) => !isProbe(body))
    .map(({ prompt }) => prompts.findIndex((tokens) => `${prompt},`.startsWith(tokens)));
  expect([...new Set(steps)]).toEqual([0, 1, 2, 3]);
  expect(steps).toEqual(steps.toSorted());
});

it.each([
  [{ maxStaleness: 2, maxSteps: 5 }, [0, 0, 0, 1, 2], [0, 0, 2, 2, 2]],
  [{ stepsPerGeneration: 2, maxSteps: 6 }, [0, 0, 1, 1, 3, 3], [0, 0, 2, 2, 3, 3]],
  [{ numIterations: 2, maxSteps: 5 }, [0, 1, 3], [0, 2, 3]],
])("with %j takes the rows of a run that is not stale, also across a resume", async (changes, whole, resumed) => {
  const options = served(await mockVllm(), {
    ...changes,
    thoughts: 2,
    answers: 1,
    validationSplit: 1,
    evalSteps: 2,
    ...SHORT,
  });
  const fresh = await train({ ...options, maxStaleness: 0, out: scratch("fresh") });
  const run = await train({ ...options, out: scratch("whole") });
  expect([versionsOf(run), rowsOf(run)]).toEqual([whole, rowsOf(fresh)]);

  const stop = new AbortController();
  const onMetrics = ({ step }) => step === 2 && stop.abort(new Error("enough"));
  await expect(train(options, { onMetrics, signal: stop.signal })).rejects.toThrow("enough");
  await train({ ...options, resume: true });
  expect([versionsOf(options), rowsOf(options)]).toEqual([resumed, rowsOf(fresh)]);
});

it("resumes without a server, on the prompts that it had ordered", async () => {
  const [options, stop] = [served(await mockVllm(), { maxStaleness: 2 }), new AbortController()];
  await expect(train(options, { onMetrics: () => stop.abort(), signal: stop.signal })).rejects.toThrow();
  const [local, hooks] = [{ ...options, useVllm: false, resume: true }, collector()];
  await train(local, hooks);
  expect(hooks.messages.join()).toMatch(/`maxStaleness`.* without `useVllm/);
  expect([versionsOf(local), rowsOf(local)]).toEqual([[0, 1, 2], rowsOf(await train({ ...local, out: scratch() }))]);
});

it("gives the same run if the server is started again while it holds two adapters", async () => {
  const mock = await mockVllm();
  const changes = { maxStaleness: 2, maxSteps: 5, thoughts: 2, answers: "auto", resampleRounds: 1, ...SHORT };
  const wanted = contentOf(await train(served(mock, changes)));
  const hooks = collector();
  mock.flags.fault = (path, body) => {
    if (versionIn(path, body) === 1) return "hang";
    if (versionIn(path, body) !== 2) return;
    mock.flags.fault = undefined;
    mock.stop();
    setTimeout(50).then(mock.start);
    return "hang";
  };
  expect(contentOf(await train(served(mock, changes), hooks))).toEqual(wanted);
  expect(hooks.messages.join()).toContain("lost the adapter");
});

it("keeps the rewards that are queued for the next step while it scores this one", async () => {
  // One call runs at a time, so those of the step that was sampled beside the first are waiting when the first is scored.
  const task = { ...letters, rewards: { accuracy: (sample) => setTimeout(20, letters.rewards.accuracy(sample)) } };
  expect((await train(served(await mockVllm(), { task, rewardConcurrency: 1, maxSteps: 2 }))).step).toBe(2);
});

it("stops for a server that is exchanged for another model while all its trees are stale", async () => {
  const mock = await mockVllm();
  const onMetrics = ({ step }) => step === 2 && Object.assign(mock.flags, { sharpness: 1.6 });
  await expect(train(served(mock, { maxSteps: 5 }), { onMetrics })).rejects.toThrow("another model");
});
