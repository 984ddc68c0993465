import { describe, expect, it } from "vitest";
import { train } from "../../src/index.js";
import { termsOf } from "../../src/objective/terms.js";
import { stagesFor } from "../../src/rollout/stages.js";
import { levels } from "../../src/rollout/tree.js";
import { range } from "../../src/util/numbers.js";
import { dataFile, fixture, json, lines, scratch } from "../support/files.js";
import { byPart, cli, contentOf, longThoughts, ROWS, smallRun } from "../support/runs.js";

describe("--breaks", () => {
  const MATH = ["analysis", "process", "answer"];
  const limits = { algorithm: "grpo-ma", maxThoughtTokens: 100, maxAnswerTokens: 50 };
  const outline = (stages) => stages.map(({ branches, end, limit }) => [branches, end, limit]);

  it("may be any texts with free tags, and the sections' ends with guided ones", () => {
    expect(outline(stagesFor(MATH, { ...limits, tags: "free", breaks: ["\n\n=2", "a=b=3"] }, 4, 2, 3))).toEqual([
      [4, "\n\n", 100],
      [2, "a=b", 100],
      [3, undefined, 50],
    ]);
    expect(outline(stagesFor(MATH, { ...limits, tags: "guided", breaks: "</process>=3" }, 4, 3))).toEqual([
      [4, "</analysis>", 50],
      [undefined, "</process>", 50],
      [3, undefined, 50],
    ]);
    for (const breaks of [["x=2"], ["</process>=2", "</analysis>=2"], ["</answer>=2"]]) {
      expect(() => stagesFor(MATH, { ...limits, tags: "guided", breaks })).toThrow("in order: </analysis>, </process>");
    }
  });

  it("trains math in three levels from the command line, and evaluates one branch", () => {
    const [out, data] = [scratch("run"), dataFile(ROWS)];
    const { status, stderr } = cli([
      ...[
        "train",
        "--model",
        fixture("qwen2", "model"),
        "--task",
        "math",
        "--data",
        data,
        "--eval-data",
        data,
        "--out",
        out,
      ],
      ..."--tags guided --thoughts 2 --breaks </analysis>=3 --breaks </process>=2 --beta 0.04 --prompts-per-step 1 --max-steps 1 --max-thought-tokens 3 --max-answer-tokens 2".split(
        " ",
      ),
    ]);
    expect(status, stderr).toBe(0);
    const found = levels(lines(out, "rollouts.jsonl")[0].tree);
    expect(found.map((level) => level.length)).toEqual([2, 6, 12]);
    expect(found.map(([node]) => node.text.match(/^<\w+>/)[0])).toEqual(["<analysis>", "<process>", "<answer>"]);
    expect(Object.keys(lines(out, "metrics.jsonl")[0])).toEqual(
      expect.arrayContaining(["thoughts/kl", "level2/kl", "level2/mean_length", "answers/kl"]),
    );
  });

  it.each([
    [{ breaks: "</think>" }, "expected TEXT=N"],
    [{ breaks: "a=2", algorithm: "grpo" }, "`breaks` splits responses"],
    [{ answers: "auto", think: false }, '`answers: "auto"` needs'],
    [{ answers: "many" }, "a whole number from 1, or auto"],
  ])("refuses %o", async (changes, message) => {
    await expect(train(smallRun(changes))).rejects.toThrow(message);
  });
});

describe("auto", () => {
  it.each([
    [{ answers: "auto" }, [4, 2]],
    [{ thoughts: "auto", answers: "auto", autoMaxThoughts: 5, siblingSampling: "stratified" }, [5, 2]],
  ])("moves in a run with %o, which resumes exactly", async (changes, first) => {
    const options = smallRun({ ...longThoughts, task: byPart("answer"), ...changes, maxSteps: 4, resume: true });
    const whole = await train({ ...options, out: scratch("whole") });
    const chosen = lines(whole.out, "metrics.jsonl").map((line) => [line.thoughts, line.answers]);
    expect([chosen[0], chosen.some(([, answers]) => answers > 2)]).toEqual([first, true]);
    const shapeOf = ({ tree }) => [tree.children.length, tree.children[0].children.length];
    expect(lines(whole.out, "rollouts.jsonl").map(shapeOf)).toEqual(chosen.flatMap((shape) => [shape, shape]));
    expect(json(whole.out, "config.json")).toMatchObject({ answers: "auto", autoBudget: 2, autoPromptCost: 0.5 });
    await train({ ...options, maxSteps: 2 });
    expect(contentOf(await train(options))).toEqual(contentOf(whole));
  });

  it("chooses the size of plain GRPO's groups", async () => {
    const { out } = await train(
      smallRun({ algorithm: "grpo", thoughts: "auto", answers: undefined, autoPassCost: 1000 }),
    );
    const sizes = lines(out, "rollouts.jsonl").map(({ tree }) => tree.children.length);
    expect(sizes).toEqual(lines(out, "metrics.jsonl").flatMap(({ thoughts }) => [thoughts, thoughts]));
    expect([sizes[0], sizes[2]]).toEqual([8, 32]);
  });
});

describe("--answer-weight", () => {
  const firstStep = async (changes) => {
    const { out } = await train(smallRun({ ...longThoughts, task: byPart("answer"), maxSteps: 1, ...changes }));
    return lines(out, "metrics.jsonl")[0];
  };

  it("scales the answers' part of the gradient", async () => {
    const squares = [];
    for (const answerWeight of [0, 1, 2, 3]) squares.push((await firstStep({ answerWeight })).grad_norm ** 2);
    // |t + w·a|² is a parabola in w.
    const [none, one, two, three] = squares;
    expect(two).toBeGreaterThan(2 * one);
    expect((three - 3 * two + 3 * one - none) / three).toBeCloseTo(0, 4);
  });

  it.each(["grpo", "dapo", "dr_grpo"])(
    "as tokens, weighs one answer a thought as plain GRPO does, under %s",
    (lossType) => {
      const node = (length, children) => ({ tokens: range(length), logprobs: Array(length).fill(-1), children });
      const lengths = [
        [5, 2],
        [1, 3],
        [4, 0],
      ];
      const split = { tokens: [0], children: lengths.map(([thought, answer]) => node(thought, [node(answer)])) };
      const whole = { tokens: [0], children: lengths.map(([thought, answer]) => node(thought + answer)) };
      const byToken = ([terms]) => terms.flatMap(({ positions, weight }) => positions.map(() => weight));
      const weights = byToken(termsOf([split], { lossType, answerWeight: "tokens" }, [6, 4]));
      expect(weights).toEqual(byToken(termsOf([whole], { lossType }, [10])));
      expect(weights).not.toEqual(byToken(termsOf([split], { lossType }, [6, 4])));
    },
  );
});
