import { readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { readRecipe } from "../../src/config/recipe.js";
import { evaluate, score, train } from "../../src/index.js";
import {
  evaluatedRowsPath,
  evaluatedSteps,
  readEvaluatedRows,
  writeEvaluatedRows,
} from "../../src/run/evaluated-rows.js";
import { mean, range } from "../../src/util/numbers.js";
import { dataFile, file, lines, scratch } from "../support/files.js";
import { letters, ROWS, smallRun } from "../support/runs.js";

const numbered = (count) => range(count).map((i) => ({ question: `What is ${i}?`, answer: `${i}` }));
const short = (changes) => smallRun({ maxSteps: 1, loraR: 2, maxThoughtTokens: 3, maxAnswerTokens: 2, ...changes });
const rowsOf = (samples) => samples.map(({ row }) => row);

describe("held-out rows", () => {
  it("are kept by each evaluation, and are what eval scores for the run and for its recipe", async () => {
    const options = short({ data: dataFile(numbered(20)), validationSplit: 0.25, seed: 3 });
    const run = await train(options);
    const kept = readEvaluatedRows(run.out, 1);
    expect([evaluatedSteps(run.out), kept.length]).toEqual([[0, 1], 5]);
    expect(mean(kept.map(({ reward }) => reward))).toBeCloseTo(run.evaluations[1].reward, 10);
    for (const { row, data, messages } of kept) {
      expect(data).toEqual(numbered(20)[row]);
      expect(messages.at(-1).content).toContain(data.question);
    }
    expect(lines(run.out, "rollouts.jsonl").filter(({ row }) => rowsOf(kept).includes(row))).toEqual([]);

    const asked = { task: letters, withSamples: true };
    expect((await evaluate({ ...asked, model: run.out, seed: 9 })).samples).toEqual(kept);
    const recipe = readRecipe(file("recipe.json", JSON.stringify({ ...options, task: "math" })), "eval");
    expect(rowsOf((await evaluate({ ...recipe, ...asked })).samples)).toEqual(rowsOf(kept));
    expect((await evaluate({ ...recipe, ...asked, data: dataFile(ROWS) })).rows).toBe(ROWS.length);

    writeFileSync(options.data, readFileSync(dataFile(numbered(21))));
    await expect(evaluate({ ...asked, model: run.out })).rejects.toThrow("The run's data has changed");
  });

  it("are the first of a run's named sets", async () => {
    const run = await train(short({ evalData: { a: dataFile(numbered(3)), b: dataFile(ROWS) }, evalRows: 2 }));
    expect(readEvaluatedRows(run.out, 0).map(({ set, row }) => `${set}${row}`)).toEqual(["a0", "a1", "b0", "b1"]);
    const { rows, metrics } = await evaluate({ model: run.out, task: letters });
    expect([rows, metrics.reward]).toEqual([2, run.evaluations[1]["a/reward"]]);
  });
});

it("writes each response to --out, and replaces no file", async () => {
  const { model, task, data } = short();
  const options = { model, task, data, evalRows: 2, samples: 2, maxThoughtTokens: 3, maxAnswerTokens: 2 };
  const out = scratch("new/rows.jsonl");
  const { samples } = await evaluate({ ...options, out, withSamples: true });
  expect(lines(out)).toEqual(samples);
  expect(samples.map(({ row, sample = "greedy" }) => `${row} ${sample}`).join()).toBe(
    "0 greedy,1 greedy,0 0,0 1,1 0,1 1",
  );
  await expect(evaluate({ ...options, out: data })).rejects.toThrow("already exists");
  expect(lines(data)).toEqual(ROWS);
});

describe("a file of evaluated rows", () => {
  const rowWith = (row, completion, data) => () => ({ ...EMPTY, row, completion, data });
  const EMPTY = { place: "", messages: [], answer: "", reward: 1, rewards: {} };
  const long = `start${"x".repeat(100_000)}end`;

  it("is whole at any size, but for the bytes of images", () => {
    const [run, data] = [scratch(), { long, list: range(200) }];
    const rows = range(100).map((row) => rowWith(row, long, { ...data, image: { bytes: Buffer.alloc(1e3) } }));
    writeEvaluatedRows(evaluatedRowsPath(run, 0), rows);
    expect(statSync(evaluatedRowsPath(run, 0)).size).toBeGreaterThan(20e6);
    expect(readEvaluatedRows(run, 0)).toEqual(
      range(100).map((row) => rowWith(row, long, { ...data, image: { bytes: "[1000 bytes]" } })()),
    );
  });

  it("has shorter copies of the rows' long fields in a run, and whole responses", () => {
    const run = scratch();
    writeEvaluatedRows(evaluatedRowsPath(run, 0), [rowWith(0, long, { long })], { abridgesData: true });
    expect(readEvaluatedRows(run, 0)).toMatchObject([
      { completion: long, data: { long: `${long.slice(0, 10_000)}[… 90008 more characters]` } },
    ]);
  });

  it("gives `score` the scores of `eval`", async () => {
    const [{ model, task, data }, out] = [short(), scratch("rows.jsonl")];
    const { metrics } = await evaluate({ model, task, data, out, maxThoughtTokens: 3, maxAnswerTokens: 2 });
    expect((await score({ task, data, predictions: out })).metrics).toEqual(metrics);
  });
});

it("says if the model's training rows are not known", async () => {
  const { out } = await train(short());
  const options = { model: out, task: letters, data: dataFile(numbered(1)) };
  expect(await evaluate(options)).not.toHaveProperty("trainingRowsUnknown");
  rmSync(join(out, "trained-rows.bin"));
  expect(await evaluate(options)).toHaveProperty("trainingRowsUnknown", true);
});
