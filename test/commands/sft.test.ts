import { describe, expect, it } from "vitest";
import { evaluate, generate, sft } from "../../src/index.js";
import { mean, range } from "../../src/util/numbers.js";
import { dataFile, fixture, lines } from "../support/files.js";
import { load, sequenceLogProbs } from "../support/models.js";
import { FOR_SFT, letters, ROWS, smallRun } from "../support/runs.js";
import { trainingOf } from "../support/stages.js";

describe("sft", () => {
  const completion = "<think>hello</think><answer>4</answer>";
  const taught = (changes) => {
    const options = smallRun({ ...FOR_SFT, maxThoughtTokens: 12, maxAnswerTokens: 12, ...changes });
    return { ...options, data: dataFile(ROWS.map((row) => ({ ...row, completion }))) };
  };

  it("has the cross-entropy of the response and its end token as its loss", async () => {
    const options = taught({ maxSteps: 1, promptsPerStep: 5, microBatchTokens: 30 });
    const { chat, prompts } = await trainingOf("sft", options, {});
    const response = [...chat.tokenizer.encode(completion), chat.tokenizer.idOf("<|im_end|>")];
    const model = await load(options);
    const logProbs = range(5)
      .map(prompts.at)
      .flatMap(({ tokens }) => sequenceLogProbs(model, [...tokens, ...response]).slice(-response.length));
    expect(lines((await sft(options)).out, "metrics.jsonl")[0].loss).toBeCloseTo(-mean(logProbs), 4);
  });

  it.each([
    ["qwen2", "free"],
    ["qwen2", "guided"],
    ["qwen3", "free"],
  ])("teaches %s the format, with %s tags", async (family, tags) => {
    const options = taught({
      model: fixture(family, "model"),
      tags,
      maxSteps: 120,
      usePeft: false,
      learningRate: 0.01,
    });
    const { out } = await sft(options);
    expect(await generate({ model: out, prompt: "hello", temperature: 0, device: "cpu" })).toEqual([
      { row: 0, completion },
    ]);
    const task = {
      ...letters,
      rewards: { accuracy: ({ answer, thought, row }) => answer === row.answer && thought === "hello" },
    };
    const data = dataFile([...ROWS.slice(1), { question: "hello", answer: "5" }]);
    const { metrics } = await evaluate({ model: out, task, data, passAt: [1, 4], device: "cpu" });
    expect(metrics).toMatchObject({ accuracy: 0.8, "pass@4": 0.8 });
    expect(metrics["pass@1"]).toBeGreaterThan(0.6);
  });
});
