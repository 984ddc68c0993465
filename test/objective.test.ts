import { describe, expect, it } from "vitest";
import { range } from "../src/base/numbers.js";
import { passAtK } from "../src/eval/metrics.js";
import { AdamW } from "../src/nn/adamw.js";
import { Head } from "../src/nn/head.js";
import { assignAdvantages, standardise } from "../src/objective/advantages.js";
import { rolloutMetrics } from "../src/objective/diagnostics.js";
import { policyLoss } from "../src/objective/loss.js";
import { emptyNode, levels } from "../src/rollout/tree.js";
import { scope } from "../src/tensor/scope.js";
import { op, tensor } from "../src/tensor/tensor.js";
import { DataOrder, learningRateAt } from "../src/train/schedule.js";
import { device, engine, largestGap, testOwner } from "./support/models.js";

function treeOf(rewards, scaleThoughts = "group") {
  const node = (length, rest) => ({ ...emptyNode(), logprobs: Array(length).fill(-1), ...rest });
  const answer = (reward) => node(2, { reward, rewards: { accuracy: reward }, entropy: 1 });
  const children = rewards.map((row, i) =>
    node(4, { children: row.map(answer), text: i ? "a</think>" : "a", entropy: 3 }),
  );
  const tree = { tokens: [], children };
  assignAdvantages(tree, { scaleRewards: "group", scaleThoughts });
  return tree;
}
const rounded = (values) => values.map((value) => Number(value.toFixed(4)));
const advantages = (...args) => levels(treeOf(...args)).map((level) => rounded(level.map((node) => node.advantage)));
const floats = (values) => tensor(values, "float32", device);

describe("advantages", () => {
  it("match the worked example", () => {
    expect(
      advantages([
        [1, 0],
        [1, 1],
      ]),
    ).toEqual([
      [-0.7069, 0.7069],
      [0.4999, -1.4997, 0.4999, 0.4999],
    ]);
    expect(
      advantages(
        [
          [1, 0],
          [1, 1],
        ],
        "none",
      )[0],
    ).toEqual([-0.25, 0.25]);
  });

  it("are exact zeros on a flat level", () => {
    expect(standardise(Array(8).fill(0.35), "group")).toEqual(Array(8).fill(0));
    expect(
      treeOf([
        [0.1, 0.2, 0.3],
        [0.3, 0.2, 0.1],
      ]).children.map((node) => node.advantage),
    ).toEqual([0, 0]);
    expect(advantages([[1, 0, 1]])).toEqual([[0], [0.5773, -1.1545, 0.5773]]);
    expect(advantages([[1]])).toEqual([[0], [0]]);
  });

  it("leave abstentions out", () => {
    expect(rounded(standardise([1, null, 0, 1], "group"))).toEqual([0.5773, 0, -1.1545, 0.5773]);
    expect(
      advantages([
        [null, null],
        [1, null],
        [1, 0],
      ])[0],
    ).toEqual([0, 0.7069, -0.7069]);
    expect(advantages([[null], [null]])).toEqual([
      [0, 0],
      [0, 0],
    ]);
  });
});

it("reports a rollout's figures", () => {
  expect(
    rolloutMetrics(
      [
        treeOf([
          [1, 0],
          [1, 1],
        ]),
        treeOf([
          [0, 0],
          [0, 0],
        ]),
      ],
      Array(2).fill(["think", "answer"]),
    ),
  ).toMatchObject({
    reward: 3 / 8,
    inconsistency_rate: 1 / 8,
    no_zero_rate: 0.5,
    frac_reward_zero_std: 0.5,
    entropy: 2,
    "thoughts/unclosed_ratio": 0.5,
    "thoughts/mean_length": 4,
    "thoughts/entropy": 3,
    "answers/entropy": 1,
    "completions/mean_length": 6,
  });
});

it("estimates pass@k", () => {
  expect(rounded([passAtK(5, 2, 1), passAtK(5, 2, 2), passAtK(5, 2, 4), passAtK(5, 0, 5)])).toEqual([0.4, 0.7, 1, 0]);
});

it.each([-1, 0, 1])("keeps loss and gradient finite at a log-ratio of 200, with advantage %d", (advantage) => {
  scope(() => {
    const logProbs = floats([-201, -1]).leaf();
    const term = { positions: [1, 2], advantage, weight: 0.5, reference: [-1, -201], old: [-1, -201] };
    const { loss } = policyLoss(logProbs, [term], { beta: 0.04, epsilon: 0.2, epsilonHigh: 0.28 });
    loss.backward();
    const gradient = logProbs.grad().numbers();
    expect([loss.item(), ...gradient].every(Number.isFinite)).toBe(true);
    expect(Math.sign(gradient[0])).toBe(-1);
    expect(Math.sign(gradient[1])).toBe(1);
  });
});

it("never holds whole logits: 16,000 tokens on 151,936 rows", () => {
  const before = process.resourceUsage().maxRSS;
  scope(() => {
    const normal = (...shape) => op("randn", shape, "float32", null, device);
    const tokens = tensor(range(16000), "int64", device);
    const gradient = new Head(engine, normal(151936, 8), 1).backward(normal(16000, 8), tokens, (logProbs) =>
      logProbs.sum(),
    );
    expect(gradient.shape).toEqual([16000, 8]);
  });
  // Whole logits would be 9.7 GB.
  expect((process.resourceUsage().maxRSS - before) * 1024).toBeLessThan(1e9);
}, 400_000);

describe("AdamW", () => {
  const SETTINGS = { adamBeta1: 0.9, adamBeta2: 0.99, adamEpsilon: 1e-8, weightDecay: 0.1, maxGradNorm: 1 };
  function optimizerOn(values, settings) {
    const weights = testOwner().keep(() => [floats([values[0]]).reshape(1, 1).leaf(), floats([values[1]]).leaf()]);
    const optimizer = new AdamW(new Map(weights.map((weight, i) => [`w${i}`, weight])), settings);
    const step = (gradient, rate) => {
      scope(() => weights[0].mul(gradient[0]).add(weights[1].mul(gradient[1])).sum().backward());
      return optimizer.step(rate);
    };
    return { optimizer, step, values: () => weights.map((weight) => weight.item()) };
  }

  it("follows the formula, clips by norm and decays only matrices", () => {
    const [w, m, v] = [
      [0.5, -0.3],
      [0, 0],
      [0, 0],
    ];
    const { step, values } = optimizerOn(w, SETTINGS);
    for (const [t, gradient] of [
      [3, 4],
      [0.1, -0.2],
      [-12, 5],
    ].entries()) {
      const norm = Math.hypot(...gradient);
      expect(step(gradient, 0.1)).toBeCloseTo(norm, 5);
      for (const i of [0, 1]) {
        const g = gradient[i] / Math.max(1, norm);
        m[i] = 0.9 * m[i] + 0.1 * g;
        v[i] = 0.99 * v[i] + 0.01 * g * g;
        const move = m[i] / (1 - 0.9 ** (t + 1)) / (Math.sqrt(v[i] / (1 - 0.99 ** (t + 1))) + 1e-8);
        w[i] -= 0.1 * (move + (i === 0 ? 0.1 * w[i] : 0));
      }
      expect(largestGap(values(), w)).toBeLessThan(1e-6);
    }
  });

  it("lets no non-finite gradient reach weights or moments", () => {
    const { optimizer, step, values } = optimizerOn([0.5, 0.25], SETTINGS);
    expect(step([Number.NaN, 1], 0.1)).toBeNaN();
    expect(step([Infinity, 1], 0.1)).toBe(Infinity);
    expect(values()).toEqual([0.5, 0.25]);
    expect([...optimizer.state().values()].map((moment) => moment.item())).toEqual([0, 0, 0, 0]);
    expect([step([0.5, 0], 0.1), optimizer.updates]).toEqual([0.5, 1]);
  });

  it("adds up steps far below bf16's resolution", () => {
    const { step, values } = optimizerOn([0.02, 0.02], { ...SETTINGS, weightDecay: 0 });
    for (let i = 0; i < 1000; i++) step([0.1, 0.1], 1e-6);
    expect(0.02 - values()[0]).toBeCloseTo(1e-3, 5);
  });
});

describe("schedules", () => {
  it.each([
    ["constant", [0, 0.5, 1, 1, 1, 1]],
    ["linear", [0, 0.5, 1, 0.75, 0.5, 0.25]],
    ["cosine", [0, 0.5, 1, 0.8536, 0.5, 0.1464]],
  ])("%s", (lrSchedulerType, rates) => {
    const settings = { learningRate: 1, lrSchedulerType, warmupSteps: 2, maxSteps: 6 };
    expect(rounded(range(6, 1).map((step) => learningRateAt(step, settings)))).toEqual(rates);
  });

  it("visit every row once an epoch, in a new order, with batches that need divide nothing", () => {
    const order = new DataOrder(range(10), 0);
    const seen = range(5).flatMap((index) => order.take(4 * index, 4).map(({ item }) => item));
    expect([seen.slice(0, 10).sort(), seen.slice(10).sort()]).toEqual([range(10), range(10)]);
    expect(seen.slice(0, 10)).not.toEqual(seen.slice(10));
  });
});
