/** A task's `rollout` through every command, with a random model whose vocabulary is full of calls. */
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it, onTestFinished } from "vitest";
import { solve } from "../../examples/agent/agent.js";
import { evaluate, exportModel, generate, inspect, report, serve, sft, train } from "../../src/index.js";
import { leafPaths, leaves } from "../../src/rollout/tree.js";
import { eagerModel, toolModel } from "../support/episodes.js";
import { lines, scratch, storedFloats } from "../support/files.js";
import { largestGap, load, relativeError, sequenceLogProbs } from "../support/models.js";
import { start } from "../support/ranks.js";
import { cli, ROWS, smallCommand, smallRun } from "../support/runs.js";
import { mockVllm } from "../support/vllm-mock.js";
import program from "./program.mjs";

const task = join(import.meta.dirname, "program.mjs");
const SHAPE = { task, maxAnswerTokens: 12, maxThoughtTokens: undefined, maxTurns: 3, branchAfter: ["result"] };
const programRun = (changes) => smallRun({ model: eagerModel(), ...SHAPE, ...changes });

/** A run's trees without what rounding changes, and its last first moments, which hold its gradients. */
function outcomeOf(out, step) {
  const moments = Object.entries(storedFloats(join(out, `checkpoint-${step}/optimizer.safetensors`)));
  return {
    trees: JSON.stringify(lines(out, "rollouts.jsonl"), (key, value) =>
      /logprobs|entropy/.test(key) ? undefined : value,
    ),
    moments: moments.flatMap(([name, values]) => (name.endsWith("exp_avg") ? values : [])),
  };
}

function expectSameRun(out, other, step) {
  const [ours, wanted] = [outcomeOf(out, step), outcomeOf(other, step)];
  expect(ours.trees).toBe(wanted.trees);
  expect(relativeError(ours.moments, wanted.moments)).toBeLessThan(1e-3);
}

it("trains on what it sampled, keeps its steps when the program fails, resumes, and reports", async () => {
  let isBroken = false;
  const rollout = (episode) => (isBroken ? Promise.reject(new Error("no database")) : program.rollout(episode));
  const options = programRun({ task: { ...program, rollout }, validationSplit: 2 });
  const whole = await train(options);
  const [first] = lines(whole.out, "metrics.jsonl");
  expect(first).toMatchObject({ "turns/mean": 3 });
  expect(first["tools/call_frequency"] * first.grad_norm).toBeGreaterThan(0);

  const model = await load({ model: options.model });
  for (const { tree } of lines(whole.out, "rollouts.jsonl").filter(({ step }) => step === 1)) {
    for (const path of leafPaths(tree)) {
      const joined = (field) => [tree, ...path].flatMap((node) => node[field] ?? []);
      for (const { tokens, logprobs } of [
        { tokens: joined("tokens"), logprobs: joined("logprobs") },
        ...path[1].sequences,
      ]) {
        const flat = [null, ...sequenceLogProbs(model, tokens)].slice(-logprobs.length);
        const own = (values) => values.filter((_, i) => logprobs[i] !== null);
        expect(largestGap(own(logprobs), own(flat))).toBeLessThan(1e-4);
      }
    }
  }

  const stopped = { ...options, out: scratch("run") };
  function onMetrics(_, log) {
    isBroken ||= log === "train";
  }
  await expect(train(stopped, { onMetrics })).rejects.toThrow(
    /rollout failed on .*rows\.jsonl.*\d: no database\nSaved step 1/,
  );
  expect(existsSync(join(stopped.out, "checkpoint-1"))).toBe(true);
  isBroken = false;
  expectSameRun((await train({ ...stopped, resume: true })).out, whole.out, 2);

  const page = readFileSync((await report({ folder: whole.out })).report, "utf8");
  for (const text of ["calls add", "result of add", "Sum up"]) expect(page).toContain(text);
  expect(page).not.toContain("<b>7");
});

it("inspects, evaluates and generates, and the program gets the same results through serve", async () => {
  const { model, data, ...options } = programRun({ maxSteps: 1 });
  const { tree, prompt } = await inspect({ model, data, ...options });
  expect(leaves(tree)).toHaveLength(6);
  expect(prompt.text).toMatch(/"name": "add".*<\|im_start\|>assistant\n$/s);
  await expect(sft({ model, data, task, out: scratch("sft") })).rejects.toThrow("sft needs a task with a prompt");

  const { out } = await train({ model, data, ...options });
  const { samples } = await evaluate({ model: out, data, withSamples: true });
  expect(samples.map(({ messages }) => messages[0].content)).toEqual(ROWS.map(({ question }) => question));
  expect((await generate({ model: out, data, temperature: 0 })).map(({ completion }) => completion)).toEqual(
    samples.map(({ completion }) => completion),
  );
  await exportModel({ model: out, out: scratch("merged") });
  const groupRewards = { size: (group) => group.map(() => group.length) };
  const grouped = await inspect({ model, data, ...options, task: { ...program, groupRewards }, thoughts: "auto" });
  expect(new Set(leaves(grouped.tree).map(({ rewards }) => rewards.size))).toEqual(new Set([16]));
  const server = await serve({ model: out, port: 0, temperature: 0 });
  onTestFinished(server.close);
  const served = await Promise.all(ROWS.map((row) => program.rollout({ ...server, row, apiKey: "none" })));
  expect(served).toEqual(samples.map(({ result }) => result));
});

it("gives one process's episodes and gradient on two ranks that divide a tree", async () => {
  const { words, ...options } = smallCommand({ model: eagerModel(), ...SHAPE, maxSteps: 1, promptsPerStep: 1 });
  const { status, stderr } = await start([...words, "--nproc", "2"]).done;
  expect(status, stderr).toBe(0);
  expectSameRun(options.out, (await train({ ...options, threads: undefined, out: scratch("alone") })).out, 1);
});

it("samples on a vLLM server, whose samples are the policy's", async () => {
  const model = eagerModel();
  const mock = await mockVllm({ model, logprobs: "raw" });
  const { out } = await train(programRun({ ...mock.options, model, promptsPerStep: 1 }));
  for (const line of lines(out, "metrics.jsonl")) {
    expect(line["turns/mean"]).toBe(3);
    expect(line["sampling/sampling_logp_difference/max"]).toBeLessThan(1e-3);
  }
});

it("trains the manual's agent, which does not import grpo-ma, and serves the result to the same file", async () => {
  expect(readFileSync("examples/agent/agent.ts", "utf8")).not.toContain("grpo-ma");
  const out = scratch("run");
  const small = ["--model", toolModel(), "--max-steps", 1, "--thoughts", 2, "--eval-rows", 3, "--device", "cpu"];
  const { status, stderr } = cli(["train", "recipes/agent.yaml", ...small, "--out", out]);
  expect(status, stderr).toBe(0);
  const server = await serve({ model: out, port: 0, device: "cpu" });
  onTestFinished(server.close);
  const rows = lines(out, "evaluations/step-1.jsonl");
  const served = await Promise.all(rows.map(({ data }) => solve(data.question, server)));
  expect(served).toEqual(rows.map(({ result }) => result));
  expect(new Set(served).size).toBeGreaterThan(1);
});
