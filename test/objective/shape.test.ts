import { describe, expect, it } from "vitest";
import { advise, candidateOf, varianceOf } from "../../src/objective/shape/best-shape.js";
import { autoStart, nextAuto } from "../../src/objective/shape/chooser.js";
import { Forecast } from "../../src/objective/shape/forecast.js";
import { distinctTokensOf } from "../../src/objective/shape/shared-prefixes.js";
import { fitRates, workOf } from "../../src/objective/shape/work.js";
import { deviation, mean, range, sum } from "../../src/util/numbers.js";
import { keyedUniform } from "../../src/util/random.js";
import { toyTree } from "../support/toy-trees.js";

const T4A4 = { thoughts: 4, answers: 4 };
const treesOf = (count, shape, options, name = 0) => range(count).map((i) => toyTree([name, i], shape, options));
const ofThought = (thought) => keyedUniform(["thought", ...thought]);
const ofAnswer = (thought, answer) => keyedUniform(["answer", ...thought, ...answer]);
const gap = (found, wanted) => Math.abs(found / wanted - 1);

it("a step's work counts shared tokens once, and written ones as no pass", () => {
  const node = (tokens, children) => ({ tokens, logprobs: tokens.map((token) => (token === 9 ? null : -1)), children });
  const thoughts = [node([1, 2], [node([9, 3]), node([9, 3])]), node([1, 4, 5], [node([9, 3]), node([9, 6, 7])])];
  const trees = [2, 3].map((last) => ({ tree: { tokens: [0, 1, last], children: thoughts } }));
  expect(workOf(trees)).toEqual({ passes: 5, promptTokens: 4, responseTokens: 20, responses: 8 });
});

it("foretells the distinct tokens exactly from a tree that holds each node as often as its chance says", () => {
  const pair = (chance, below) =>
    range(4).map((i) => {
      const isFirst = i < 4 * chance;
      return { tokens: [+isFirst], logprobs: [Math.log(isFirst ? chance : 1 - chance)], children: below };
    });
  const tokensOf = distinctTokensOf({ children: pair(0.75, pair(0.5)) }, "independent");
  // A node is there unless every try misses it. A thought's two answers are missed alike.
  const expected = (K, M) =>
    sum([0.75, 0.25].map((chance) => 1 - (1 - chance) ** K + 2 * (1 - (1 - chance * (1 - 0.5 ** M)) ** K)));
  for (const [thoughts, answers] of [1, 3, 16].flatMap((K) => [1, 2, 8].map((M) => [K, M])))
    expect(tokensOf({ thoughts, answers })).toBeCloseTo(expected(thoughts, answers), 9);
});

it("rates are recovered from timed steps, and none is negative", () => {
  const steps = [8, 90, 200, 30].map((responseTokens, i) => {
    const work = { passes: 20 + i, promptTokens: 100 - 7 * i, responseTokens, responses: 4 + i };
    const sample = 0.5 * work.passes + 0.02 * responseTokens;
    return { work, sample, score: 3 * work.responses, update: 0.03 * work.promptTokens + 0.04 * responseTokens };
  });
  expect(Object.values(fitRates(steps))).toEqual([0.5, 0.03, 0.06, 3].map((rate) => expect.closeTo(rate, 9)));
  const falling = steps.map((step) => ({ ...step, sample: 300 - step.work.responseTokens, update: 1 }));
  expect(fitRates(falling).responseTokens).toBeGreaterThan(0);
});

describe.each(["independent", "stratified"])("from T4A4 trees of %s siblings", (sampling) => {
  const options = { sampling, reward: (thought, answer) => ofThought(thought) + ofAnswer(thought, answer) };
  const forecast = new Forecast(treesOf(200, T4A4, options), 4, sampling);

  it.each([
    [2, 1],
    [16, 1],
    [8, 8],
  ])("the distinct tokens of %i × %i are foretold within a tenth", (thoughts, answers) => {
    const { responseTokens } = workOf(treesOf(100, { thoughts, answers }, options, 1));
    expect(gap(forecast.work({ thoughts, answers }).responseTokens / 4, responseTokens / 100)).toBeLessThan(0.1);
  });

  it("the variances are those of independent trees", () => {
    const truth = varianceOf(
      new Forecast(treesOf(300, T4A4, { ...options, sampling: "independent" }, 2), 4, "independent"),
    );
    const { between, within } = varianceOf(forecast);
    expect(gap(between, truth.between)).toBeLessThan(0.2);
    expect(gap(within, truth.within)).toBeLessThan(0.1);
  });
});

it("foretells how much stratifying steadies a mean over thoughts", () => {
  const shape = { thoughts: 8, answers: 1 };
  // Each draw of the rewards is another task, and all trees of one prompt are compared.
  const varianceBy = (trees) =>
    mean(
      range(20).map((task) => {
        const values = trees.map(({ tree }) =>
          mean(tree.children.map(({ tokens }) => keyedUniform([task, ...tokens]))),
        );
        return deviation(values) ** 2;
      }),
    );
  const [independent, stratified] = ["independent", "stratified"].map((sampling) =>
    treesOf(600, shape, { sampling, lengths: [4, 1] }).filter((_, i) => keyedUniform([0, i]) < 0.25),
  );
  const foretold = new Forecast(stratified, 4, "stratified").shares(shape).thoughts;
  expect(foretold).toBeLessThan(0.7);
  expect(gap(foretold, varianceBy(stratified) / varianceBy(independent))).toBeLessThan(0.25);
});

describe("advice", () => {
  const rates = { passes: 8, promptTokens: 0.5, responseTokens: 1, responses: 0.2 };
  const limits = { autoMaxThoughts: 32, autoMaxAnswers: 8 };
  const forecastOf = (reward) => new Forecast(treesOf(32, T4A4, { sharpness: 1, reward }), 4, "independent");

  it("is one answer where answers agree, and several where they do not", () => {
    expect(advise(forecastOf(ofThought), rates, limits)).toMatchObject({ answers: 1, intervals: { answers: [1, 1] } });
    const { answers, noiseRatio } = advise(forecastOf(ofAnswer), rates, limits);
    expect([answers > 2, noiseRatio < 0.9]).toEqual([true, true]);
  });

  it("has more thoughts where a step's fixed costs are higher", () => {
    const thoughtsAt = (passes) => advise(forecastOf(ofThought), { ...rates, passes }, limits).thoughts;
    expect(thoughtsAt(100)).toBeGreaterThan(2 * thoughtsAt(0));
  });

  it("fills a budget and no more, or says that it is too small", () => {
    const forecast = forecastOf(ofThought);
    const budget = candidateOf(forecast, rates, { thoughts: 50, answers: 1 }).cost;
    expect(advise(forecast, rates, { ...limits, budget })).toMatchObject({ thoughts: 50, answers: 1 });
    expect(advise(forecast, rates, { ...limits, budget: budget - 1e-6 }).thoughts).toBe(49);
    expect(() => advise(forecast, rates, { ...limits, budget: 1 })).toThrow("A budget of 1 is too small");
  });
});

describe("auto", () => {
  const costs = { autoPassCost: 8, autoPromptCost: 0.5, autoRewardCost: 0.2 };
  const settings = {
    ...costs,
    thoughts: "auto",
    answers: "auto",
    autoBudget: 2,
    autoMaxThoughts: 32,
    autoMaxAnswers: 8,
  };
  function choices(reward, changes = {}, sharpness = 1) {
    const own = { ...settings, ...changes };
    let state = autoStart(own);
    return range(10).map((step) => {
      state = nextAuto(
        state,
        new Forecast(treesOf(4, state.shape, { sharpness, reward }, step), 4, "independent"),
        own,
      );
      return state.shape;
    });
  }

  it("falls to one answer when answers agree, and looks again now and then", () => {
    expect(choices(ofThought).map(({ answers }) => answers)).toEqual([1, 1, 1, 1, 1, 1, 1, 2, 1, 1]);
  });

  it("takes more answers when they disagree, within its limits, and keeps a side that is set", () => {
    expect(choices(ofAnswer).at(-1).answers).toBeGreaterThan(2);
    expect(choices(ofAnswer, { autoMaxAnswers: 2, thoughts: 5 }).at(-1)).toEqual({ thoughts: 5, answers: 2 });
    expect(choices(ofAnswer, { autoBudget: 1 }).at(-1).answers).toBe(1);
    expect(choices(ofThought, { autoMaxThoughts: 3, answers: 5 }).at(-1)).toEqual({ thoughts: 3, answers: 5 });
  });

  it("takes more thoughts where they share more tokens", () => {
    const thoughtsAt = (sharpness) => choices(ofThought, {}, sharpness).at(-1).thoughts;
    expect(thoughtsAt(12)).toBeGreaterThan(thoughtsAt(0));
  });

  it("keeps M while the rewards never differ", () => {
    expect(new Set(choices(() => 0).map(({ answers }) => answers))).toEqual(new Set([2]));
  });
});
