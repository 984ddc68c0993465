import { describe, expect, it } from "vitest";
import { scope } from "../../src/engine/tensor/scope.js";
import { tensor } from "../../src/engine/tensor/tensor.js";
import { assignAdvantages, standardise } from "../../src/objective/advantages.js";
import { rolloutMetrics } from "../../src/objective/diagnostics.js";
import { policyLoss } from "../../src/objective/loss.js";
import { emptyNode, levels } from "../../src/rollout/tree.js";
import { device } from "../support/models.js";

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

  it("are finite for the largest rewards, and keep their proportions", () => {
    const most = Number.MAX_VALUE;
    const rewards = [
      [most, -most],
      [most, most],
    ];
    expect(advantages(rewards)).toEqual([
      [-Math.SQRT1_2, Math.SQRT1_2].map((value) => Number(value.toFixed(4))),
      [0.5, -1.5, 0.5, 0.5],
    ]);
    expect(rounded(standardise(rewards.flat(), "none").map((value) => value / 2 ** 40))).toEqual([
      0.3333, -1, 0.3333, 0.3333,
    ]);
    expect(standardise([3e9, 1e9], "none")).toEqual([1e9, -1e9]);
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

it("reports a rollout's metrics", () => {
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
