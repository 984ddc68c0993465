import { readFileSync } from "node:fs";
import { DOMParser } from "@xmldom/xmldom";
import { expect, it } from "vitest";
import { evaluationText, runText } from "../../dist/cli/results.js";
import { writeReport } from "../../dist/report/write.js";
import { RunFolder } from "../../dist/run/run-folder.js";
import { resultOf } from "../../dist/run/run-result.js";
import { range } from "../../dist/util/numbers.js";
import { scratch } from "../support/files.js";
import { writeEvaluatedRun } from "../support/reports.js";

it("keeps a table in shape whatever its names hold, and prints no NaN", () => {
  expect(evaluationText({ rows: 2, metrics: { "a\nb\x1b[0m": 1, reward: Number.NaN } })).toEqual([
    "rows         2",
    "a\\nb\\x1b[0m  1.000",
    "reward       -",
  ]);
});

it("says when scores are not those of held-out rows", () => {
  expect(evaluationText({ rows: 2, trainedRows: 1, trainingRowsUnknown: true, metrics: {} }).slice(1)).toEqual([
    "These scores include 1 training row, which the model has seen.",
    "Not all of the model's training rows are known, so it may have seen these rows.",
  ]);
});

const right = (count) => range(40).map((row) => Number(row < count));
const ending = (out) => runText(resultOf(new RunFolder(out), 4));

it("ends a run with the conclusions of its page, the next command and the page's path", () => {
  const kinds = (row) => ({ data: { kind: row < 20 ? "easy" : "hard\x1b[2J & <b>" } });
  const out = writeEvaluatedRun(scratch("my run"), { 0: right(10), 2: right(13), 4: right(12) }, {}, {}, kinds);
  const page = readFileSync(writeReport(out).report, "utf8");
  const lines = ending(out);
  expect(lines.slice(0, 4)).toEqual([
    "step  accuracy  reward",
    "0     0.250     1.250",
    "2     0.325     1.325",
    "4     0.300     1.300",
  ]);
  const paragraphs = ["outcome", "checkpoint", "groups"].map((id) => {
    const [, source] = page.match(new RegExp(`<p id="${id}">(.*?)</p>`, "s"));
    return new DOMParser().parseFromString(`<p>${source}</p>`, "text/xml").documentElement.textContent;
  });
  expect(paragraphs).toEqual([
    expect.stringMatching(/^The model scores better, though by no more than noise could explain/),
    expect.stringMatching(/^Use checkpoint-2/),
    expect.stringContaining('0 of 20 for "hard\\u001b[2J & <b>", against 13 of 20'),
  ]);
  expect(lines).toEqual(expect.arrayContaining(paragraphs));
  expect(lines.slice(-4)).toEqual([
    `  grpo-ma train --out '${out}' --resume --max-steps 8`,
    "",
    `Last checkpoint: ${out}/checkpoint-4`,
    `Report: ${out}/report.html`,
  ]);
});

it.each([
  [{ 0: right(10), 2: right(30), 4: right(20) }, {}, /grpo-ma export --model \S+checkpoint-2 --out \S+-model\n/],
  [
    { 0: right(30), 4: right(10) },
    {},
    /Keep the model.*Next: Run your command again, with --learning-rate 3e-6 --prompts-per-step 2 --out \S+-retry\./s,
  ],
  [{ 0: right(10), 4: right(10) }, {}, /grpo-ma train --out \S+ --resume --max-steps 8/],
  [{ 0: right(10), 4: right(10) }, { task: "(object)" }, /call train again with {"resume":true,"maxSteps":8}/],
  [
    { 0: right(10), 2: right(9), 4: right(30) },
    { rewardsEditedAt: 2 },
    /rewards were edited after step 2.*cannot be compared/,
  ],
  [
    { 0: right(10), 4: right(30) },
    { rows: { training: "0", evaluation: [{ set: "", count: 40, trained: 3 }], isComplete: true } },
    /scores better on evaluation rows \(3 of them training rows\)/,
  ],
])("ends a run with what fits it: case %#", (accuracies, config, words) => {
  expect(ending(writeEvaluatedRun(scratch(), accuracies, config)).join("\n")).toMatch(words);
});

it.each([
  [[0, 9e-4, 6e-4, 3e-4], "--learning-rate 2e-4 --prompts-per-step 2"],
  [[0, 0, 0, 0], "--prompts-per-step 2"],
])("advises a third of the mean of the rates %j that `auto` took, if it took any", (rates, wanted) => {
  const metrics = rates.map((learning_rate, i) => ({ step: i + 1, learning_rate }));
  const folder = writeEvaluatedRun(scratch(), { 0: [1, 1], 4: [0, 0] }, { learningRate: "auto" }, { metrics });
  expect(ending(folder).join()).toContain(`steadier steps, with ${wanted}.`);
});
