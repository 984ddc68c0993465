import { join } from "node:path";
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { readRows } from "../src/data/rows.js";
import { loadRows } from "../src/load/prompts.js";
import { arithmetic } from "../src/tasks/arithmetic.js";
import { isWellFormed, splitResponse } from "../src/tasks/format.js";
import { math } from "../src/tasks/math.js";
import { sameNumber } from "../src/tasks/number.js";
import { loadTask } from "../src/tasks/registry.js";
import { scoreSample } from "../src/tasks/score.js";
import { dataFile, file } from "./support/files.js";

const rewardsOf = async (task, completion, row) => (await scoreSample(task, { completion, row }, "row")).rewards;
const mathRows = (data) => loadRows(math, { data, seed: 0 }, "train").map(({ row }) => row);

describe("numbers", () => {
  it.each([
    ["25", ["025", "+25", "25.0", " 25. ", "\\boxed{25}", "$25", "$\\boxed{25}$", "25%", "2.5e1", "50/2"]],
    ["1000", ["1,000", "1{,}000", "1,000.00", "\\$1,000"]],
    ["1/2", ["0.5", ".5", "\\frac{1}{2}", "\\dfrac12", "\\tfrac{2}{4}", "1 / 2", "\\frac{-1}{-2}"]],
    ["-3", ["−3", "-3.0", "-\\frac{6}{2}", "-$3"]],
  ])("%s equals %j", (gold, forms) => {
    for (const form of forms) expect(sameNumber(form, gold), form).toBe(true);
  });

  it.each([
    ["25", ["25 or 26", "25, 26", "2,5", "2 5", "not 25", "-25", "", "\\boxed{25} \\boxed{26}", "25/0", "0x19"]],
    ["1/3", ["0.3333333333333333"]],
    ["9007199254740993", ["9007199254740992"]],
    ["0", ["", ".", "1e-999", "0/0"]],
  ])("%s is not %j", (gold, forms) => {
    for (const form of forms) expect(sameNumber(form, gold), form).toBe(false);
  });
});

describe("math", () => {
  const start = "<analysis>a</analysis>\n<process>b</process> ";
  it.each([
    [`${start}<answer> 18 </answer>\n`, 1, 1],
    [`${start}<answer>19</answer>`, 1, 0],
    [`${start}<answer>eighteen</answer>`, 0, 0],
    [`${start}<answer>18</answer> Done.`, 0, 1],
    [`${start}<answer>17</answer><answer>18</answer>`, 0, 1],
    [`${start}<answer>18</answer><answer>17</answer>`, 0, 0],
    [`${start}<answer>18`, 0, 0],
    ["<process>b</process><analysis>a</analysis><answer>18</answer>", 0, 1],
    [`So ${start}<answer>18</answer>`, 0, 1],
    ["18", 0, 0],
  ])("scores %j", async (completion, format, accuracy) => {
    expect(await rewardsOf(math, completion, { answer: "18" })).toEqual({ format, accuracy });
  });

  it("gives any text a reward of 0 or 1", async () => {
    const piece = fc.constantFrom(..."<answer> </answer> \\frac \\boxed{ } $ . - , / 1 0 e 9e999 %".split(" "));
    const text = fc.array(piece, { maxLength: 12 }).map((pieces) => pieces.join(""));
    const check = async (inner, times) => {
      const rewards = await rewardsOf(math, `<answer>${inner.repeat(times)}</answer>`, { answer: "1" });
      expect([0, 1]).toContain(rewards.accuracy);
    };
    await fc.assert(fc.asyncProperty(text, fc.constantFrom(1, 1, 10, 10000), check), { seed: 1, numRuns: 500 });
  });

  it("reads its own rows, GSM8K's and AIME's", () => {
    const rows = [
      { question: "q", answer: 7 },
      { question: "q", answer: "2*3=<<2*3=6>>6\n#### -1,200" },
      { Problem: "q", Answer: "025" },
    ];
    expect(mathRows(dataFile(rows)).map((row) => [row.answer, row.working])).toEqual([
      ["7", ""],
      ["-1,200", "2*3=6"],
      ["025", ""],
    ]);
  });

  it.runIf(process.env.GRPO_MA_TEST_DATA).each([
    ["gsm8k/test.jsonl", 1319],
    ["aime2024/test.jsonl", 30],
  ])("gives full marks to the gold answers of %s", async (name, count) => {
    const rows = mathRows(join(process.env.GRPO_MA_TEST_DATA, name));
    expect(rows).toHaveLength(count);
    for (const row of rows)
      expect(await rewardsOf(math, math.demonstration(row), row)).toEqual({ format: 1, accuracy: 1 });
  });
});

describe("arithmetic", () => {
  const termsOf = (row) => row.question.match(/\d+/g).map(Number);

  it("repeats with its seed, and keeps test problems, in any order, out of every training set", () => {
    const test = arithmetic.generate("test", 0);
    expect(new Set(test.map((row) => row.question)).size).toBe(300);
    expect(arithmetic.generate("test", 1)).toEqual(test);
    expect(arithmetic.generate("train", 1)).toEqual(arithmetic.generate("train", 1));
    expect(arithmetic.generate("train", 1)).not.toEqual(arithmetic.generate("train", 2));
    const heldOut = new Set(test.map((row) => String(termsOf(row).sort())));
    for (const seed of [0, 1, 2]) {
      expect(arithmetic.generate("train", seed).filter((row) => heldOut.has(String(termsOf(row).sort())))).toEqual([]);
    }
  });

  it("has right answers and demonstrations", async () => {
    for (const { row } of loadRows(arithmetic, { seed: 0 }, "test")) {
      const [a, b, c, d] = termsOf(row);
      expect(row.working).toBe(
        `${a} + ${b} = ${a + b}, ${a + b} + ${c} = ${a + b + c}, ${a + b + c} + ${d} = ${row.answer}`,
      );
      expect(Number(row.answer)).toBe(a + b + c + d);
      expect(await rewardsOf(arithmetic, arithmetic.demonstration(row), row)).toEqual({ format: 1, accuracy: 1 });
    }
  });
});

describe("responses", () => {
  const sections = ["think", "answer"];
  it.each([
    ["<think> a </think>\n<answer> b </answer>", "a", "b", true],
    ["<think>a</think> b", "a", "b", false],
    ["<think>a</think><answer>b", "a", "b", false],
    ["<think>a<think></think><answer>b</answer>", "a<think>", "b", false],
    ["a", "a", "", false],
  ])("split %j", (completion, thought, answer, wellFormed) => {
    expect(splitResponse(completion, sections)).toEqual({ thought, answer });
    expect(isWellFormed(completion, sections)).toBe(wellFormed);
  });
});

describe("rewards", () => {
  const score = (task) => scoreSample(task, {}, "rows.jsonl, line 3");

  it("are weighted, combined and awaited, and may abstain", async () => {
    const rewards = { a: async () => 0.5, b: () => true, c: () => null };
    expect(await score({ rewards, weights: { a: 4 } })).toEqual({ reward: 3, rewards: { a: 0.5, b: 1, c: null } });
    expect((await score({ rewards, combine: ({ a, b }) => a * b })).reward).toBe(0.5);
    expect((await score({ rewards: { c: () => null } })).reward).toBeNull();
  });

  it.each([() => Number.NaN, () => Infinity, () => "1", () => {}, () => JSON.parse("{")])(
    "that fail (%s) name reward and row",
    (bad) => expect(score({ rewards: { bad } })).rejects.toThrow(/The reward "bad" .* on rows.jsonl, line 3/),
  );
});

describe("a task module", () => {
  it.each([
    [
      "task.ts",
      "enum N { One = 1 }\nexport default { prompt: (row: { q: string }): string => row.q, rewards: { one: () => N.One } };",
    ],
    ["task.mjs", "export default { prompt: (row) => row.q, rewards: { one: () => 1 } };"],
  ])("loads from %s", async (name, source) => {
    const { task } = await loadTask(file(name, source));
    expect([task.prompt({ q: "x" }), task.rewards.one()]).toEqual(["x", 1]);
  });

  it.each([
    ["export default { prompt: () => '' };", "rewards"],
    ["export default { prompt: () => '', rewards: { a: () => 1 }, weights: { b: 1 } };", "weights"],
    ["export default {", "Cannot load the task"],
  ])("is refused as %j", (source, message) => expect(loadTask(file("task.ts", source))).rejects.toThrow(message));
});

describe("JSON Lines", () => {
  it("read the same with a byte-order mark, CRLF and blank lines", () => {
    const rows = readRows(file("rows.jsonl", '\uFEFF{"a": "007"}\r\n\r\n  \r\n{"a": "é\u2028"}'));
    expect(rows.map(({ data, place }) => [data.a, place.split(", ").at(-1)])).toEqual([
      ["007", "line 1"],
      ["é\u2028", "line 4"],
    ]);
  });

  it.each([
    ['{"question": "q", "answer": 1}\n{"question": ', "line 2: expected one JSON object"],
    ["[1]", "line 1: expected an object"],
    ['{"answer": 1}', 'line 1: the row has no "question"'],
    ['{"question": "q", "answer": "many"}', 'line 1: "answer" is not one number'],
    ['{"question": "q", "answer": 9007199254740993}', "put it in quotes"],
    ["\n", "has no rows"],
    [Buffer.from('\uFEFF{"a": 1}', "utf16le"), "is not UTF-8"],
  ])("refuse %j", (content, message) => {
    expect(() => mathRows(file("rows.jsonl", content))).toThrow(message);
  });
});
