import { readdirSync } from "node:fs";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { plan } from "../../src/index.js";
import { Grpo } from "../../src/train/grpo/grpo.js";
import { dataFile, fixture, scratch } from "../support/files.js";
import { byPart, cli, longThoughts, ROWS, smallRun } from "../support/runs.js";

describe("plan", () => {
  const pilot = (task) =>
    plan(smallRun({ ...longThoughts, answers: 4, task, trees: 16, covarianceTrees: 2, out: undefined }));

  it("says M = 1 when the answers under a thought agree", async () => {
    const { advice, variance, covariance } = await pilot(byPart("thought"));
    expect(advice).toMatchObject({ answers: 1, noiseRatio: 1, intervals: { answers: [1, 1] } });
    expect([variance.within, covariance]).toEqual([0, undefined]);
    // A uniform reward's variance is 1/12.
    expect(Math.abs(variance.between - 1 / 12)).toBeLessThan(0.04);
  });

  it("finds the variance in the answers when it is there, and keeps to the budget", async () => {
    const { advice, variance, seconds, covariance } = await pilot(byPart("answer"));
    // Answers of two tokens often repeat, which moves a little of the 1/12 to between the thoughts.
    expect(Math.abs(variance.within + variance.between - 1 / 12)).toBeLessThan(0.02);
    expect(variance.between).toBeLessThan(variance.within / 3);
    const cost = seconds.prompt + advice.thoughts * (seconds.thought + advice.answers * seconds.answer);
    expect(2 * cost).toBeLessThan(seconds.step * 1.0001);
    expect(covariance.diagonalEnergy).toBeGreaterThan(0.5);
  });

  it("recovers known costs, however slow the first step is", async () => {
    let [clock, startUp] = [0, 1000];
    onTestFinished(() => vi.restoreAllMocks());
    vi.spyOn(performance, "now").mockImplementation(() => 1000 * clock);
    vi.spyOn(Grpo.prototype, "step").mockImplementation(async function () {
      const { promptsPerStep, thoughts, answers } = this.inputs.settings;
      clock += startUp + promptsPerStep * (7 + thoughts * (3 + answers * 0.5));
      startUp = 0;
      return { metrics: {} };
    });
    expect((await pilot(byPart("answer"))).seconds).toMatchObject({ prompt: 7, thought: 3, answer: 0.5 });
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
    expect(stdout, stderr).toMatch(
      /seconds for each thought.*More --covariance-trees.*the pilot says nothing about K and M/s,
    );
    // A pilot's folder has a name of its own, so look at all that it could have written to.
    expect([readdirSync(cwd), readdirSync(temporary)]).toEqual([[], []]);
  });
});
