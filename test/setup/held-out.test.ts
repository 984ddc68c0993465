/** Which rows are held out of one run. held-out.slow.test.ts follows them through chains of runs. */
import { cpSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { describe, expect, it } from "vitest";
import { readRecipe } from "../../src/config/recipe.js";
import { evaluate, sft, train } from "../../src/index.js";
import { readEvaluatedRows } from "../../src/run/evaluated-rows.js";
import { range } from "../../src/util/numbers.js";
import { dataFile, file, fixture, json, scratch } from "../support/files.js";
import { cli, collector, letters, smallRun } from "../support/runs.js";
import { trainingRows } from "../support/stages.js";

const numbered = (count, from = 0) =>
  range(count, from).map((i) => ({ question: `What is ${i}?`, kind: i % 2 ? "odd" : "even", completion: "a" }));
const short = (changes) => smallRun({ maxSteps: 1, loraR: 2, maxThoughtTokens: 2, maxAnswerTokens: 1, ...changes });

/** The rows that a run would train on, and those of each of its evaluation sets. */
async function sidesOf(options, notify = undefined) {
  using rows = await trainingRows({ task: letters, ...options }, notify);
  return [rows.main, ...rows.evaluation].map(({ dataset, indices }) => indices.map((index) => dataset.row(index).data));
}
const questionsOf = (rows) => rows.map(({ question }) => question).sort();

describe("a validation split", () => {
  it("follows from the rows, whatever the seed, their order, their format or the prompt's wording", async () => {
    const rows = numbered(30);
    const heldOut = async (changes) => questionsOf((await sidesOf({ data: rows, validationSplit: 6, ...changes }))[1]);
    const wanted = await heldOut({});
    const table = file(
      "a.csv",
      `kind,question,completion\n${rows.map((row) => `${row.kind},${row.question},a\n`).join("")}`,
    );
    const task = { ...letters, prompt: ({ question }) => `Say: ${question}` };
    for (const changes of [{ seed: 5 }, { data: rows.toReversed() }, { data: table }, { task }]) {
      expect(await heldOut(changes)).toEqual(wanted);
    }
    expect(await heldOut({ validationSplit: 10 })).toEqual(expect.arrayContaining(wanted));
  });

  it("keeps a photograph on one side, also under another name", async () => {
    const names = ["wide.png", "tall.png", "tiny.png", "alpha.png", "palette.png"];
    const folder = scratch();
    for (const name of names) cpSync(fixture("images", name), join(folder, `copy-${name}`));
    const data = range(20).map((i) => {
      const name = names[i % 5];
      return { question: `q${i}`, name, image: i < 10 ? fixture("images", name) : join(folder, `copy-${name}`) };
    });
    const [training, heldOut] = (await sidesOf({ data, validationSplit: 0.2 })).map((rows) =>
      rows.map(({ name }) => name),
    );
    expect([training.length, heldOut.length, new Set(heldOut).size]).toEqual([16, 4, 1]);
    expect(training).not.toContain(heldOut[0]);
  });
});

describe("rows that are in the evaluation data too", () => {
  it("are left out of training, with a count, whatever other fields they have", async () => {
    const hooks = collector();
    const evalData = numbered(6, 7).map(({ question }, id) => ({ question, id }));
    const [training, heldOut] = await sidesOf({ data: numbered(10), evalData }, hooks.onProgress);
    expect([training, heldOut]).toEqual([numbered(7), evalData]);
    expect(hooks.messages).toEqual(["Left 3 of 10 rows out of training, since they are evaluation rows too."]);
  });

  it("are known by their question under another system message, unless that message is what poses the problem", async () => {
    const task = {
      ...letters,
      prompt: ({ rules, question }) => [
        { role: "system", content: rules },
        { role: "user", content: question },
      ],
    };
    const withRules = (rows, rules) => rows.map((row) => ({ ...row, rules }));
    const [training] = await sidesOf({
      task,
      data: withRules(numbered(4), "a, b"),
      evalData: withRules(numbered(3, 2), "a"),
    });
    expect(questionsOf(training)).toEqual(questionsOf(numbered(2)));
    const posed = numbered(7).map(({ question }) => ({ rules: question, question: "Go." }));
    expect((await sidesOf({ task, data: posed.slice(0, 4), evalData: posed.slice(3) }))[0]).toEqual(posed.slice(0, 3));
  });

  it("are known by their question under other tools, which still make another prompt for --unique", async () => {
    const offering = (name, rows) => rows.map((row) => ({ ...row, tools: [{ type: "function", function: { name } }] }));
    const data = [...offering("a", numbered(4)), ...offering("b", numbered(1))];
    const [training] = await sidesOf({ data, unique: true, evalData: offering("c", numbered(3, 2)) });
    expect(training).toEqual([data[0], data[1], data[4]]);
  });

  it("are left out when a glob takes their file in", async () => {
    const evalData = dataFile(numbered(3));
    writeFileSync(join(dirname(evalData), "more.jsonl"), JSON.stringify(numbered(1, 3)[0]));
    expect((await sidesOf({ data: join(dirname(evalData), "*.jsonl"), evalData }))[0]).toEqual(numbered(1, 3));
  });

  it("are not those that only share a prompt which hides the task's state", async () => {
    const task = { ...letters, prompt: () => "Guess.", respond: () => null };
    const hooks = collector();
    const [training] = await sidesOf({ task, data: numbered(4), evalData: numbered(3, 3) }, hooks.onProgress);
    expect(training).toEqual(numbered(3));
  });

  it("are called training rows in every result, if they are all the rows", async () => {
    const [data, hooks] = [dataFile(numbered(3)), collector()];
    const run = await train(short({ data, evalData: data, task: fixture("letters.mjs") }), hooks);
    expect([run.trainedRows, json(run.out, "config.json").rows.evaluation]).toEqual([
      3,
      [{ set: "", count: 3, trained: 3 }],
    ]);
    expect(hooks.messages).toContainEqual(expect.stringMatching(/^Step 1, on 3 training rows/));
    expect(readEvaluatedRows(run.out, 1).map(({ trained }) => trained)).toEqual([true, true, true]);
    const { stdout, stderr } = cli(["eval", "--model", run.out]);
    expect(stdout).toContain("3 training rows");
    expect(stdout + stderr).not.toMatch(/held.out/);
  });
});

describe("eval", () => {
  it("scores a filtered run's own held-out rows for its split, and refuses a larger one", async () => {
    const { model, task, data, out, maxSteps, loraR } = short({ data: dataFile(numbered(20)) });
    const limits = { maxThoughtTokens: 2, maxAnswerTokens: 1 };
    await sft({ model, task, data, out, maxSteps, loraR, ...limits, where: "kind=odd", validationSplit: 4 });
    const again = { model: out, task, data, withSamples: true };
    const { samples } = await evaluate({ ...again, validationSplit: 4, seed: 7 });
    expect(samples).toEqual(readEvaluatedRows(out, 1));
    await expect(evaluate({ ...again, validationSplit: 6 })).rejects.toThrow("trained on all but 4 of these");
  });

  it("asks for data when a training recipe holds nothing out, and takes a recipe of its own as it is", async () => {
    const { model, data } = short();
    const shared = { model, data, task: fixture("letters.mjs"), maxThoughtTokens: 2, maxAnswerTokens: 1 };
    const recipe = (changes) => readRecipe(file("a.json", JSON.stringify({ ...shared, ...changes })), "eval");
    for (const training of [{ out: "runs/a" }, { learning_rate: 1e-4 }]) {
      await expect(evaluate(recipe(training))).rejects.toThrow("Give the rows to score as `data`");
    }
    expect((await evaluate({ ...recipe({ out: "runs/a" }), data: dataFile(numbered(2)) })).rows).toBe(2);
    expect((await evaluate(recipe({}))).rows).toBe(5);
  });
});
