import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { readRecipe } from "../../src/config/recipe.js";
import { evaluate, generate, score, sft, train } from "../../src/index.js";
import { demonstrationsOf } from "../../src/train/demonstrations.js";
import { range } from "../../src/util/numbers.js";
import { add, call, toolModel } from "../support/episodes.js";
import { dataFile, file, fixture, scratch } from "../support/files.js";
import { collector } from "../support/runs.js";
import { trainingOf } from "../support/stages.js";

const model = fixture("qwen2", "model");
const data = range(4).map((i) => ({ question: `sum ${i}`, answer: String(i) }));
const task = { prompt: (row) => row.question, rewards: { accuracy: ({ row, answer }) => answer === row.answer } };
const said = (row, answer = row) => ({ row, completion: `<think>a</think><answer>${answer}</answer>` });

/** The text of the tokens that each demonstration teaches. */
async function taught(options, hooks) {
  const training = await trainingOf("sft", { model, task, data, ...options }, hooks);
  const { count, at } = await demonstrationsOf(training);
  const sequences = await Promise.all(range(count).map((i) => at(i)));
  return sequences.map(({ tokens, positions }) => training.chat.tokenizer.decode(positions.map((i) => tokens[i])));
}

describe("sft with predictions", () => {
  it("teaches the distinct right responses to training rows, and says what it left out", async () => {
    const hooks = collector();
    const predictions = [said(0), said(0), said(0, 9), said(1), { ...said(2), truncated: true }, said(3)];
    expect(await taught({ predictions, evalData: data.slice(3) }, hooks)).toEqual(
      [0, 1].map((row) => `${said(row).completion}<|im_end|>`),
    );
    expect(hooks.messages.at(-1)).toBe(
      "Kept 2 of 6 responses, for 2 rows. Left out: 1 for rows that are held out or not chosen, 1 repeated, " +
        "1 with an accuracy below 1, 1 cut off.",
    );
  });

  it("trains on no held-out row, records the rows that it taught, and resumes only on the same responses", async () => {
    const limits = { task, device: "cpu", maxThoughtTokens: 2, maxAnswerTokens: 2 };
    const options = { ...limits, model, data: dataFile(data), validationSplit: 1, maxSteps: 1, loraR: 2 };
    const [{ row: heldOut }] = (await evaluate({ ...limits, model, data, validationSplit: 1, withSamples: true }))
      .samples;
    const other = (heldOut + 1) % 4;
    const { out } = await sft({ ...options, out: scratch("run"), predictions: dataFile([said(heldOut), said(other)]) });
    const { samples } = await evaluate({ ...limits, model: out, data, withSamples: true });
    expect(samples.filter(({ trained }) => trained).map(({ row }) => row)).toEqual([other]);
    await sft({ task, out, resume: true, maxSteps: 2 });
    const predictions = [said((heldOut + 2) % 4)];
    await expect(sft({ task, out, resume: true, predictions })).rejects.toThrow(
      "the rows of `predictions` have changed",
    );
  });

  it("takes another model's responses to the training rows, and knows those to the test rows apart", async () => {
    const generated = {
      prompt: task.prompt,
      sections: [],
      rewards: { accuracy: () => true },
      generate: (split) => (split === "train" ? data.slice(0, 2) : data.slice(2)),
    };
    const teacher = { model: fixture("llama", "model"), task: generated, maxAnswerTokens: 3, device: "cpu" };
    const sampled = await generate({ ...teacher, split: "train", samples: 2 });
    expect(sampled.map(({ row, truncated }) => [row, truncated])).toEqual([0, 0, 1, 1].map((row) => [row, true]));
    const options = { task: generated, data: undefined };
    await expect(taught({ ...options, predictions: sampled })).rejects.toThrow(/It has 4 cut off.*`maxAnswerTokens`/);
    const predictions = sampled.map(({ key }) => ({ row: 7, key, completion: "a" }));
    expect(await taught({ ...options, predictions })).toEqual(["a<|im_end|>", "a<|im_end|>"]);
    for (const ofTest of [await generate(teacher), (await evaluate({ ...teacher, withSamples: true })).samples]) {
      await expect(taught({ ...options, predictions: ofTest })).rejects.toThrow(
        /no successful response.*2 for rows that the data does not have.*`split: "train"`/,
      );
    }
    const rewards = { first: ({ row }) => row.answer === "0" };
    expect(
      (await score({ task: { ...generated, rewards }, split: "train", predictions: [said(0)] })).metrics.first,
    ).toBe(1);
  });

  it("takes a recipe's training data for the train split", () => {
    const recipe = file("recipe.yaml", "data: a.jsonl\neval_data: b.jsonl\n");
    expect([{}, { split: "train" }].map((flags) => readRecipe(recipe, "generate", { flags }).data)).toEqual([
      "b.jsonl",
      "a.jsonl",
    ]);
  });

  it("writes calls and episodes in the student's own form", async () => {
    const own = '<tool_call>\n{"name": "add", "arguments": {"a": 1, "b": 2}}\n</tool_call><|im_end|>';
    const plain = { prompt: task.prompt, sections: [] };
    const graded = { ...plain, rewards: { accuracy: ({ calls }) => calls.length === 1 } };
    const rows = [{ ...data[0], tools: [{ name: "add", parameters: {} }] }];
    const predictions = [
      { row: 0, completion: "<|tool_call_start|>[add(a=1, b=2)]<|tool_call_end|>" },
      // Its own model's template found no call in this one.
      { row: 0, completion: call("add", {}), calls: [] },
    ];
    expect(await taught({ model: toolModel(), task: graded, data: rows, predictions })).toEqual([own]);

    const messages = [
      { role: "user", content: "sum 3" },
      { role: "assistant", content: "", tool_calls: [{ function: { name: "add", arguments: { a: 1, b: 2 } } }] },
      { role: "tool", name: "add", content: "3" },
      { role: "assistant", content: "3" },
    ];
    const agent = { ...task, sections: [], tools: { add } };
    const episode = (changes, line) =>
      taught({ model: toolModel(), task: { ...agent, ...changes }, predictions: [{ row: 3, ...line }] });
    expect(await episode({}, { messages })).toEqual([`${own}3<|im_end|>`]);
    await expect(episode({}, { completion: "3" })).rejects.toThrow('needs its "messages"');
    await expect(episode({ environment: { start: () => 0 } }, { messages })).rejects.toThrow('needs its "state"');
    const failed = messages.with(2, { ...messages[2], is_error: true });
    await expect(episode({}, { messages: failed })).rejects.toThrow("1 with a call that failed");
  });

  it("writes the calls of a run's own responses through the template too", async () => {
    const rows = [{ ...data[0], tools: [{ name: "add", parameters: {} }] }];
    const options = { model: toolModel(), task: { ...task, sections: [] }, data: rows };
    const { out } = await train({ ...options, out: scratch("run"), maxSteps: 1, thoughts: 1, maxAnswerTokens: 1 });
    const leaf = {
      text: '<tool_call>{"name":"add","arguments":{"a":1}}</tool_call>',
      finish: "eos",
      rewards: { accuracy: 1 },
    };
    writeFileSync(join(out, "rollouts.jsonl"), `${JSON.stringify({ row: 0, tree: { children: [leaf] } })}\n`);
    expect(await taught({ ...options, fromRun: out })).toEqual([
      '<tool_call>\n{"name": "add", "arguments": {"a": 1}}\n</tool_call><|im_end|>',
    ]);
  });

  it("moves coordinates from the image's pixels to the student's frame", async () => {
    const completion = "<think>a</think><answer>[0, 0, 401, 263]</answer>";
    const options = {
      model: fixture("qwen2_5_vl", "model"),
      task: { ...task, coordinates: true, rewards: { accuracy: () => true } },
      data: [{ question: "a", image: fixture("images", "wide.png"), completion }],
    };
    const moved = await taught({ ...options, predictions: [{ row: 0, completion }] });
    expect(moved).toEqual(await taught(options));
    expect(moved[0]).not.toContain("401");
  });

  it("leaves out a row whose prompt is skipped", async () => {
    const rows = [data[0], { ...data[1], question: "a b ".repeat(200) }];
    const options = { data: rows, predictions: [said(0), said(1)], maxPromptTokens: 200, longPrompts: "skip" };
    expect(await taught(options)).toHaveLength(1);
  });

  it.each([
    [{ predictions: [said(0, 9)] }, /no successful response.*1 with an accuracy below 1/],
    [{ predictions: [said(4)] }, /there is no row 4/],
    [{ predictions: [said(0)], fromRun: "a" }, /`fromRun` or `predictions`, not both/],
  ])("refuses %j", (options, message) => expect(taught(options)).rejects.toThrow(message));
});
