import { expect, it } from "vitest";
import { evaluationText, runText } from "../../src/cli/results.js";

it("keeps a table in shape whatever its names hold, and prints no NaN", () => {
  expect(evaluationText({ rows: 2, metrics: { "a\nb\x1b[0m": 1, reward: Number.NaN } })).toEqual([
    "rows         2",
    "a\\nb\\x1b[0m  1.000",
    "reward       -",
  ]);
});

it("says when scores are not those of held-out rows under one reward", () => {
  expect(evaluationText({ rows: 2, trainedRows: 1, trainingRowsUnknown: true, metrics: {} }).slice(1)).toEqual([
    "These scores include 1 training row, which the model has seen.",
    "Not all of the model's training rows are known, so it may have seen these rows.",
  ]);
  const evaluations = [
    { step: 0, old: 1 },
    { step: 4, new: 0 },
  ];
  const best = { checkpoint: "/b", step: 4, metric: "new", value: 0 };
  expect(runText({ out: "/", step: 4, checkpoint: "/b", best, rewardsEditedAt: 2, evaluations })).toEqual([
    "step  old    new",
    "0     1.000  -",
    "4     -      0.000",
    "The rewards were edited after step 2, so scores up to that step cannot be compared with later ones.",
    "Last checkpoint: /b",
    "Best checkpoint after step 2: /b (new 0.000)",
  ]);
});
