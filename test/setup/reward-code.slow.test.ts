/** Scores under different rewards are never ranked together. */
import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { expect, it } from "vitest";
import { compare, train } from "../../src/index.js";
import { rewardChecksums } from "../../src/setup/reward-code.js";
import { dataFile, json, scratch } from "../support/files.js";
import { collector, letters, smallRun } from "../support/runs.js";

function project(files) {
  const folder = scratch();
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), text);
  }
  return folder;
}

const TASK = `import { value } from "./lib/value.js";
export default { prompt: (row) => row.question, rewards: { accuracy: () => value } };`;
const evaluated = (changes) =>
  smallRun({ evalData: dataFile([{ question: "new" }]), evalSteps: 1, maxSteps: 1, loraR: 2, ...changes });

it("finds the user's own modules that a reward imports, in TypeScript and in Python", () => {
  const folder = project({
    "task.ts": `${TASK}\nimport "zod";\nconst later = () => import("./later.mjs");`,
    "lib/value.ts": 'export * from "../shared";',
    "shared/index.ts": 'import "../task.ts";',
    "later.mjs": "",
    "unused.ts": "",
    "rewards.py": "import os, helper as h\nfrom pkg import (\n  grade,\n)\n",
    "helper.py": "",
    "pkg/__init__.py": "",
    "pkg/grade.py": "from .rules import *\n",
    "pkg/rules.py": "",
  });
  const found = rewardChecksums(
    [{ origin: "module", name: join(folder, "task.ts") }],
    [join(folder, "rewards.py:right")],
  );
  expect(
    Object.keys(found)
      .map((path) => relative(folder, path))
      .sort(),
  ).toEqual(
    "helper.py later.mjs lib/value.ts pkg/__init__.py pkg/grade.py pkg/rules.py rewards.py shared/index.ts task.ts".split(
      " ",
    ),
  );
});

it("chooses the best checkpoint among those after a module that the reward imports was edited", async () => {
  const folder = project({ "task.ts": TASK, "lib/value.ts": "export const value = 1;" });
  const options = evaluated({ task: join(folder, "task.ts"), resume: true });
  await train(options);
  writeFileSync(join(folder, "lib/value.ts"), "export const value = 0.5;");
  const hooks = collector();
  const { best, worse, evaluations } = await train({ ...options, maxSteps: 2 }, hooks);
  expect(evaluations.map(({ accuracy }) => accuracy)).toEqual([1, 1, 0.5]);
  expect([best.step, best.value, worse]).toEqual([2, 0.5, undefined]);
  expect(hooks.messages).toContainEqual(expect.stringMatching(/value.ts has been edited/));
  expect((await train({ ...options, maxSteps: 3 })).best.step).toBe(2);
});

it("does the same for a task that is passed as an object, and only if its rewards differ", async () => {
  const options = evaluated({ resume: true, task: { ...letters, rewards: { accuracy: () => 1 } } });
  await train(options);
  expect((await train({ ...options, maxSteps: 2 })).best.step).toBe(1);
  await train({ ...options, maxSteps: 3, task: { ...letters, rewards: { accuracy: () => 0 } } });
  expect(json(options.out, "best.json").step).toBe(3);
});

it("refuses to compare arms, or old and new seeds, that are scored by different rewards", async () => {
  const folder = project({ "task.ts": TASK, "lib/value.ts": "export const value = 1;" });
  const options = evaluated({ task: join(folder, "task.ts"), arms: { a: {} }, seeds: [0] });
  await compare(options);
  writeFileSync(join(folder, "lib/value.ts"), "export const value = 0;");
  await expect(compare({ ...options, seeds: [0, 1] })).rejects.toThrow(/value.ts has been edited/);

  const task = { ...letters, rewards: { ...letters.rewards, short: () => 1 } };
  const weighted = evaluated({ task, seeds: [0], arms: { a: {}, b: { task: { ...task, weights: { short: 2 } } } } });
  await expect(compare({ ...weighted, metric: "reward" })).rejects.toThrow('other rewards than that of "a"');
  expect((await compare({ ...weighted, metric: "short" })).comparison.arms).toHaveLength(2);
});
