import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { arithmetic as arithmeticWith } from "../../../src/tasks/math/arithmetic.js";
import { math as mathWith } from "../../../src/tasks/math/math.js";
import { parseMathRow } from "../../../src/tasks/math/math-rows.js";
import { sameNumber } from "../../../src/tasks/math/number.js";
import { dataFile, lines } from "../../support/files.js";
import { rowsOf, scoresOf } from "../../support/tasks.js";

const [math, arithmetic] = [mathWith({ think: true }), arithmeticWith({ think: true })];
async function rewardsOf({ rewards }, completion, row) {
  const sample = { completion, row };
  return { format: Number(await rewards.format(sample)), accuracy: Number(await rewards.accuracy(sample)) };
}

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
    [`${start}<answer>17 or 18</answer>`, 0, 0],
    [`${start}<answer>18 \\text{ dollars}</answer>`, 1, 1],
    [`${start}<answer>3\\sqrt{2}</answer>`, 1, 0],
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
    const piece = fc.constantFrom(
      ..."<answer> </answer> \\frac \\boxed{ } $ . - , / 1 0 e 9e999 % ^ ( ) \\pm x = \\text{ | \\overline".split(" "),
    );
    const text = fc.array(piece, { maxLength: 12 }).map((pieces) => pieces.join(""));
    const check = async (inner, times) => {
      const rewards = await rewardsOf(math, `<answer>${inner.repeat(times)}</answer>`, { answer: "1" });
      expect([0, 1]).toContain(rewards.accuracy);
    };
    await fc.assert(fc.asyncProperty(text, fc.constantFrom(1, 1, 10, 10000), check), { seed: 1, numRuns: 500 });
  });

  it("grades `arithmetic` by exact numbers alone", async () => {
    const accuracy = async (task, settings) =>
      (await scoresOf(task, [{ question: "q", answer: 5 }], ["<answer>x = 5</answer>"], settings))[0].rewards.accuracy;
    expect([await accuracy("math"), await accuracy("MATH"), await accuracy("arithmetic")]).toEqual([1, 1, 0]);
  });

  it.runIf(process.env.GRPO_MA_TEST_DATA)("takes every row of MATH-500, and the box in its solution", async () => {
    const data = `${process.env.GRPO_MA_TEST_DATA}/math500/test.jsonl`;
    const responses = lines(data).map(({ solution }) => `<think></think>${solution}`);
    const scores = await scoresOf("math", data, responses, { responseForm: "reasoning" });
    expect(scores).toHaveLength(500);
    expect(scores.filter(({ reward }) => reward !== 2)).toEqual([]);
  });

  it("tells a list from a decimal comma by the question or by the file's other answers, or asks", async () => {
    const rows = (...answers) => answers.map((answer) => ({ question: "Find the roots.", answer }));
    const answersOf = async (data, settings) => (await rowsOf(data, settings)).map(({ row }) => row.answer);
    expect(await answersOf([{ question: "Solve $x^2 = 7x - 10$.", answer: "2,5" }])).toEqual(["2,5"]);
    for (const other of ["0.5", "1,2,3", "(1,2)", "3,-4"]) {
      expect(await answersOf(dataFile(rows("14,16", other)))).toEqual(["14,16", other]);
    }
    for (const other of ["7", "1,000", "1.000", "2,5"]) {
      await expect(rowsOf(dataFile(rows("14,16", other)))).rejects.toThrow(/line 1: .*write decimals with a point/);
    }
    await expect(rowsOf([dataFile(rows("0.5")), dataFile(rows("2,5"))])).rejects.toThrow("is ambiguous");
    expect(await answersOf(rows("2,5", "7"), { badRows: "skip" })).toEqual(["7"]);
    const olympiad = [["14,16"], ["0.5"]].map((gold) => ({ question: "q", gold }));
    const scores = await scoresOf("math", olympiad, ["<answer>16, 14</answer>", "<answer>1/2</answer>"], {
      columns: { answer: "gold" },
    });
    expect(scores.map(({ rewards }) => rewards.accuracy)).toEqual([1, 1]);
  });

  it.each([
    ["is empty", [" ", "$", ".", "\\boxed{}", "\u200b", [], {}]],
    ["a missing value", ["#DIV/0!", "NaN", "n/a"]],
    ["as accountants write it", ["(7)", "($7.50)", "(1,234)", "$(7)"]],
    ["a sign with nothing on one side", ["7-", "7−", "4+", "=7", "15,", "<4", "≈4", "\\approx 4"]],
    [
      "has words",
      [
        "about 4",
        "About 4",
        "4 or more",
        "approx. 4",
        "4 (roughly)",
        "\\text{about } 4",
        "it is 4",
        "3 to 4",
        "2 hours 30 minutes",
      ],
    ],
    ["is a list of several", ['["15", "16"]', "['a', 'b']", [15, 16]]],
    [
      "no value that can be read",
      ["4?", "约4", "`15`", "{'answer': 15}", "'7", '"15"', "1'000", "1.234.567", "0.33..."],
    ],
    ["an unmatched brace", ["\\frac{1}{2", "4</answer>"]],
    ["digits other than", ["٤"]],
    ["for a date", ["2-Jan"]],
  ])("refuses a gold answer that a right response would not match: %s", (message, answers) => {
    for (const answer of answers)
      expect(() => parseMathRow({ question: "q", answer }), String(answer)).toThrow(message);
  });

  it.each([
    ["４", "4"],
    ["\u200e－４．５", "-4.5"],
    ['["15"]', "15"],
    ["['15']", "15"],
    ['["\\\\frac{1}{2}"]', "0.5"],
    [[15], "15"],
    ["(-7)", "-7"],
    ["(1, 234)", "1, 234"],
    ["4 apples", "4"],
    ["x = 2 or x = 3", "3, 2"],
    ["max = 4", "4"],
    ["f'(x) = 2", "f'(x)=2"],
    ["<1, 2>", "<1,2>"],
    ["Player 1", "Player 1"],
    ["\\text{June 20}", "June 20"],
    ["3 sqrt(2)", "\\sqrt{18}"],
  ])("reads the gold answer %j as %s", async (answer, given) => {
    const row = parseMathRow({ question: "q", answer });
    expect((await rewardsOf(math, `<answer>${given}</answer>`, row)).accuracy).toBe(1);
  });

  it("keeps the places of images, and a reply that has begun", () => {
    const content = [{ type: "text", text: " See " }, { type: "image" }, { type: "text", text: "here." }];
    const begun = { role: "assistant", content: "<analysis>" };
    const row = parseMathRow({ prompt: [{ role: "user", content }, begun], answer: 1 });
    expect(math.prompt(row)).toMatchObject([{ content: expect.stringMatching(/^See here/), images: [4] }, begun]);
  });

  it("reads its own rows, GSM8K's, AIME's and MATH's", () => {
    const rows = [
      { question: "q", answer: 7 },
      { question: "q", answer: "2*3=<<2*3=6>>6\n#### -1,200" },
      { Problem: "q", Answer: "025" },
      { problem: "q", solution: "It is $\\boxed{\\frac{1}{2}}$." },
    ];
    expect(rows.map(parseMathRow).map((row) => [row.answer, row.working])).toEqual([
      ["7", ""],
      ["-1,200", "2*3=6"],
      ["025", ""],
      ["\\frac{1}{2}", ""],
    ]);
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
    for (const row of arithmetic.generate("test", 0).map(parseMathRow)) {
      const [a, b, c, d] = termsOf(row);
      expect(row.working).toBe(
        `${a} + ${b} = ${a + b}, ${a + b} + ${c} = ${a + b + c}, ${a + b + c} + ${d} = ${row.answer}`,
      );
      expect(Number(row.answer)).toBe(a + b + c + d);
      expect(await rewardsOf(arithmetic, arithmetic.demonstration(row), row)).toEqual({ format: 1, accuracy: 1 });
    }
  });
});
