import { existsSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { designOf } from "../../dist/commands/compare/arms.js";
import { compare } from "../../dist/commands/compare.js";
import { train } from "../../dist/index.js";
import { comparisonTables } from "../../dist/report/comparison.js";
import { studentT } from "../../dist/report/interval.js";
import { writeReport } from "../../dist/report/write.js";
import { range } from "../../dist/util/numbers.js";
import { dataFile, json, lines, scratch } from "../support/files.js";
import { writeRun } from "../support/reports.js";
import { collector, ROWS, smallRun } from "../support/runs.js";

test("Student's t equals SciPy's t.ppf(0.975, ν)", () => {
  const wanted = [12.70620474, 4.30265273, 3.18244631, 2.77644511, 2.36462425, 2.04227246, 1.96234146];
  expect([1, 2, 3, 4, 7, 30, 999].map((freedom) => studentT(freedom))).toEqual(
    wanted.map((value) => expect.closeTo(value, 7)),
  );
});

describe("the table", () => {
  /** A run whose score rises in a straight line from 0 to `last`, and is evaluated at its ends. */
  function straightRun(folder, { steps, seconds, last, maxSteps = steps, command = "train" }) {
    const metrics = range(steps, 1).map((step) => ({
      step,
      step_time: seconds,
      num_tokens: 100 * seconds * step,
      grad_norm: step === 20 ? 100 : 1,
      ...(command === "train" && { no_zero_rate: step <= 20 ? 0.5 : 1 }),
    }));
    writeRun(
      folder,
      { maxSteps, command },
      { metrics, eval: [0, steps].map((step) => ({ step, iou: (last * step) / steps })) },
    );
  }

  function study(arms) {
    const out = scratch();
    for (const [name, runs] of Object.entries(arms)) {
      for (const [seed, run] of runs.entries()) straightRun(join(out, name, `seed-${seed}`), run);
    }
    const listed = Object.entries(arms).map(([name, runs]) => ({ name, command: runs[0]?.command ?? "train" }));
    writeFileSync(
      join(out, "study.json"),
      JSON.stringify({ formatVersion: 1, metric: "iou", seeds: [0, 1, 2], arms: listed }),
    );
    return writeReport(out);
  }

  test("has scores at equal steps and at equal time, with SciPy's intervals", () => {
    const { comparison } = study({
      slow: [0.5, 0.6, 0.8].map((last) => ({ steps: 20, seconds: 4, last })),
      fast: [1.2, 1.6, 1.8].map((last) => ({ steps: 40, seconds: 1, last })),
      taught: [{ steps: 3, seconds: 1, last: 0.9, command: "sft" }],
      begun: [{ steps: 2, maxSteps: 20, seconds: 1, last: 0.1 }],
      waiting: [],
    });
    // ttest_1samp([.5, .6, .8], 0) and ttest_rel([.6, .8, .9], [.5, .6, .8]), each with confidence_interval().
    expect(comparison.arms[0].atEqualSteps.score.margin).toBeCloseTo(0.379458, 6);
    expect(comparison.arms[1].atEqualSteps.difference.margin).toBeCloseTo(0.143422, 6);
    const { scores, costs } = comparisonTables(comparison);
    expect(scores.map((row) => row.join(" | "))).toEqual([
      "arm | seeds | iou at step 20 | minus slow | iou at 40.0 seconds | minus slow",
      "slow | 3 | 0.633 ± 0.379 | - | 0.317 ± 0.190 | -",
      "fast | 3 | 0.767 ± 0.379 | +0.133 ± 0.143 | 1.533 ± 0.759 | +1.217 ± 0.587",
      "taught | 1 | 0.900 | +0.400 | 0.900 | +0.650",
      "begun | 0 | - | - | - | -",
      "waiting | 0 | - | - | - | -",
    ]);
    expect(costs.slice(2, 4).map((row) => row.join(" | "))).toEqual([
      "fast | 1.000 ± 0.000 | 100 ± 0 | 1.0 ± 0.0 | 0.500 ± 0.000 | -",
      "taught | 1.000 | 100 | 0.0 | - | -",
    ]);
  });

  test("is empty, with no plot, until a run has finished", () => {
    const { plot, comparison } = study({ waiting: [] });
    expect([plot, comparison.steps, comparison.arms[0].atEqualTime.score]).toEqual([undefined, null, null]);
  });
});

describe("compare", () => {
  const arms = { T3A1: { algorithm: "grpo" }, "../T3A2 (ours)": null };
  const small = (changes = {}) => smallRun({ evalData: dataFile(ROWS.slice(0, 2)), seeds: [0, 5], arms, ...changes });
  const weights = (...run) => readFileSync(join(...run, "checkpoint-2/adapter_model.safetensors"));

  test("runs seed by seed, goes on after any interruption, and gives the runs that train gives", async () => {
    const options = small({ saveSteps: 1 });
    // Each attempt is stopped a few events later than the last, so the runs are cut short at many points.
    const stop = new Error("stopped");
    let result = null;
    for (let allowed = 0; !result; allowed += 3) {
      let left = allowed;
      const onProgress = () => {
        if (left-- <= 0) throw stop;
      };
      result = await compare(options, { onProgress }).catch((error) => void expect(error).toBe(stop));
      const [first = [], second = []] = existsSync(options.out)
        ? writeReport(options.out).comparison.arms.map((arm) => arm.seeds)
        : [];
      expect([0, 1]).toContain(first.length - second.length);
    }
    expect(result.comparison.arms.map(({ seeds }) => seeds.join())).toEqual(["0,5", "0,5"]);
    expect(readdirSync(options.out).sort()).toEqual(["T3A1", "T3A2-ours", "report.html", "report.svg", "study.json"]);
    const { seeds: _, arms: __, ...shared } = options;
    const alone = await train({ ...shared, out: scratch("alone"), seed: 5 });
    expect(weights(options.out, "T3A2-ours/seed-5").equals(weights(alone.out))).toBe(true);
    expect(lines(options.out, "T3A2-ours/seed-5/metrics.jsonl").map(({ step }) => step)).toEqual([1, 2]);
    expect(json(options.out, "T3A1/seed-0/config.json").algorithm).toBe("grpo");

    const written = () => statSync(join(options.out, "T3A1/seed-0/metrics.jsonl")).mtimeMs;
    const before = written();
    expect((await compare({ ...options, seeds: [0, 5, 6] })).comparison.arms[1].seeds).toEqual([0, 5, 6]);
    expect(written()).toBe(before);
    await expect(compare({ ...options, seeds: [7, 0], learningRate: undefined })).rejects.toThrow(
      /`learningRate` was 0.003/,
    );
    await expect(compare({ ...options, data: dataFile(ROWS.slice(1)) })).rejects.toThrow(
      /^Arm "T3A1".*`data` have changed/,
    );
  });

  test("teaches an SFT arm from the run with its seed, and goes on past an arm that fails", async () => {
    const task = (reward) => ({ prompt: (row) => row.question, rewards: { accuracy: () => reward } });
    const options = small({
      seeds: [5],
      task: task(1),
      maxAnswerTokens: 100,
      maxSteps: 1,
      thoughts: 8,
      arms: {
        hopeless: { task: task(0), maxAnswerTokens: 2 },
        untaught: { command: "sft", from_run: "hopeless" },
        teacher: { task: task(1) },
        pupil: { command: "sft", from_run: "teacher" },
      },
    });
    const hooks = collector();
    await expect(compare(options, hooks)).rejects.toThrow(
      /^1 of 4 runs failed.*\nuntaught, seed 5: .*no successful response/,
    );
    expect(hooks.messages).toContain("Run 4 of 4: pupil, seed 5.");
    expect(json(options.out, "pupil/seed-5/config.json")).toMatchObject({
      command: "sft",
      fromRun: join(options.out, "teacher/seed-5"),
    });
  });

  test("an arm's own settings win, in any spelling, and null takes a shared one back", () => {
    const { settings } = designOf(
      small({ loraR: 2, arms: { a: { learning_rate: 1, "lora-r": null, numTrainEpochs: 5 } } }),
    ).arms[0];
    expect([settings.learningRate, settings.loraR, settings.maxSteps, settings.thoughts]).toEqual([
      1,
      undefined,
      undefined,
      3,
    ]);
  });

  test.each([
    [{ last: { thougts: 2 } }, /Arm "last": unknown setting "thougts". Did you mean "thoughts"/],
    [{ last: { thoughts: 0 } }, /Arm "last": `thoughts` cannot be 0/],
    [{ last: { command: "sft", answers: 2 } }, /Unknown setting "answers" for sft/],
    [{ last: { command: "eval" } }, /Arm "last": command/],
    [{ last: "grpo" }, /Arm "last": expected settings/],
    [{ last: { data: "absent.jsonl" } }, /Arm "last": .*absent.jsonl/],
    [{ last: { eval_data: null } }, /Arm "last": a score needs `evalData`/],
    [{ last: { output_dir: "x" } }, /"out" cannot be set for one arm/],
    [{ last: { command: "sft", from_run: "T3" } }, /"T3" is no folder, and no train arm .* Those are: T3A1/],
    [{ "t3a1?": {} }, /would share the folder t3a1 with "T3A1"/],
    [{ "..": {} }, /with a letter or a digit/],
    [{ "a\nb": {} }, /one line/],
    [{ 8: {} }, /bare number/],
  ])("refuses the arm %j before any runs", async (last, message) => {
    const options = small({ arms: { ...arms, ...last } });
    await expect(compare(options)).rejects.toThrow(message);
    expect(existsSync(options.out)).toBe(false);
  });

  test.each([
    [{ seeds: [1, 1] }, /listed twice/],
    [{ seeds: 3 }, /expected a list/],
    [{ seed: 3 }, /seeds: \[3\]/],
    [{ arms: {} }, /settings for each arm/],
    [{ arms: [{ thoughts: 2 }] }, /settings for each arm/],
    [{ arms: undefined }, /settings for each arm/],
    [{ seedss: [1] }, /Did you mean "seeds"/],
    [{ out: import.meta.dirname }, /not a comparison's folder/],
    [{ metric: "iou" }, /"iou" is none of those of T3A1: accuracy/],
  ])("refuses %j", async (changes, message) => {
    await expect(compare(small(changes))).rejects.toThrow(message);
  });
});
