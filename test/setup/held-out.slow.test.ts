/** Chains of sft, train, compare and eval, with random seeds, splits and filters, beside a plain model of what was taught. */
import { join } from "node:path";
import fc from "fast-check";
import { expect, it } from "vitest";
import { compare, evaluate, sft, train } from "../../src/index.js";
import { readEvaluatedRows } from "../../src/run/evaluated-rows.js";
import { range } from "../../src/util/numbers.js";
import { dataFile, fixture, json, lines, scratch } from "../support/files.js";
import { collector, letters } from "../support/runs.js";

/** Some questions stand twice, in rows of different kinds. */
const ROWS = range(18).map((i) => ({ question: `What is ${i % 15}?`, kind: i % 2 ? "odd" : "even", completion: "a" }));
const SMALL = { device: "cpu", maxThoughtTokens: 1, maxAnswerTokens: 1 };

const choice = fc.record({
  seed: fc.nat(100),
  where: fc.constantFrom(undefined, undefined, "kind=odd", "kind=even"),
  validationSplit: fc.constantFrom(2, 3, 5, 0.3),
  wording: fc.constantFrom("", "Say: "),
});
const link = fc.record({
  choice,
  command: fc.constantFrom("sft", "train", "compare"),
  evaluatesOn: fc.constantFrom("split", "split", "file", "nothing"),
  from: fc.nat(12),
});

const taskOf = (wording) => ({ ...letters, prompt: ({ question }) => wording + question });
const kept = (where) => ROWS.filter(({ kind }) => !where || where === `kind=${kind}`);
const idOf = ({ question, kind }) => `${question} ${kind}`;

/** Takes one link of the chain, and gives the run's folder. A step takes in every row that the run may train on. */
async function run(model, data, { command, evaluatesOn, from, choice: { seed, where, validationSplit, wording } }) {
  const evaluation = evaluatesOn === "file" ? { evalData: ROWS.slice(from, from + 6) } : { validationSplit };
  const held = evaluatesOn === "nothing" && command !== "compare" ? {} : evaluation;
  const out = scratch("run");
  const options = {
    ...SMALL,
    ...held,
    model,
    data,
    where,
    out,
    task: taskOf(wording),
    maxSteps: 1,
    promptsPerStep: 18,
    loraR: 1,
    learningRate: 1e-5,
  };
  const grpo = { thoughts: 1, answers: 1, beta: 0 };
  if (command === "sft") await sft({ ...options, seed });
  else if (command === "train") await train({ ...options, ...grpo, seed });
  else {
    const evalData = options.evalData && dataFile(options.evalData);
    await compare({ ...options, ...grpo, evalData, seeds: [seed, seed + 1], arms: { a: {} } });
    const [first, second] = [seed, seed + 1].map((one) => join(out, `a/seed-${one}`));
    const rowsOf = (folder) => readEvaluatedRows(folder, 0).map(({ data }) => data);
    expect(rowsOf(second)).toEqual(rowsOf(first));
    return first;
  }
  return out;
}

/** The rows that a run taught. Those of `train` stand in its rollouts, and `sft` takes all that it does not evaluate. */
function taughtBy(out, where) {
  if (json(out, "config.json").command === "train")
    return lines(out, "rollouts.jsonl").map(({ row }) => kept(where)[row]);
  const evaluated = readEvaluatedRows(out, 0).map(({ data }) => data.question);
  return kept(where).filter(({ question }) => !evaluated.includes(question));
}

it("never calls a row held out that the model was taught, and calls no other a training row", async () => {
  const counts = { heldOut: 0, trained: 0, refused: 0 };
  async function check(links, last) {
    const data = dataFile(ROWS);
    const taught = [];
    let model = fixture("qwen2", "model");
    function expectLabels(evaluated, wording) {
      for (const { data: row, trained = false } of evaluated) {
        const isSame = (one) =>
          idOf(one.row) === idOf(row) || (one.wording === wording && one.row.question === row.question);
        expect(trained, idOf(row)).toBe(taught.some(isSame));
        counts[trained ? "trained" : "heldOut"]++;
      }
    }
    for (const one of links) {
      const { where, wording } = one.choice;
      model = await run(model, data, one);
      taught.push(...taughtBy(model, where).map((row) => ({ row, wording })));
      const evaluated = readEvaluatedRows(model, 1);
      expectLabels(evaluated, wording);
      const [{ trained = 0 } = {}] = json(model, "config.json").rows.evaluation;
      expect(trained).toBe(evaluated.filter((row) => row.trained).length);
    }

    const { seed, where, validationSplit, wording } = last;
    const asked = { model, data, where, seed, task: taskOf(wording), withSamples: true };
    const whole = await evaluate(asked);
    expectLabels(whole.samples, wording);
    expect(whole.trainedRows ?? 0).toBe(whole.samples.filter(({ trained }) => trained).length);
    const hooks = collector();
    const split = await evaluate({ ...asked, validationSplit }, hooks).catch((error) => error);
    if (split instanceof Error) {
      counts.refused++;
      expect(split.message).toContain("held-out rows, and the model has been trained on");
    } else {
      expectLabels(split.samples, wording);
      expect([split.trainedRows, hooks.messages.join()]).toEqual([
        undefined,
        expect.stringContaining("out of training"),
      ]);
    }
  }
  await fc.assert(fc.asyncProperty(fc.array(link, { minLength: 1, maxLength: 3 }), choice, check), {
    seed: 1,
    numRuns: 25,
    endOnFailure: true,
  });
  expect(Math.min(...Object.values(counts))).toBeGreaterThan(2);
});

it("evaluates a run after sft on the rows that sft held out, whatever the seeds", async () => {
  const data = dataFile(ROWS);
  const linkOf = (command, seed) => ({
    command,
    evaluatesOn: "split",
    choice: { seed, validationSplit: 4, wording: "" },
  });
  const first = await run(fixture("qwen2", "model"), data, linkOf("sft", 0));
  const rowsOf = (out) => readEvaluatedRows(out, 0).map(({ row, trained }) => [row, trained]);
  expect(rowsOf(first)).toHaveLength(4);
  for (const command of ["train", "compare"])
    expect(rowsOf(await run(first, data, linkOf(command, 1)))).toEqual(rowsOf(first));
});
