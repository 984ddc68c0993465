import { readdirSync } from "node:fs";
import { describe, expect, it, vi } from "vitest";
import { planText } from "../../src/cli/results.js";
import { Pilot } from "../../src/commands/plan/pilot.js";
import { plan } from "../../src/index.js";
import { dataFile, fixture, scratch } from "../support/files.js";
import { byPart, cli, longThoughts, ROWS, smallRun } from "../support/runs.js";

describe("plan", () => {
  const pilot = (task, changes) =>
    plan(smallRun({ ...longThoughts, answers: 4, task, trees: 16, covarianceTrees: 2, out: undefined, ...changes }));

  it("says M = 1 when the answers under a thought agree", async () => {
    const { advice, variance, covariance } = await pilot(byPart("thought"));
    expect(advice).toMatchObject({ answers: 1, noiseRatio: 1, intervals: { answers: [1, 1] } });
    expect([variance.within, covariance]).toEqual([0, undefined]);
    // A uniform reward's variance is 1/12.
    expect(Math.abs(variance.between - 1 / 12)).toBeLessThan(0.04);
  });

  it("finds the variance in the answers when it is there, and keeps to the budget", async () => {
    const { advice, variance, seconds, shapes, covariance } = await pilot(byPart("answer"), { stepSeconds: 30 });
    // Answers of two tokens often repeat, which moves a little of the 1/12 to between the thoughts.
    expect(Math.abs(variance.within + variance.between - 1 / 12)).toBeLessThan(0.02);
    expect(variance.between).toBeLessThan(variance.within / 3);
    expect(shapes.at(-1)).toMatchObject({ thoughts: advice.thoughts, answers: advice.answers });
    expect(shapes.at(-1).seconds).toBeLessThanOrEqual(seconds.step);
    expect(covariance.diagonalEnergy).toBeGreaterThan(0.5);
  });

  it("recovers known costs, however slow the first step is", async () => {
    let startUp = 1000;
    const { step } = Pilot.prototype;
    vi.spyOn(Pilot.prototype, "step").mockImplementation(async function (...args) {
      const { work } = await step.apply(this, args);
      const sample = startUp + 6 * work.passes + 0.5 * work.responseTokens;
      startUp = 0;
      return { work, sample, score: 4 * work.responses, update: work.promptTokens + 1.5 * work.responseTokens };
    });
    const found = await pilot(byPart("answer"));
    expect(found.costs).toEqual({ autoPassCost: 3, autoPromptCost: 0.5, autoRewardCost: 2 });
    expect(found.shapes[0]).toMatchObject({ thoughts: 4, answers: 4, efficiency: 1 });
    expect(planText(found).at(-1)).toMatch(
      /^Use --thoughts \d+ --answers \d, at about [\d.]+ s a step, for an [^:]*\.$/,
    );
  });

  it("gives no advice from rewards that never differ, and writes nothing", () => {
    const [cwd, temporary] = [scratch(), scratch()];
    const { stdout, stderr } = cli(
      [
        ...["plan", "--model", fixture("qwen2", "model"), "--task", "math", "--data", dataFile(ROWS)],
        ..."--trees 2 --covariance-trees 0 --max-thought-tokens 2 --max-answer-tokens 2 --lora-r 2".split(" "),
      ],
      { TMPDIR: temporary },
      cwd,
    );
    expect(stdout, stderr).toMatch(/costs for auto.*More --covariance-trees.*the pilot says nothing about K and M/s);
    // A pilot's folder has a name of its own, so look at all that it could have written to.
    expect([readdirSync(cwd), readdirSync(temporary)]).toEqual([[], []]);
  });
});
