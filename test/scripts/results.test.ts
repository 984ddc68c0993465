/** The analysis behind docs/results.md, on records whose figures are worked out by hand. Student's t is 4.303 for three seeds. */
import { readFileSync } from "node:fs";
import { expect, it } from "vitest";
import { claimsTable } from "../../scripts/results/claims.js";
import { measured } from "../../scripts/results/gradients.js";
import { resultFiles } from "../../scripts/results/page.js";
import { ratesTable, timesTable } from "../../scripts/results/rates.js";
import { Study } from "../../scripts/results/study.js";
import { errorsAt } from "../../scripts/results/theorem.js";

/** Each run goes in a straight line from 0.2 to its end, in 20 steps. */
const arm = (ends, seconds = 20, more = {}) => ({
  ...ends.map((end) => ({
    ...{ gradientSpikes: 0, noZeroRate: 0.5, thoughts: 4, answers: 1, ...more },
    scores: [
      [0, 0, 0.2],
      [20, seconds, end],
    ],
  })),
});
const arms = {
  T4A1: arm([0.3, 0.4, 0.5], 20, { gradientSpikes: 1 }),
  T4A4: arm([0.41, 0.52, 0.63], 40, { noZeroRate: 0.4 }),
  T16A1: arm([0.43, 0.54, 0.65], 80),
};

it("judges the paper's claims by the stated rules", () => {
  expect(claimsTable({ toy: new Study(arms) }).map((row) => row[2])).toEqual([
    "toy",
    "+0.120 ± 0.025 **for**",
    "2.00 ± 0.00 **against**",
    "+0.014 ± 0.027",
    "0.50 ± 0.00 **for**",
    "+1.0 ± 0.0 **for**",
    "-0.100 ± 0.000 **against**",
    "-",
    "+0.60 ± 0.12",
    "-",
  ]);
});

it("holds auto against the shape that is best at equal time, not at equal steps", () => {
  const against = (ends) => new Study({ ...arms, auto: arm(ends) }).autoAgainstBest();
  expect(against([0.27, 0.41, 0.5])).toEqual(["T4A1", "-0.007", "0.012", "yes"]);
  expect(against([0.27, 0.39, 0.5])).toEqual(["T4A1", "-0.013", "0.009", "no"]);
});

it("holds a run with no rate against the best fixed rate's gain", () => {
  const study = { "no-rate": arm([0.4, 0.5, 0.6]), "rate-1": arm([0.9, 0, 0]), "rate-3": arm([0.5, 0.6, 0.7]) };
  const row = ["toy", "20.0", "50.0", "1: 30.0; 3: 60.0", "-10.0 ± 0.0", "75%"];
  expect(ratesTable({ toy: new Study(study) })[1]).toEqual(row);
});

it("finds when a run with no rate passes tuned GRPO's final score, or that it never does", () => {
  const against = (ends) =>
    timesTable({ toy: new Study({ "no-rate-longer": arm([0.5, 0.7]), T16A1: arm(ends, 10) }) })[1].slice(1);
  // After 10 of their 20 seconds, the runs with no rate are at 35 and 45.
  expect(against([0.45, 0.55])).toEqual(["2", "50.0", "10", "1.50", "-10.0 ± 0.0"]);
  expect(against([0.65, 0.75])).toEqual(["2", "70.0", "10", "over 2.00", "-30.0 ± 0.0"]);
});

it("averages a curve over the steps at which every seed was evaluated", () => {
  const runs = arm([0.4, 0.8]);
  Object.values(runs)[0].scores.splice(1, 0, [1, 1, 0.3]);
  expect(new Study({ runs }).curve("runs")).toEqual({ x: [0, 20], y: [0.2, expect.closeTo(0.6)] });
});

it("takes signal over noise apart from a gradient's length", () => {
  // The true gradient is (2, 0), and the steps' are (1, ±3).
  const shapes = { "4x1": { along: [2, 2], square: [10, 10], seconds: [1, 3] } };
  expect(measured({ signal: 4, shapes }, "4x1")).toEqual({ ratio: 1 / 9, seconds: 2 });
});

it("finds the advantage's exact error for two thoughts, and the formula's for many answers", () => {
  // True advantages are ±√½. One answer each gives those 9 times in 16, the reverse once, and else zeros.
  const { measured: error } = errorsAt({ answers: 4, right: Array(20).fill([3, 1]) }, 2, 1);
  expect(Math.abs(error - (2 / 16 + 3 / 16))).toBeLessThan(0.02);
  const many = errorsAt({ answers: 10, right: [[1, 4, 5, 9]] }, 4, 200);
  expect(Math.abs(many.measured / many.formula - 1)).toBeLessThan(0.2);
});

it("the page and its plots are what the stored numbers give", () => {
  for (const [path, content] of Object.entries(resultFiles())) expect(readFileSync(path, "utf8"), path).toBe(content);
});
