import { expect, it } from "vitest";
import { train } from "../../src/index.js";
import { leafPaths, paths } from "../../src/rollout/tree.js";
import { Grpo } from "../../src/train/grpo.js";
import { takeStep } from "../../src/train/method.js";
import { scheduledOptimizer } from "../../src/train/schedule.js";
import { range } from "../../src/util/numbers.js";
import { keyedUniform } from "../../src/util/random.js";
import { dataFile, lines, scratch } from "../support/files.js";
import { collector, contentOf, letters, smallRun } from "../support/runs.js";
import { trainableModelOf, trainingOf } from "../support/stages.js";

it("replaces flat groups with new prompts, and resumes exactly", async () => {
  const task = { ...letters, rewards: { some: (sample) => (sample.row.flat ? 0 : letters.rewards.accuracy(sample)) } };
  const data = dataFile(range(8).map((i) => ({ question: `q${i}`, flat: i % 2 === 0 })));
  const options = smallRun({ task, data, resampleRounds: 8, maxSteps: 4, lossType: "dapo" });
  const whole = await train({ ...options, out: scratch("whole") });
  expect(lines(whole.out, "rollouts.jsonl").map(({ row }) => row % 2)).toEqual(Array(8).fill(1));
  expect(lines(whole.out, "metrics.jsonl")[3].epoch).toBeGreaterThan(1);
  await train({ ...options, maxSteps: 2 });
  expect(contentOf(await train({ ...options, resume: true }))).toEqual(contentOf(whole));
});

it("trains on the length penalty, which alone tells responses of one reward apart", async () => {
  const task = { ...letters, rewards: { constant: () => 1 } };
  const limits = { maxThoughtTokens: 100, maxAnswerTokens: 50, softPunishCache: 140, thoughts: 8, maxSteps: 1 };
  const { out } = await train(smallRun({ task, ...limits, beta: 0 }));
  const sampled = (path) => path.flatMap((each) => each.logprobs).length;
  for (const path of lines(out, "rollouts.jsonl").flatMap(({ tree }) => leafPaths(tree))) {
    expect(path.at(-1).reward).toBeCloseTo(1 + Math.min(0, (10 - sampled(path)) / 140), 12);
  }
  expect(lines(out, "metrics.jsonl")[0].grad_norm).toBeGreaterThan(0);
});

it.each(["group", "none"])("trains on rewards of ±1e308 with the scaling %s", async (scale) => {
  const rewards = { huge: ({ completion }) => (keyedUniform([completion]) < 0.3 ? -1e308 : 1e308) };
  const scaling = { scaleRewards: scale, scaleThoughts: scale, answers: "auto" };
  const { out } = await train(smallRun({ task: { ...letters, rewards }, ...scaling }));
  const nodes = lines(out, "rollouts.jsonl").flatMap(({ tree }) => paths(tree).map((path) => path.at(-1)));
  expect(nodes.every((node) => Number.isFinite(node.advantage) && Number.isFinite(node.value ?? node.reward))).toBe(
    true,
  );
  for (const line of lines(out, "metrics.jsonl")) {
    expect(Object.keys(line).filter((name) => !Number.isFinite(line[name]))).toEqual([]);
    expect(line.grad_norm).toBeGreaterThan(0);
  }
});

it("logs no reward, and learns nothing, while every reward abstains", async () => {
  const [task, hooks] = [{ ...letters, rewards: { none: () => null } }, collector()];
  const { out } = await train(smallRun({ task, answers: "auto", beta: 0, maxSteps: 10, promptsPerStep: 1 }), hooks);
  for (const line of lines(out, "metrics.jsonl")) {
    expect(line).toMatchObject({ reward: null, loss: 0, grad_norm: 0, frac_reward_zero_std: 1 });
  }
  expect(hooks.messages.join()).toContain("Every reward abstains");
  expect(hooks.messages.join()).not.toContain("NaN");
});

it("trains on a tree that lags by one update as it does on a rollout that it uses again", async () => {
  const secondStep = async (numIterations, lags) => {
    // A reused rollout's KL term is TRL's, which is weighted by the ratio only under this setting.
    const changes = { numIterations, learningRate: 0.02, temperature: 0.8, useBiasCorrectionKl: true };
    const training = await trainingOf("train", smallRun(changes));
    using model = await trainableModelOf(training);
    let first = null;
    const sample = async (...given) => {
      first ??= await model.sampler.sample(...given);
      return first.map(({ prompt, tree }) => ({ prompt, tree: { ...structuredClone(tree), ...lags } }));
    };
    const optimizer = scheduledOptimizer(model.learner.optimizer, model.ranks, training.settings, training.notify);
    const method = new Grpo(training, { ...model, sampler: { sample } }, optimizer);
    await takeStep(1, model, method);
    const { loss, grad_norm, "clip_ratio/region_mean": clipped } = (await takeStep(2, model, method)).metrics;
    return [loss, grad_norm, clipped];
  };
  const reused = await secondStep(2);
  expect(reused[2]).toBeGreaterThan(0.05);
  expect(await secondStep(1)).toEqual(reused.map((value) => expect.closeTo(value, 4)));
  // A tree that does not name its weights counts as fresh, so its log-probabilities must be the trainer's.
  await expect(secondStep(1, { policyVersion: undefined })).rejects.toThrow("a token from the trainer's");
});

it("logs which weights sampled each tree, across reuse, evaluations and a resume", async () => {
  const options = smallRun({ numIterations: 2, promptsPerStep: 1, validationSplit: 1, evalSteps: 1, resume: true });
  await train({ ...options, maxSteps: 3 });
  const { out } = await train({ ...options, maxSteps: 5 });
  expect(lines(out, "rollouts.jsonl").map(({ tree }) => tree.policyVersion)).toEqual([0, 2, 4]);
});
