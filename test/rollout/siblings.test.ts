import { describe, expect, it } from "vitest";
import { generate, train } from "../../src/index.js";
import { deviation, mean, range, sum } from "../../src/util/numbers.js";
import { keyedUniform } from "../../src/util/random.js";
import { fixture, lines, scratch } from "../support/files.js";
import { contentOf, smallRun } from "../support/runs.js";
import { allSequences, chancesAfter, drawSiblings } from "../support/toy-trees.js";

describe("stratified siblings, on a policy of 27 sequences", () => {
  const [TRIALS, toy] = [6000, { count: 4, length: 3, sharpness: 2.5 }];
  const sequences = allSequences(toy.length, toy.sharpness);
  const groupsBy = (sampling) => range(TRIALS).map((trial) => drawSiblings({ ...toy, key: [trial], sampling }));
  const groups = { independent: groupsBy("independent"), stratified: groupsBy("stratified") };
  const rewards = new Map(sequences.map(({ tokens }) => [`${tokens}`, +(keyedUniform(["reward", ...tokens]) < 0.4)]));
  const rewardOf = ({ tokens }) => rewards.get(`${tokens}`);

  it.each(range(toy.count))("branch %i is an exact sample", (branch) => {
    const drawn = groups.stratified.map((group) => `${group[branch].tokens}`);
    const gaps = sequences.map(({ tokens, chance }) => {
      const seen = drawn.filter((one) => one === `${tokens}`).length;
      return (seen - TRIALS * chance) ** 2 / (TRIALS * chance);
    });
    // χ² with 26 degrees of freedom passes 54 once in a thousand.
    expect(sum(gaps)).toBeLessThan(54);
  });

  it("give each token its share of the siblings, rounded, and so a steadier mean reward", () => {
    const gapsOf = (group) =>
      chancesAfter([], toy.sharpness).map(
        (chance, token) => group.filter(({ tokens }) => tokens[0] === token).length - toy.count * chance,
      );
    const isEven = (group) => gapsOf(group).every((gap) => Math.abs(gap) < 1);
    expect([groups.stratified.every(isEven), groups.independent.every(isEven)]).toEqual([true, false]);
    const spread = (all) => deviation(all.map((group) => mean(group.map(rewardOf))));
    expect(spread(groups.stratified)).toBeLessThan(0.9 * spread(groups.independent));
  });

  it("keep the expected gradient's direction, and shrink it less than independent ones", () => {
    const prefixes = range(toy.length).flatMap((length) => allSequences(length, toy.sharpness));
    /** The gradient of a sequence's log-probability in every logit. */
    const scoreOf = (tokens) =>
      prefixes.flatMap(({ tokens: before }) =>
        chancesAfter(before, toy.sharpness).map((chance, token) =>
          `${tokens.slice(0, before.length)}` === `${before}` ? +(tokens[before.length] === token) - chance : 0,
        ),
      );
    const scores = sequences.map(({ tokens }) => scoreOf(tokens));
    const gradient = (weights) => scores[0].map((_, i) => sum(weights.map((weight, s) => weight * scores[s][i])));
    const dot = (a, b) => sum(a.map((entry, i) => entry * b[i]));
    const truth = gradient(sequences.map((sequence) => sequence.chance * rewardOf(sequence)));
    const againstTruth = (all) => {
      const weights = new Map(sequences.map(({ tokens }) => [`${tokens}`, 0]));
      for (const group of all) {
        const baseline = mean(group.map(rewardOf));
        for (const one of group)
          weights.set(
            `${one.tokens}`,
            weights.get(`${one.tokens}`) + (rewardOf(one) - baseline) / (toy.count * TRIALS),
          );
      }
      const found = gradient([...weights.values()]);
      const length = dot(found, truth) / dot(truth, truth);
      return { length, cosine: length * Math.sqrt(dot(truth, truth) / dot(found, found)) };
    };
    const [independent, stratified] = [againstTruth(groups.independent), againstTruth(groups.stratified)];
    expect(independent.length).toBeCloseTo(1 - 1 / toy.count, 1);
    expect(independent.cosine).toBeGreaterThan(0.999);
    expect(stratified.length).toBeGreaterThan(independent.length + 0.05);
    expect(stratified.length).toBeLessThan(1);
    expect(stratified.cosine).toBeGreaterThan(0.98);
  });
});

describe("--sibling-sampling stratified", () => {
  const stratified = { siblingSampling: "stratified", temperature: 0.3 };

  it("changes a run's samples, and resumes exactly", async () => {
    const options = smallRun({ ...stratified, maxSteps: 3, resume: true });
    const whole = await train({ ...options, out: scratch("whole") });
    await train({ ...options, maxSteps: 1 });
    expect(contentOf(await train(options))).toEqual(contentOf(whole));
    const plain = await train({ ...options, siblingSampling: "independent", maxSteps: 1, out: scratch("plain") });
    expect(lines(plain.out, "rollouts.jsonl")[0].tree).not.toEqual(lines(whole.out, "rollouts.jsonl")[0].tree);
  });

  it("spreads the samples of generate", async () => {
    const options = { model: fixture("llama", "model"), prompt: "hello", maxThoughtTokens: 1, maxAnswerTokens: 1 };
    const spreadOf = async (siblingSampling) => {
      const counts = [];
      for (const seed of range(4)) {
        const all = await generate({
          ...options,
          think: false,
          samples: 64,
          topK: 3,
          temperature: 9,
          seed,
          siblingSampling,
        });
        const texts = all.map(({ completion }) => completion);
        counts.push(texts.filter((text) => text === "I").length);
      }
      return Math.max(...counts) - Math.min(...counts);
    };
    expect(await spreadOf("stratified")).toBeLessThanOrEqual(1);
    expect(await spreadOf("independent")).toBeGreaterThan(1);
  });

  it("is refused with a vLLM server, which draws by itself", async () => {
    await expect(train(smallRun({ ...stratified, useVllm: true }))).rejects.toThrow(
      /stratified.*vLLM|vLLM.*stratified/,
    );
  });
});
