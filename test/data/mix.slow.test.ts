import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { evaluate, score, train } from "../../src/index.js";
import { lines, scratch } from "../support/files.js";
import { collector, contentOf, smallRun } from "../support/runs.js";

const moduleOf = (name, reward, more = "") =>
  `export default { prompt: (row) => row.question, rewards: { ${name}: ${reward} }, ${more} };`;
const rowsOf = (...types) =>
  types.map((type, i) => JSON.stringify({ question: `hello ${i}`, answer: 4, question_type: type })).join("\n");

function mix(changes = {}) {
  const folder = scratch();
  const files = {
    "long.mjs": moduleOf("long", "({ completion }) => completion.length", "metrics: (all) => ({ n: all.length })"),
    "plain.mjs": moduleOf("plain", "({ answer }) => -answer.length", "sections: []"),
    "own.jsonl": rowsOf("a label of the data's own"),
    "typed.jsonl": rowsOf("Plain", "math", "long"),
    "mix.yaml": `tasks: { plain: plain.mjs, long: ./long.mjs }
datasets:
  - { json_path: own.jsonl, task: long.mjs }
  - { json_path: typed.jsonl }`,
    ...changes,
  };
  for (const [name, text] of Object.entries(files)) writeFileSync(join(folder, name), text);
  return { folder, data: join(folder, "mix.yaml") };
}

const predictions = [0, 1, 2, 3].map((row) => ({ row, completion: "<think>a</think><answer>4</answer>" }));

it("scores each row with the task that its entry or its question_type names", async () => {
  const { samples, metrics } = await score({ data: mix().data, predictions });
  const expected = [{ long: 34 }, { plain: -34 }, { accuracy: 1, format: 0 }, { long: 34 }];
  expect(samples.map(({ rewards }) => rewards)).toEqual(expected);
  expect(metrics["long/n"]).toBe(2);
});

it("holds every module's rewards to the time limit", async () => {
  const { data } = mix({ "plain.mjs": moduleOf("plain", "() => { for (;;); }") });
  await expect(score({ data, predictions, rewardTimeout: 0.3 })).rejects.toThrow(/"plain" did not finish on .*typed/);
});

it("never runs a module that only a row names, and says which module is missing", async () => {
  const { folder } = mix();
  const data = [{ question: "a", question_type: join(folder, "long.mjs") }];
  await expect(score({ data, predictions })).rejects.toThrow('A manifest\'s "tasks" can add your own');
  const missing = mix({ "mix.yaml": "datasets: [{ json_path: own.jsonl, task: gone.ts }]" });
  await expect(score({ data: missing.data, predictions })).rejects.toMatchObject({
    code: "BAD_TASK",
    message: expect.stringContaining(join(missing.folder, "gone.ts")),
  });
});

it("lets a task that is given take every row, and says so", async () => {
  const { messages, onProgress } = collector();
  const { metrics } = await score({ data: mix().data, task: "math", predictions }, { onProgress });
  expect(metrics.accuracy).toBe(1);
  expect(messages[0]).toMatch(/long\.mjs, which is not used/);
});

it("trains a mix with and without tags, resumes it exactly, and notices a changed task", async () => {
  const { folder, data } = mix();
  const options = () => smallRun({ task: undefined, data, evalData: data, promptsPerStep: 4, tags: "guided" });
  const whole = await train(options());
  const shapes = lines(whole.out, "rollouts.jsonl").map(({ row, tree }) => [row, tree.children[0].children?.length]);
  expect(Object.fromEntries(shapes)).toEqual({ 0: 2, 1: undefined, 2: 2, 3: 2 });

  const { out } = await train({ ...options(), maxSteps: 1 });
  const { messages, onProgress } = collector();
  writeFileSync(join(folder, "plain.mjs"), "// edited", { flag: "a" });
  const resumed = await train({ out, resume: true, maxSteps: 2 }, { onProgress });
  expect(contentOf(resumed)[0]).toEqual(contentOf(whole)[0]);
  expect(messages.join()).toMatch(/plain\.mjs has been edited/);
  expect((await evaluate({ model: out, device: "cpu" })).rows).toBe(4);

  writeFileSync(data, readFileSync(data, "utf8").replace("task: long.mjs", "task: plain"));
  await expect(train({ out, resume: true, maxSteps: 3 })).rejects.toMatchObject({ code: "CANNOT_RESUME" });
});
