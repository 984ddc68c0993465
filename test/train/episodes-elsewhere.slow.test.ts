/** Episodes on several ranks, and on a loopback mock of a vLLM server. */
import { join } from "node:path";
import { expect, it } from "vitest";
import { sft, train } from "../../src/index.js";
import { eagerModel } from "../support/episodes.js";
import { fixture, lines, scratch, storedFloats } from "../support/files.js";
import { relativeError } from "../support/models.js";
import { start } from "../support/ranks.js";
import { smallCommand, smallRun } from "../support/runs.js";
import { mockVllm } from "../support/vllm-mock.js";

const EPISODES = {
  task: fixture("episodes/task.mjs"),
  maxTurns: 3,
  maxResultTokens: 200,
  maxSteps: 1,
  promptsPerStep: 1,
};

it("gives one process's episodes and gradient on two ranks that divide a tree, and sft learns from them", async () => {
  const shape = { branchAfter: ["thought", "result"], maxGradNorm: 0 };
  const { words, ...options } = smallCommand({ model: eagerModel(), ...EPISODES, ...shape });
  const { status, stderr } = await start([...words, "--nproc", "2"]).done;
  expect(status, stderr).toBe(0);
  const alone = await train({ ...options, threads: undefined, out: scratch("alone") });
  const [ours, wanted] = [options.out, alone.out].map((out) => ({
    trees: JSON.stringify(lines(out, "rollouts.jsonl"), (key, value) =>
      /logprobs|entropy/.test(key) ? undefined : value,
    ),
    moments: Object.entries(storedFloats(join(out, "checkpoint-1/optimizer.safetensors"))).flatMap(([name, values]) =>
      name.endsWith("exp_avg") ? values : [],
    ),
  }));
  expect(wanted.trees).toContain('{\\"total\\":');
  expect(ours.trees).toBe(wanted.trees);
  expect(relativeError(ours.moments, wanted.moments)).toBeLessThan(1e-4);

  const { model, task, data } = options;
  const taught = await sft({ model, task, data, fromRun: alone.out, out: scratch("sft"), maxSteps: 1 });
  expect(lines(taught.out, "metrics.jsonl")[0].loss).toBeGreaterThan(0);
});

it("sends a server each turn's whole context as ids, so that its samples are the policy's", async () => {
  const model = eagerModel();
  const mock = await mockVllm({ model, logprobs: "raw" });
  const shape = {
    think: false,
    maxThoughtTokens: undefined,
    maxAnswerTokens: 12,
    branchAfter: ["result"],
    thoughts: 8,
  };
  const { out } = await train(smallRun({ ...mock.options, model, ...EPISODES, ...shape }));
  const [line] = lines(out, "metrics.jsonl");
  expect(line["turns/mean"]).toBeGreaterThan(1);
  expect(line["sampling/sampling_logp_difference/max"]).toBeLessThan(1e-3);
});
