/** Damaged and oversized literals, pickles and answers: a clear error or no reward, and never a crash. */
import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { deflateSync } from "node:zlib";
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { parseCodeRow } from "../../../src/tasks/code/code-rows.js";
import { parsePythonLiteral } from "../../../src/tasks/code/python-literal.js";
import { damaged, outcome, SEEDED } from "../../support/damage.js";
import "../../support/models.js";
import { scoresOf } from "../../support/tasks.js";

describe("the code task's rows", () => {
  const LITERAL = String.raw`{'test_cases': [{'input': "a\n\x41\U0001F600", 'output': (1, -2.5e3, None)}], 'b': {1}}`;
  const TESTS = JSON.stringify([{ input: "1", output: "é", testtype: "stdin" }]);
  const pickled = (text) => {
    const head = Buffer.from([0x80, 2, 0x58, 0, 0, 0, 0]);
    head.writeUInt32LE(Buffer.byteLength(text), 3);
    return Buffer.concat([head, Buffer.from(text), Buffer.from("q\0.")]);
  };
  const packed = (bytes) => deflateSync(bytes, { level: 1 }).toString("base64");
  const liveBench = (text) => parseCodeRow({ turns: ["q"], public_test_cases: "[]", private_test_cases: text });
  const primeIntellect = (text) => parseCodeRow({ prompt: "q", verification_info: text });

  it("read any string that Python can escape", () => {
    const hex = (sign) => `\\U${sign.codePointAt(0).toString(16).padStart(8, "0")}`;
    const check = (text, times) => {
      const source = `'${text.replace(/[^ -&(-[\]-~]/gu, hex).repeat(times)}'`;
      expect(parsePythonLiteral(source).text).toBe(text.repeat(times));
    };
    fc.assert(fc.property(fc.string({ unit: "binary" }), fc.constantFrom(1, 700), check), { ...SEEDED, numRuns: 100 });
  });

  it("name the fault in a damaged literal", () => {
    const check = (bytes) => {
      const result = outcome(() => primeIntellect(bytes.toString()));
      if (result instanceof Error)
        expect(result.message).toMatch(/Python literal|not JSON|no tests|no input or no output/);
      else expect(result.runs).toHaveLength(1);
    };
    fc.assert(fc.property(damaged(LITERAL, [..."[](){}'\"\\,:F", "\\U", "\\x"]), check), SEEDED);
  });

  it("name the field of a damaged pickle", () => {
    expect(liveBench(packed(pickled(TESTS))).runs).toMatchObject([{ input: "1", output: "é" }]);
    const texts = fc.oneof(
      damaged(pickled(TESTS), ["R", ".", "cos\n"]).map(packed),
      damaged(packed(pickled(TESTS)), ["A", "="]).map(String),
    );
    const check = (text) => {
      const result = outcome(() => liveBench(text));
      if (result instanceof Error) expect(result.message).toMatch(/^"private_test_cases"(?!.*offset)|no tests/);
      else expect(result.runs).toHaveLength(1);
    };
    fc.assert(fc.property(texts, check), SEEDED);
  });

  const call = (input) => JSON.stringify([{ input, output: "", testtype: "functional" }]);
  it.each([
    [() => primeIntellect("[".repeat(1e7)), "nested over 64"],
    [() => primeIntellect(`{"a":${"[".repeat(1e5)}${"]".repeat(1e5)}}`), "nested over 64"],
    [() => primeIntellect(`[${"1,".repeat(5e7)}]`), "over 2000000 values"],
    [() => primeIntellect(String.raw`'\UFFFFFFFF'`), "bad escape"],
    [() => primeIntellect("{1: 2, 3}"), "not a Python literal"],
    [() => liveBench(packed(pickled(`[${"{},".repeat(1e7)}{}]`))), "over 2000000 values"],
    [() => liveBench(packed(pickled(`[${"1,".repeat(1e6)}1]`))), "Too big"],
    [() => liveBench(packed(pickled(call(`1${"\n".repeat(1e6)}1`)))), "over 1000 arguments"],
    [() => liveBench(packed(Buffer.alloc(257e6))), /private_test_cases.*larger than 256000000/],
    [() => liveBench(packed(pickled(TESTS).subarray(0, -9))), "cut short"],
    [() => liveBench(packed(Buffer.concat([pickled(TESTS), Buffer.from("cos\n")]))), "other than a string"],
  ])("refuse the oversized or malformed case %#", (read, message) => {
    expect(read).toThrow(message);
  });
});

describe("answers", () => {
  const HUGE = ["9", "(", "\\boxed{", "$", " ", "\n", "```", "<answer>", "</answer>", "1/", "\ud800"].map((piece) =>
    piece.repeat(1e6 / piece.length),
  );

  it("to a math row earn accuracy only while they hold the number", async () => {
    const whole = String.raw`<analysis>a</analysis><process>b</process><answer>$\boxed{\frac{7}{2}}$</answer>`;
    const texts = fc.sample(damaged(whole, ["{", "}", "/0", "e999", "\\", "<answer>"]), SEEDED).map(String);
    const completions = [whole, ...HUGE.map((text) => `<answer>${text}</answer>`), ...texts];
    const scores = await scoresOf("math", [{ question: "q", answer: "3.5" }], completions);
    expect(scores[0].rewards).toEqual({ format: 1, accuracy: 1 });
    for (const [i, { rewards }] of scores.entries()) {
      expect([0, 1]).toContain(rewards.format);
      expect(/<answer>.*7.*2.*<\/answer>/s.test(completions[i].slice(0, 200)) ? [0, 1] : [0]).toContain(
        rewards.accuracy,
      );
    }
  });

  const hasSandbox = spawnSync("bwrap", ["--version"]).status === 0 && existsSync("/usr/bin/python3");
  it.runIf(hasSandbox)("to a code row earn accuracy only while they print the number", async () => {
    const texts = fc.sample(damaged("print(int(input()) + 40)", ["(", "\0", "\t", "```"]), { seed: 1, numRuns: 20 });
    const programs = [
      "print(42)",
      ...HUGE,
      `x = ${"-".repeat(1e5)}1`,
      `x = ${"1+".repeat(1e5)}1`,
      ...texts.map(String),
    ];
    const row = { question: "q", tests: [{ input: "2", output: "42" }] };
    const scores = await scoresOf(
      "code",
      [row],
      programs.map((text) => `<think></think><answer>${text}</answer>`),
    );
    expect(scores[0].rewards).toEqual({ format: 1, accuracy: 1 });
    for (const [i, { rewards }] of scores.entries()) {
      expect([0, 1]).toContain(rewards.format);
      expect(/print.*4/s.test(programs[i]) ? [0, 1] : [0]).toContain(rewards.accuracy);
    }
  });
});
