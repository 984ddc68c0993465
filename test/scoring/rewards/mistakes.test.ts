/** Mistakes in a user's task are named, and what is no mistake gets no warning. */
import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";
import { inspect as shown } from "node:util";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { z } from "zod";
import { evaluate, inspect, score, train } from "../../../src/index.js";
import { dataFile, file } from "../../support/files.js";
import { collector, smallRun } from "../../support/runs.js";

const RIGHT = "<think>2+2</think><answer>4</answer>";
const ROW = { question: "2+2?", answer: 4 };
const taskText = (rest) => `{ prompt: (row) => row.question, ${rest} }`;
const asModule = (rest) => file("task.mjs", `export default ${taskText(rest)};`);
const asObject = (rest) => new Function("shown", `return ${taskText(rest)}`)(shown);
const ONE = "rewards: { one: () => 1 }";

async function tried(task, { completions = [RIGHT], rows = [ROW], ...settings } = {}) {
  const { messages, onProgress } = collector();
  const predictions = dataFile(completions.map((completion, i) => ({ row: i % rows.length, completion })));
  const result = await score({ task, data: dataFile(rows), predictions, ...settings }, { onProgress }).catch(
    (error) => ({ error: error.message }),
  );
  return { ...result, messages };
}

describe.each([
  ["a module", asModule],
  ["an object", asObject],
])("in %s", (_, make) => {
  it("a misspelt key is named, and the task still runs", async () => {
    const { samples, messages } = await tried(make(`weight: { one: 2 }, lookup: {}, _own: 1, ${ONE}`));
    expect(samples.map(({ reward }) => reward)).toEqual([1]);
    expect(messages.toSorted()).toEqual([
      expect.stringMatching(/key "lookup" is ignored. A task's keys are prompt, /),
      expect.stringMatching(/key "weight" is ignored. Did you mean "weights"/),
    ]);
  });

  it("a field that no row has is an error, also if reading it makes the reward throw", async () => {
    const misspelt = await tried(make("rewards: { a: async ({ row, answer }) => (await 0, answer === row.answr) }"));
    expect(misspelt.error).toMatch(/reads row\.answr, .*line 1 .*fields are question, answer. Did you mean "answer"/);
    const { error } = await tried(make("batchRewards: { a: (all) => all.map(({ row }) => row.gold.trim()) }"));
    expect(error).toMatch(/reads row\.gold.*default with row\.gold \?\? …, or test "gold" in row/);
  });
});

describe("a field that is not there", () => {
  it.each([
    ["({ anwser }) => anwser === '4'", "sample.anwser"],
    ["({ row: { gold }, answer }) => answer === gold", "row.gold"],
    ["({ row, row: { gold }, answer }) => row[answer] === gold", "row.gold"],
    ["({ row, answer }) => row.gold?.trim() === answer", "row.gold"],
    ["({ row, answer }) => (answer === row.gold ? 1 : 0)", "row.gold"],
    ["({ row, answer }) => answer === (row.answr ?? '')", "row.answr"],
    ["({ row, answer }) => answer === (row.gold ?? row.solution)", "row.solution"],
    ["({ row, answer }) => row[answer] === row['right option']", 'row["right option"]'],
  ])("stops %s", async (reward, read) => {
    expect((await tried(asObject(`rewards: { a: ${reward} }`))).error).toContain(`A reward reads ${read}, which`);
  });

  it.each([
    ["({ row }) => ('bonus' in row ? row.bonus : 2)", []],
    ["({ row, answer }) => (row['option ' + answer] === undefined ? 2 : 0)", []],
    ["({ row }) => { if (!row.kept) row.kept = 2; return row.kept; }", []],
    ["({ state }) => (state ? 0 : 2)", []],
    ["({ row }) => row.bonus ?? 2", [expect.stringContaining("row.bonus, which no row has, so it uses its default")]],
    ["({ row: { bonus = 2 } }) => bonus", [expect.stringContaining("its default")]],
  ])("does not stop %s", async (reward, warnings) => {
    const { samples, messages } = await tried(asObject(`rewards: { a: ${reward} }`), { completions: [RIGHT, RIGHT] });
    expect([samples.map(({ reward }) => reward), messages]).toEqual([[2, 2], warnings]);
  });

  it("may be declared in the schema, or get its default in a helper's file", async () => {
    const schema = z.object({ question: z.string(), bonus: z.number().optional() });
    const declared = { ...asObject("rewards: { a: ({ row }) => row.bonus || 2 }"), schema };
    expect((await tried(declared)).samples[0].reward).toBe(2);
    const helper = file("helper.mjs", "export const bonusOf = (data) => data.bonus ?? 2;");
    const task = `import { bonusOf } from "${helper}"; export default ${taskText("rewards: { a: ({ row }) => bonusOf(row) }")};`;
    expect((await tried(file("task.mjs", task))).samples[0].reward).toBe(2);
  });

  it("is optional if any row has it, even one that is not scored", async () => {
    const rows = [...Array(200).fill(ROW), { ...ROW, bonus: 3 }];
    const { samples, messages } = await tried(asObject("rewards: { a: ({ row }) => row.bonus || 2 }"), { rows });
    expect([samples[0].reward, messages]).toEqual([2, []]);
  });

  it("stops training before its first update, also if only the evaluation rows have it", async () => {
    const task = asObject("rewards: { a: ({ row, answer }) => answer === row.gold }");
    const data = [{ question: "a" }, { question: "b" }];
    const options = smallRun({ task, data, evalData: [{ question: "c", gold: "d" }] });
    const logs = [];
    const failure = await train(options, { onMetrics: (_, log) => void logs.push(log) }).catch((error) => error);
    expect([failure.code, failure.message]).toEqual(["REWARD_FAILED", expect.stringContaining("row.gold")]);
    expect(logs).not.toContain("train");
  });
});

it("a total that overflows names its row, and control characters in a reward's name are escaped", async () => {
  expect((await tried(asObject("rewards: { a: () => 1e308 }"))).metrics.reward).toBe(1e308);
  expect((await tried(asObject("rewards: { a: () => 1e308, b: () => 1e308 }"))).error).toMatch(
    /^Combining the rewards returned Infinity on .*line 1/,
  );
  const { error } = await tried(asObject('rewards: { "a\\n\\x1b[2J": () => NaN }'));
  expect(error).toMatch(/^The reward "a\\n\\u001b\[2J" returned NaN/);
});

it("a task with only batchRewards trains", async () => {
  const { messages, onProgress } = collector();
  const rewards = [];
  const task = asObject("batchRewards: { three: (all) => all.map(() => 3) }, weights: { three: 2 }");
  await train(smallRun({ task, maxSteps: 1 }), { onProgress, onMetrics: ({ reward }) => void rewards.push(reward) });
  expect(rewards).toEqual([6]);
  expect(messages.join()).not.toContain("ignored");
});

it("an error in a task's shape names the key that was meant", async () => {
  expect((await tried(asObject("reward: { a: () => 1 }"))).error).toMatch(
    /"reward" is ignored. Did you mean "rewards"/,
  );
});

it("an optional field, a column in another case, and copying or printing a row get no warning", async () => {
  const task = asObject(`rewards: { a: async ({ row }) =>
    [row.hint, structuredClone(row).Answer, JSON.stringify(await row), shown(row), row.answer].join("|") ===
    [row.hint, 4, JSON.stringify({ ...row }), shown({ ...row }), 4].join("|") }`);
  const rows = [
    { question: "q", Answer: 4 },
    { question: "q", Answer: 4, hint: "h" },
  ];
  const { samples, messages } = await tried(task, { rows, completions: [RIGHT, RIGHT] });
  expect([samples.map(({ reward }) => reward), messages]).toEqual([[1, 1], []]);
});

describe("responses without the tags", () => {
  it.each([
    [["4", "It is 4."], {}, /no <\/think> in the first 2 responses.*answer that rewards read is empty.*`think: false`/],
    [["<answer>4</answer>"], {}, /no thought closes\. .*`think: false`/],
    [["<think>4</think>", "<think>a</think><answer> </answer>"], {}, /^The answer that rewards read is empty/],
    [["4", RIGHT], {}, /^$/],
    [["4"], { think: false }, /^$/],
  ])("%j with %j", async (completions, settings, hint) => {
    expect((await tried(asObject(ONE), { completions, ...settings })).messages.join()).toMatch(hint);
  });

  it("get one hint from train, inspect and eval", async () => {
    const run = smallRun();
    const { model, task, data, device, maxThoughtTokens, maxAnswerTokens } = run;
    const common = { model, task, data, device, maxThoughtTokens, maxAnswerTokens };
    for (const [command, options] of [
      [train, run],
      [inspect, common],
      [evaluate, common],
    ]) {
      const { messages, onProgress } = collector();
      await command(options, { onProgress });
      expect(messages.filter((message) => message.includes("`think: false`"))).toHaveLength(1);
    }
  });
});

it("the manual's first task scores a right response 1 where the row's answer is a number, and shows its text", async () => {
  const [, source] = /```ts title=task.ts\n(.*?)```/s.exec(readFileSync("docs/tasks.md", "utf8"));
  const completions = [RIGHT, RIGHT.replace(">4", ">5")];
  const { samples, messages } = await tried(file("task.ts", source), { completions, withText: true });
  expect(samples).toEqual([
    { row: 0, reward: 1.1, rewards: { accuracy: 1, brevity: 1 }, completion: RIGHT, thought: "2+2", answer: "4" },
    expect.objectContaining({ reward: 0.1, answer: "5" }),
  ]);
  expect(messages).toEqual([]);
});

it("all that a module's reward prints arrives in order, even just before a loop without end", async () => {
  let printed = "";
  const spy = vi.spyOn(process.stderr, "write").mockImplementation((chunk) => {
    printed += Buffer.from(chunk);
    return true;
  });
  onTestFinished(() => spy.mockRestore());
  const prints = 'for (let i = 0; i < 200; i++) console[i % 2 ? "log" : "error"]("é", i);';
  const expected = Array.from({ length: 200 }, (_, i) => `é ${i}\n`).join("");
  await tried(asModule(`rewards: { a() { ${prints} return 1; } }`));
  expect(printed).toBe(expected);
  const { error } = await tried(asModule(`rewards: { a() { ${prints} for (;;); } }`), { rewardTimeout: 0.5 });
  expect([error, printed]).toEqual([expect.stringContaining("did not finish"), expected + expected]);
});

it("an aborted call leaves nothing that keeps Node alive, and starts no more rewards", () => {
  const options = { data: dataFile([ROW]), predictions: dataFile(Array(40).fill({ row: 0, completion: "4" })) };
  const script = `import { score } from "${pathToFileURL("dist/index.js")}";
    let [controller, calls] = [, 0];
    const stop = () => setTimeout(() => controller.abort(new Error("stopped")), 50);
    const object = ${taskText("rewards: { a: () => new Promise(() => calls++) }")};
    for (const task of [object, ${JSON.stringify(asModule("rewards: { a: () => new Promise(() => {}) }"))}]) {
      controller = new AbortController();
      // The warning about the tags comes just before the rewards are called.
      await score({ ...${JSON.stringify(options)}, task },
        { signal: controller.signal, onProgress: stop }).catch((error) => console.log(error.message, calls));
    }`;
  const { status, stdout, stderr } = spawnSync(process.execPath, ["--input-type=module", "-e", script], {
    encoding: "utf8",
    timeout: 30_000,
  });
  expect([status, stdout, stderr]).toEqual([0, "stopped 16\nstopped 16\n", ""]);
});
