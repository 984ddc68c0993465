/** A run travels with its project. */
import { cpSync, mkdirSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { evaluate, exportModel, train } from "../../src/index.js";
import { dataFile, fixture, json, scratch } from "../support/files.js";
import { ROWS, smallRun } from "../support/runs.js";

const taskText = (value) => `export default { prompt: (row) => row.question, rewards: { accuracy: () => ${value} } };`;

/** A project that holds its model, task and data, with a run in it. */
async function trainedProject() {
  const folder = scratch("project");
  mkdirSync(join(folder, "data"), { recursive: true });
  cpSync(fixture("qwen2/model"), join(folder, "model"), { recursive: true });
  cpSync(dataFile(ROWS), join(folder, "data/rows.jsonl"));
  writeFileSync(join(folder, "task.mjs"), taskText(1));
  const paths = { model: "model", task: "task.mjs", data: "data/*.jsonl", out: "runs/a" };
  const inside = Object.fromEntries(Object.entries(paths).map(([key, path]) => [key, join(folder, path)]));
  await train(smallRun({ ...inside, validationSplit: 1, maxSteps: 1, loraR: 2 }));
  return folder;
}

it("uses the task of a copy of its project", async () => {
  const [original, copy] = [await trainedProject(), scratch("copy")];
  cpSync(original, copy, { recursive: true });
  writeFileSync(join(copy, "task.mjs"), taskText(0.25));
  const accuracyIn = async (folder) => (await evaluate({ model: join(folder, "runs/a") })).metrics.accuracy;
  expect([await accuracyIn(original), await accuracyIn(copy)]).toEqual([1, 0.25]);
  const { evaluations } = await train({ out: join(copy, "runs/a"), resume: true, maxSteps: 2 });
  expect(evaluations.at(-1).accuracy).toBe(0.25);
});

it("is evaluated, resumed and exported after its project has moved", async () => {
  const moved = scratch("moved");
  renameSync(await trainedProject(), moved);
  const out = join(moved, "runs/a");
  expect((await evaluate({ model: out })).rows).toBe(1);
  const { step, best } = await train({ out, resume: true, maxSteps: 2 });
  expect([step, best.step, json(out, "config.json").task]).toEqual([2, 1, join(moved, "task.mjs")]);
  // The best checkpoint was written before the move, and names the model's old place.
  expect(json((await exportModel({ model: out, out: scratch("merged") })).out, "config.json").model_type).toBe("qwen2");
});

it("finds the files that stayed when it moves alone, and takes a new name for a file that is gone", async () => {
  const [folder, out] = [await trainedProject(), scratch("alone")];
  renameSync(join(folder, "runs/a"), out);
  expect((await evaluate({ model: out })).metrics.accuracy).toBe(1);
  renameSync(join(folder, "task.mjs"), join(folder, "renamed.mjs"));
  const { best } = await train({ out, resume: true, maxSteps: 2, task: join(folder, "renamed.mjs") });
  expect(best.step).toBe(1);
});
