/** Rewards that are huge, absent or oddly named give plain results wherever a user reads them. */
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { reportText, runText } from "../../src/cli/results.js";
import { compare, exportModel, train } from "../../src/index.js";
import { keyedUniform } from "../../src/util/random.js";
import { dataFile, scratch } from "../support/files.js";
import { letters, smallRun } from "../support/runs.js";

it.each([
  ["huge", ({ completion }) => (keyedUniform([completion]) < 0.5 ? -1e308 : 1e308)],
  ["always the largest", () => 1e308],
  ["absent", () => null],
])("with rewards that are %s", async (_, reward) => {
  const options = smallRun({
    task: { ...letters, rewards: { "a\nb\x1b": reward } },
    evalData: dataFile(["b", "c", "d"].map((question) => ({ question }))),
    evalSteps: 4,
    maxSteps: 8,
    loraR: 2,
  });
  const events = [];
  const onProgress = ({ message, detail }) => events.push(message ?? detail);
  const run = await train(options, { onProgress });
  const { out } = await exportModel({ model: run.out, out: scratch("model") }, { onProgress });
  const arms = { a: {}, b: { answers: 1 } };
  const study = await compare({ ...options, out: scratch("study"), maxSteps: 1, seeds: [0, 1], arms });
  const files = [join(run.out, "report.html"), join(out, "README.md"), study.report, study.plot ?? study.report];
  const pages = files.map((path) => readFileSync(path, "utf8").replace(/<script.*<\/script>/s, ""));
  for (const text of [events.join("\n"), ...runText(run), ...reportText(study), ...pages])
    expect(text.match(/.{0,60}(NaN|Infinity|∞|\d{30}).{0,20}/)?.[0]).toBe(undefined);
});
