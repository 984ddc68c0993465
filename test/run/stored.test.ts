/** Run folders that released versions wrote. scripts/store-run.mjs made them, and they never change. */
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { evaluate, exportModel, generate, report, sft, train } from "../../src/index.js";
import { readEvaluatedRows } from "../../src/run/evaluated-rows.js";
import { FORMAT_VERSION } from "../../src/run/format.js";
import { dataFile, edited, fixture, json, lines, scratch } from "../support/files.js";
import { collector } from "../support/runs.js";

const names = readdirSync(fixture("runs")).filter((name) => !name.endsWith(".json"));

function copyOf(name, changes = {}) {
  const config = readFileSync(fixture("runs", name, "config.json"), "utf8").replaceAll("FIXTURES", fixture());
  return edited(fixture("runs", name), { "config.json": JSON.stringify({ ...JSON.parse(config), ...changes }) });
}

/** The stored adapter names its base as FIXTURES, so the base is given beside it. */
const sourceOf = (out) => ({ model: json(out, "config.json").model, adapter: out });

it("has one of the current format", () => {
  expect(names.map((name) => json(fixture("runs", name), "config.json").formatVersion)).toContain(FORMAT_VERSION);
});

describe.each(names)("the stored run %s", (name) => {
  const { command } = json(fixture("runs", name, "config.json"));
  const logs = readdirSync(fixture("runs", name)).filter((file) => file.endsWith(".jsonl"));

  it("resumes as the version that wrote it did, and keeps its logs", async () => {
    const out = copyOf(name);
    await { train, sft }[command]({ out, resume: true, maxSteps: 5 });
    const { loss, kl, grad_norm, num_tokens } = json(fixture("runs", `${name}-next.json`));
    const close = (value) => expect.closeTo(value, 4);
    const wanted = {
      step: 4,
      loss: close(loss),
      grad_norm: close(grad_norm),
      num_tokens,
      ...(kl && { kl: close(kl) }),
    };
    expect(lines(out, "metrics.jsonl")[3]).toMatchObject(wanted);
    for (const log of logs) {
      const before = lines(fixture("runs", name, log));
      expect(lines(out, log).slice(0, -1).slice(0, before.length)).toEqual(before);
    }
    expect(
      Object.keys(json(out, "config.json")).filter((key) => /behaviourVersion|autoRule|sceneView/.test(key)),
    ).toEqual([]);
  });

  it("gives the evaluation that it logged", async () => {
    const out = copyOf(name);
    const { metrics } = await evaluate(sourceOf(out));
    expect({ step: 3, ...metrics }).toEqual(lines(out, "eval.jsonl").at(-1));
  });

  it("exports a model that answers as the run does", async () => {
    const source = sourceOf(copyOf(name));
    const { out } = await exportModel({ ...source, out: scratch("merged") });
    const asked = { prompt: "hello", temperature: 0, maxThoughtTokens: 4, maxAnswerTokens: 3 };
    expect(await generate({ model: out, ...asked })).toEqual(await generate({ ...source, ...asked }));
  });

  it("gets a report with its prompts and pictures", async () => {
    const folder = copyOf(name);
    expect(await report({ folder })).toEqual({ report: join(folder, "report.html") });
    const page = readFileSync(join(folder, "report.html"), "utf8");
    expect(page).toContain("checkpoint-3");
    for (const { images, messages } of existsSync(join(folder, "examples.jsonl"))
      ? lines(folder, "examples.jsonl")
      : []) {
      expect(page).toContain(images[0].jpeg);
      expect(page).toContain(messages[0].content);
    }
  });
});

describe("a stored run with no record of its rows", () => {
  const name = "6c2a938-sft";
  const questionsAt = (run, step) => readEvaluatedRows(run, step).map(({ data }) => data.question);
  const heldOut = questionsAt(fixture("runs", name), 0);
  const data = fixture("data/sums.jsonl");

  it("keeps its held-out rows when it is resumed, and hands them to a run that starts from it", async () => {
    const out = copyOf(name);
    const next = { ...sourceOf(out), task: fixture("letters.mjs"), data, validationSplit: 4, maxSteps: 1, thoughts: 2 };
    expect(questionsAt((await train({ ...next, out: scratch("next") })).out, 0)).toEqual(heldOut);
    await sft({ out, resume: true, maxSteps: 4 });
    expect(questionsAt(out, 4)).toEqual(heldOut);
  });

  it("is known to have been trained on the other rows", async () => {
    const { rows, trainedRows } = await evaluate({ ...sourceOf(copyOf(name)), data });
    expect([rows, trainedRows]).toEqual([20, 6]);
  });

  it("has no row called held out once its data is gone", async () => {
    const hooks = collector();
    await evaluate({ ...sourceOf(copyOf(name, { data: scratch("gone.jsonl") })), data, validationSplit: 4 }, hooks);
    expect(hooks.messages[0]).toContain("cannot all be found");
    expect(hooks.messages.join()).not.toContain("out of training");
  });

  it("names the way on if it would now train on other rows", async () => {
    const out = copyOf("6c2a938");
    const [first] = lines(fixture("images/rows.jsonl"));
    const evalData = dataFile([{ ...first, image: fixture("images", first.image) }]);
    await expect(train({ out, resume: true, maxSteps: 4, evalData })).rejects.toThrow(`pass \`model: "${out}"\``);
  });

  it("is scored on training rows, if it evaluated on its own data", async () => {
    const { rows, trainedRows } = await evaluate(sourceOf(copyOf("format-1")));
    expect(trainedRows).toBe(rows);
  });
});
