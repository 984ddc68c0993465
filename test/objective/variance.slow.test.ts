import { describe, expect, test } from "vitest";
import { branchingInterval, choose, treeNoise } from "../../src/objective/shape/best-shape.js";
import {
  addSums,
  componentsOf,
  NO_SUMS,
  rewardGroup,
  sumsOf,
  varianceComponents,
} from "../../src/objective/variance/components.js";
import { covarianceDiagnostics } from "../../src/objective/variance/covariance.js";
import {
  answerAdvantageVariance,
  simulateAdvantageVariance,
  thoughtAdvantageVariance,
} from "../../src/objective/variance/formulas.js";
import { largest, mean, range, sum } from "../../src/util/numbers.js";
import { Draws } from "../../src/util/random.js";
import { drawTree, gradientError, makePolicy, trueGradient } from "../support/policies.js";

const means = [0.1, 0.4, 0.5, 0.9];
const variances = [0.02, 0.03, 0.01, 0.04].map((s) => s ** 2);

const gap = (got, wanted) => largest(wanted.map((value, i) => Math.abs(got[i] / value - 1)));
const pilot = (policy, draws, trees = 32, answers = 4) =>
  range(trees).map(() => drawTree(policy, 4, answers, draws).rewards);

describe("the formulas", () => {
  test("give the worked example", () => {
    expect(gap(thoughtAdvantageVariance(means, variances, 4), [5.43e-4, 1.309e-3, 5.88e-4, 2.62e-4])).toBeLessThan(
      2e-3,
    );
    expect(gap(answerAdvantageVariance(means, variances, 4), [4.11e-3, 9.37e-3, 1.59e-3, 1.407e-2])).toBeLessThan(3e-3);
  });

  test.each([1, 4])("agree with a simulation of small Gaussian noise, at M = %i", (answers) => {
    const simulated = simulateAdvantageVariance({ means, variances, answers });
    expect(gap(simulated.thoughts, thoughtAdvantageVariance(means, variances, answers))).toBeLessThan(0.06);
    expect(gap(simulated.answers, answerAdvantageVariance(means, variances, answers))).toBeLessThan(0.06);
  });

  test("leave a floor as K grows, and fall as 1/M", () => {
    const shareOfFloor = (K) => {
      const spread = range(K).map((k) => (k % 2 ? 0.3 : 0.7));
      const floor = 0.01 / (4 * ((0.04 * K) / (K - 1)));
      return thoughtAdvantageVariance(spread, Array(K).fill(0.01), 4)[0] / floor;
    };
    expect([4, 20, 400].map(shareOfFloor)).toEqual([0.5, 0.9, 0.995].map((share) => expect.closeTo(share, 9)));
    const scaled = thoughtAdvantageVariance(means, variances, 64).map((value) => 64 * value);
    expect(gap(scaled, thoughtAdvantageVariance(means, variances, 1))).toBeLessThan(1e-12);
    const [two, eight] = [2, 8].map((answers) => simulateAdvantageVariance({ means, variances, answers }).thoughts);
    expect(sum(two) / sum(eight)).toBeCloseTo(4, 0);
  });

  test("a simulation of 0/1 rewards has the exact variance, and repeats with its seed", () => {
    // With two thoughts of one answer, an advantage is ±√½ where the rewards differ and 0 where they agree.
    const [up, down] = [0.2 * 0.3, 0.8 * 0.7];
    const exact = (up + down - (up - down) ** 2) / 2;
    const run = (seed) => simulateAdvantageVariance({ means: [0.2, 0.7], answers: 1, seed }).thoughts;
    expect(gap(run(1), [exact, exact])).toBeLessThan(0.04);
    expect(run(1)).toEqual(run(1));
    expect(run(1)).not.toEqual(run(2));
  });

  test.each([
    [[0.5], [0.1], 4, /means: expected two or more/],
    [[0.35, 0.35, 0.35], [0.1, 0.1, 0.1], 4, /all equal/],
    [[0, 1], [0.1], 4, /2 means need as many variances, not 1/],
    [[0, 1], [0.1, -0.1], 4, /variances\[1\]/],
    [[0, Number.NaN], [0.1, 0.1], 4, /means\[1\]/],
    [[0, 1], [0.1, 0.1], 1.5, /answers/],
    [undefined, [0.1, 0.1], 1, /means/],
  ])("refuse %j, %j, %j", (centres, spreads, answers, message) => {
    expect(() => thoughtAdvantageVariance(centres, spreads, answers)).toThrow(message);
    expect(() => answerAdvantageVariance(centres, spreads, answers)).toThrow(message);
  });
});

describe("covariance diagnostics", () => {
  const byRepeat = (...thoughts) => thoughts[0].map((_, r) => thoughts.map((series) => series[r]));

  test("give a worked example, without the thoughts that never move or are missing", () => {
    // Covariances, times 3: [[4, 0, 8], [0, 4, 0], [8, 0, 16]].
    const moving = byRepeat([1, 1, -1, -1], [1, -1, 1, -1], [2, 2, -2, -2], [0.35, 0.35, 0.35, 0.35], [1, null, 0, 1]);
    const still = byRepeat([0, 0], [1, 1]);
    expect(covarianceDiagnostics([moving, still])).toEqual({
      rowDominance: 2 / 3,
      diagonalEnergy: 288 / 416,
      prompts: 1,
    });
    expect(covarianceDiagnostics([still, []])).toBeUndefined();
  });

  test("of independent thoughts are far below 1 from 10 repeats, and near it from many", () => {
    const draws = new Draws(["independent"]);
    const estimates = (prompts, repeats) =>
      range(prompts).map(() => range(repeats).map(() => range(4).map(() => draws.normal())));
    const few = covarianceDiagnostics(estimates(2000, 10));
    expect(few.rowDominance).toBeCloseTo(0.68, 1);
    expect(few.diagonalEnergy).toBeCloseTo(0.8, 1);
    expect(covarianceDiagnostics(estimates(5, 1000))).toMatchObject({
      rowDominance: 1,
      diagonalEnergy: expect.closeTo(1),
    });
  });
});

describe("variance between and within thoughts", () => {
  const policy = makePolicy({ key: [0], sharpness: 0.5, ratio: 0.5, success: 0.5 });

  test("is corrected for finite M", () => {
    // Values 2 and 7 have variance 12.5, of which within/M = 5/2 is noise.
    const group = JSON.parse("[[1, 3], [5, 9]]");
    expect(varianceComponents([group])).toEqual({ between: expect.closeTo(10), within: expect.closeTo(5) });
  });

  test("is unbiased under abstentions and a mix of M, 1 included", () => {
    const draws = new Draws(["mixed"]);
    const groups = [1, 2, 5]
      .flatMap((answers) => pilot(policy, draws, 5000, answers))
      .map((group) => group.map((rewards) => rewards.map((reward) => (draws.uniform() < 0.3 ? null : reward))));
    const { between, within } = varianceComponents(groups);
    expect(gap([between, within], [policy.between, policy.within])).toBeLessThan(0.05);
  });

  test.each(["[]", "[[[1], [0], [1]]]", "[[[1, 0]]]", "[[[null, null], [1, 0]], [[null]]]"])(
    "is unknown for %s",
    (text) => {
      expect(varianceComponents(JSON.parse(text))).toBeUndefined();
    },
  );

  test("can be kept as sums, which remember `within` through steps at M = 1", () => {
    const draws = new Draws(["sums"]);
    const [first, second, single] = [pilot(policy, draws), pilot(policy, draws), pilot(policy, draws, 8, 1)];
    const stored = JSON.parse(JSON.stringify(addSums(addSums(NO_SUMS, sumsOf(first)), sumsOf(second))));
    const whole = varianceComponents([...first, ...second]);
    expect(gap(Object.values(componentsOf(stored)), Object.values(whole))).toBeLessThan(1e-12);
    expect(componentsOf(addSums(stored, sumsOf(single), 0.5)).within).toBeCloseTo(whole.within, 12);
    expect(addSums(stored, sumsOf(single), 0)).toEqual(sumsOf(single));
  });

  test("takes a deeper tree's leaves as a thought's answers", () => {
    const tree = {
      children: [{ children: [{ children: [{ reward: 1 }, { reward: null }] }, { children: [{ reward: 0 }] }] }],
    };
    expect(rewardGroup(tree)).toEqual([[1, null, 0]]);
  });
});

describe("choosing K and M", () => {
  const treeCost = (costs, { thoughts, answers }) => costs.prompt + thoughts * (costs.thought + answers * costs.answer);
  /** For each M, the most thoughts that fit the budget with it. */
  const shapesWithin = (budget, costs) =>
    range(1000, 1).flatMap((answers) => {
      const thoughts = Math.floor((budget * (1 + 1e-12) - costs.prompt) / (costs.thought + answers * costs.answer));
      return thoughts >= 2 ? [{ thoughts, answers, cost: budget }] : [];
    });
  const costs = { prompt: 0.3, thought: 0.7, answer: 0.1 };
  const budget = treeCost(costs, { thoughts: 4, answers: 4 });

  const chooseBranching = (components, prices, limit) => {
    const { thoughts, answers } = choose(components, shapesWithin(limit, prices), treeNoise);
    return { thoughts, answers };
  };
  const intervalOf = (groups, limit, seed) => {
    const shapes = shapesWithin(limit, costs);
    const sums = groups.map((group) => sumsOf([group]));
    return branchingInterval(sums, (drawn) => choose(drawn, shapes, treeNoise), seed);
  };

  test("gives M = 1 when the answers under a thought agree", () => {
    const agreeing = (values) => range(8).map(() => values.map((value) => [value, value, value]));
    for (const groups of [agreeing([0.1, 0.35, 0.7]), agreeing([0.35, 0.35, 0.35])]) {
      expect(chooseBranching(varianceComponents(groups), costs, budget)).toEqual({ thoughts: 5, answers: 1 });
      expect(intervalOf(groups, budget)).toMatchObject({ answers: [1, 1], within: [0, 0] });
    }
  });

  test("uses a budget to its last digit, and no further", () => {
    expect(chooseBranching({ between: 1, within: 1 }, costs, budget)).toEqual({ thoughts: 4, answers: 4 });
    expect(chooseBranching({ between: 1, within: 1 }, costs, budget - 1e-6)).toEqual({ thoughts: 4, answers: 3 });
  });

  test("has an interval that mostly holds the truth, and narrows with more trees", () => {
    const policy = makePolicy({ key: [1], sharpness: 0.5, ratio: 0.3 });
    const truth = { ...policy, ...chooseBranching(policy, costs, 4 * budget) };
    const draws = new Draws(["coverage"]);
    const intervals = range(40).map((seed) => intervalOf(pilot(policy, draws), 4 * budget, seed));
    for (const name of ["thoughts", "answers", "between", "within"]) {
      const holding = intervals.filter(({ [name]: [low, high] }) => low <= truth[name] && truth[name] <= high);
      expect(holding.length, name).toBeGreaterThanOrEqual(34);
    }
    const width = ({ between }) => between[1] - between[0];
    const larger = intervalOf(pilot(policy, draws, 512), 4 * budget);
    expect(width(larger)).toBeLessThan(mean(intervals.map(width)) / 2);
  });

  test("the closed form of the gradient's error agrees with drawn gradients", () => {
    const policy = makePolicy({ key: [2], sharpness: 1, ratio: 1, success: 0.5 });
    const [g, draws] = [trueGradient(policy), new Draws(["gradients"])];
    const dot = (a, b) => sum(a.map((entry, i) => entry * b[i]));
    const gradients = range(30_000).map(() => {
      const { picked, rewards } = drawTree(policy, 3, 2, draws);
      const values = rewards.map(mean);
      // The advantages sum to 0, so the −π of each score cancels.
      const gradient = g.map(() => 0);
      for (const [i, a] of picked.entries()) gradient[a] += (values[i] - mean(values)) / 3;
      return gradient;
    });
    const drawn = (mean(gradients.map((x) => dot(x, x))) * dot(g, g)) / mean(gradients.map((x) => dot(x, g))) ** 2 - 1;
    expect(gap([drawn], [gradientError(policy, { thoughts: 3, answers: 2 })])).toBeLessThan(0.05);
  });

  test.each([
    ["Gaussian rewards", undefined],
    ["0/1 rewards", 0.5],
    ["sparse 0/1 rewards", 0.1],
  ])("from 32 pilot trees is on average within a tenth of the grid's best, in 90 settings of %s", (_, success) => {
    const [regrets, alwaysFour] = [{}, []];
    for (const [sharpness, ratio] of [0.5, 1.5].flatMap((s) => [0.1, 0.3, 1, 3, 10].map((r) => [s, r]))) {
      const policy = makePolicy({ key: [sharpness, ratio], sharpness, ratio, success });
      expect(policy.between / policy.within).toBeCloseTo(ratio, 2);
      const draws = new Draws(["pilot", sharpness, ratio]);
      const estimates = range(100).map(() => varianceComponents(pilot(policy, draws)));
      for (const [thought, size] of [1, 5, 30].flatMap((cost) => [4, 8, 16].map((K) => [cost, K]))) {
        const prices = { prompt: 0, thought, answer: 1 };
        const limit = treeCost(prices, { thoughts: size, answers: 4 });
        const grid = range(limit, 2).flatMap((thoughts) =>
          range(Math.max(0, Math.floor(limit / thoughts - thought)), 1).map((answers) => ({ thoughts, answers })),
        );
        const least = Math.min(...grid.map((choice) => gradientError(policy, choice)));
        const chosen = estimates.map((estimate) => chooseBranching(estimate, prices, limit));
        expect(largest(chosen.map((choice) => treeCost(prices, choice)))).toBeLessThanOrEqual(limit);
        const regret = mean(chosen.map((choice) => gradientError(policy, choice))) / least - 1;
        regrets[JSON.stringify({ sharpness, ratio, thought, size })] = regret;
        alwaysFour.push(gradientError(policy, { thoughts: size, answers: 4 }) / least - 1);
      }
    }
    expect(largest(alwaysFour)).toBeGreaterThan(0.5);
    expect(Object.keys(regrets)).toHaveLength(90);
    expect(Object.entries(regrets).filter(([, regret]) => !(regret <= 0.1))).toEqual([]);
  });
});
