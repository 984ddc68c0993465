import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { bridge } from "../../src/engine/tensor/bridge.js";
import { evaluate, exportModel, train } from "../../src/index.js";
import { paths } from "../../src/rollout/tree.js";
import { mean } from "../../src/util/numbers.js";
import { dataFile, fixture, json, lines, scratch, storedFloats } from "../support/files.js";
import { largestGap, load, relativeError, sequenceLogProbs, tensorsOf } from "../support/models.js";
import { collector, letters, ROWS, smallRun } from "../support/runs.js";
import { adapterOf, expectRewardToRise } from "./learning.js";

const metricsOf = async (options) => lines((await train(options)).out, "metrics.jsonl");

describe("training", () => {
  it("raises the reward", () => expectRewardToRise());

  it("writes the run folder", async () => {
    const result = await train(
      smallRun({ maxSteps: 4, evalData: dataFile(ROWS), evalSteps: 2, saveSteps: 3, loraR: 4 }),
    );
    const { out, evaluations, best } = result;
    expect(json(out, "config.json")).toMatchObject({
      formatVersion: 1,
      thoughts: 3,
      beta: 0.04,
      loraAlpha: 8,
      maxSteps: 4,
    });
    expect(evaluations).toEqual(lines(out, "eval.jsonl"));
    expect(evaluations.map((line) => line.step)).toEqual([0, 2, 4]);
    expect(best.value).toBe(Math.max(evaluations[1].accuracy, evaluations[2].accuracy));
    for (const folder of [best.checkpoint, join(out, "checkpoint-3"), join(out, "checkpoint-4")]) {
      expect(json(folder, "adapter_config.json")).toMatchObject({ r: 4, peft_type: "LORA" });
    }
    const metrics = lines(out, "metrics.jsonl");
    expect(metrics.map((line) => line.step)).toEqual([1, 2, 3, 4]);
    const documented = [...readFileSync("docs/run-folder.md", "utf8").matchAll(/`([^`\n]+)`/g)].map(
      (match) => match[1],
    );
    for (const [name, value] of Object.entries(metrics[3])) {
      expect(Number.isFinite(value), name).toBe(true);
      expect(documented).toContain(name.replace("/accuracy/", "/NAME/"));
    }
    const rollouts = lines(out, "rollouts.jsonl");
    expect(rollouts.map((line) => line.step)).toEqual([1, 1, 2, 2, 3, 3, 4, 4]);
    const [thought] = rollouts[0].tree.children;
    expect(thought.value).toBeCloseTo(mean(thought.children.map((answer) => answer.reward)), 12);
    expect(Object.keys(thought.children[0])).toEqual(
      expect.arrayContaining(["tokens", "logprobs", "text", "advantage", "rewards"]),
    );
    expect((await evaluate({ model: out, task: letters, data: dataFile(ROWS), device: "cpu" })).metrics.accuracy).toBe(
      best.value,
    );
  });

  it("keeps the newest checkpoints and the best under a limit", async () => {
    let calls = 0;
    const task = { ...letters, metrics: () => ({ error: [5, 4, 1, 3, 2, 2][calls++] }) };
    const best = { metricForBestModel: "error", greaterIsBetter: false, evalData: dataFile(ROWS), evalSteps: 1 };
    const { out } = await train(smallRun({ task, maxSteps: 5, saveSteps: 1, saveTotalLimit: 2, ...best }));
    expect(readdirSync(out).filter((name) => name.startsWith("checkpoint"))).toEqual(
      [2, 4, 5].map((step) => `checkpoint-${step}`),
    );
    expect(json(out, "best.json")).toMatchObject({ checkpoint: "checkpoint-2", value: 1 });
  });

  it("records log-probabilities that a flat sequence has too", async () => {
    const { out } = await train(smallRun({ temperature: 0.5, topK: 2, maxSteps: 1 }));
    const model = await load({ model: fixture("qwen2", "model") });
    const [{ tree }] = lines(out, "rollouts.jsonl");
    for (const path of paths(tree)) {
      const sampled = path.flatMap((node) => node.logprobs);
      const flat = sequenceLogProbs(model, [...tree.tokens, ...path.flatMap((node) => node.tokens)], 0.5);
      expect(largestGap(sampled, flat.slice(-sampled.length))).toBeLessThan(1e-4);
    }
    expect(lines(out, "metrics.jsonl")[0]).toMatchObject({ kl: 0, "clip_ratio/region_mean": 0 });
  });

  it("takes the same step at any micro-batch size", async () => {
    const start = {
      adapter: fixture("qwen2", "adapter"),
      maxSteps: 1,
      adamEpsilon: 1,
      learningRate: 1,
      maxGradNorm: 0,
    };
    const [whole, split] = [await train(smallRun(start)), await train(smallRun({ ...start, microBatchTokens: 1 }))];
    const [a, b] = [whole, split].map(({ out }) => lines(out, "metrics.jsonl")[0]);
    // Only prefixes too short for a pass of their own are read again.
    expect([b.num_tokens > a.num_tokens, b.num_tokens < 1.5 * a.num_tokens]).toEqual([true, true]);
    expect(b.grad_norm / a.grad_norm).toBeCloseTo(1, 5);
    expect(relativeError(adapterOf(split), adapterOf(whole))).toBeLessThan(1e-5);
  });

  it("passes answers' gradients through a thought with advantage 0, also when it skips that thought's term", async () => {
    const firstStep = async (beta) => {
      let calls = 0;
      const task = { ...letters, rewards: { alternate: () => calls++ % 2 } };
      const options = smallRun({ task, beta, maxSteps: 1, promptsPerStep: 1, adapter: fixture("qwen2", "adapter") });
      const [metrics] = await metricsOf(options);
      expect(lines(options.out, "rollouts.jsonl")[0].tree.children.map((node) => node.advantage)).toEqual([0, 0, 0]);
      return metrics.grad_norm;
    };
    expect((await firstStep(0)) / (await firstStep(0.04))).toBeCloseTo(1, 4);
  });

  it("moves a bf16 model's weights by steps that bf16 cannot hold", async () => {
    const options = smallRun({ usePeft: false, learningRate: 1e-6, maxSteps: 1 });
    const name = "model.layers.0.mlp.up_proj.weight";
    const after = storedFloats(join((await train(options)).checkpoint, "model.safetensors"))[name];
    expect(largestGap(after, tensorsOf(await load(options))[name].numbers())).toBeCloseTo(1e-6, 7);
  });

  it("reuses a rollout, and then clips", async () => {
    const options = smallRun({ numIterations: 3, maxSteps: 6, learningRate: 0.02 });
    const clipped = (await metricsOf(options)).map((line) => line["clip_ratio/region_mean"] > 0);
    expect(clipped).toEqual([false, true, true, false, true, true]);
    expect(lines(options.out, "rollouts.jsonl").map((line) => line.step)).toEqual([1, 1, 4, 4]);
  });

  it("has rank 16 and twice that alpha by default", async () => {
    const { checkpoint } = await train(smallRun({ maxSteps: 1 }));
    expect(json(checkpoint, "adapter_config.json")).toMatchObject({ r: 16, lora_alpha: 32 });
  });

  it("starts from an adapter with KL 0, taking its rank", async () => {
    const options = smallRun({ adapter: fixture("qwen2", "adapter") });
    const [first, second] = await metricsOf(options);
    expect(first.kl).toBeLessThan(1e-7);
    expect(second.kl).toBeGreaterThan(1e-4);
    expect(json(options.out, "config.json")).toMatchObject({ loraR: 4, loraAlpha: 6 });
    await expect(train({ ...options, out: scratch("run"), loraR: 8 })).rejects.toThrow("`loraR` differs");
  });

  it("warns of flat groups, and makes no pass for them without a KL term", async () => {
    const hooks = collector();
    const task = { ...letters, rewards: { zero: () => 0 } };
    const { out } = await train(smallRun({ task, maxSteps: 12, beta: 0 }), hooks);
    expect(hooks.messages).toEqual([
      expect.stringMatching(/no thought closes.*`think: false`/),
      expect.stringMatching(/nothing to learn.*never closed.*`tags: "guided"`/),
    ]);
    expect(lines(out, "metrics.jsonl").at(-1)).toMatchObject({ loss: 0, grad_norm: 0, num_tokens: 0 });
  });

  it("never overwrites a folder", async () => {
    const options = smallRun();
    await train(options);
    const before = readFileSync(join(options.out, "metrics.jsonl"));
    await expect(train(options)).rejects.toThrow("already holds a run");
    await expect(exportModel({ model: options.out, out: options.out })).rejects.toThrow("already exists");
    expect(readFileSync(join(options.out, "metrics.jsonl"))).toEqual(before);
    const other = scratch();
    writeFileSync(join(other, "notes.txt"), "mine");
    await expect(train({ ...options, out: other, resume: true })).rejects.toThrow("not a run folder");
    expect(readdirSync(other)).toEqual(["notes.txt"]);
  });

  it("leaves no folder and no tensor when a run cannot start", async () => {
    const [options, live] = [smallRun({ memoryGb: 0.1 }), bridge().liveTensors()];
    await expect(train(options)).rejects.toThrow(/weights and the optimizer.*Pass `memoryGb: /);
    expect(existsSync(options.out)).toBe(false);
    const task = { ...letters, rewards: { broken: () => Number.NaN } };
    await expect(train(smallRun({ task }))).rejects.toThrow(/"broken" returned NaN on .*rows.jsonl, line \d/);
    expect(bridge().liveTensors()).toBe(live);
  });
});
