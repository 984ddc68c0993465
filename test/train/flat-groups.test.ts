import { describe, expect, it } from "vitest";
import { inspect, train } from "../../src/index.js";
import { warnOfFlatGroups, warnOfFlatRollouts } from "../../src/train/flat-groups.js";
import { range } from "../../src/util/numbers.js";
import { toolModel } from "../support/episodes.js";
import { collector, letters, smallRun } from "../support/runs.js";
import { trainingOf } from "../support/stages.js";

const hopeless = { ...letters, rewards: { accuracy: () => 0 } };
const isFlatWarning = (message) => message.includes("nothing to learn");

it("train and inspect both warn after the first eight prompts, and name the ways out", async () => {
  const [trained, inspected, mixed] = range(3).map(collector);
  const options = smallRun({ task: hopeless, maxSteps: 4, beta: 0, learningRate: 1e-3 });
  await train(options, trained);
  await inspect(options, inspected);
  await inspect(smallRun(), mixed);
  await inspect({ ...options, teacher: options.model }, mixed);
  const [warning] = trained.messages.filter(isFlatWarning);
  expect(warning).toMatch(/^For 8 prompts.*never closed.*\n.*`teacher: "MODEL"`.*\n- `sft`.*\n.*`predictions: "FILE"`/);
  expect(inspected.messages.filter(isFlatWarning)).toEqual([warning]);
  expect(mixed.messages.filter(isFlatWarning)).toEqual([]);
});

describe("the warning of flat groups", () => {
  /** Two trees of two equal leaves each. */
  async function flatTrees(text, leaf = {}, { rewards = [0, 0], row = {}, ...options } = {}) {
    const data = [{ question: "a", ...row }];
    const given = { model: toolModel(), task: hopeless, data, think: false, maxAnswerTokens: 40, ...options };
    const { prompts, chat, settings } = await trainingOf("train", given);
    const tokens = [...chat.tokenizer.encode(text), chat.stopIds[0]];
    const node = { tokens, logprobs: tokens.map(() => 0), text, finish: "eos", entropy: 0, advantage: 0, ...leaf };
    const trees = rewards.map((reward) => ({
      prompt: prompts.at(0),
      tree: { tokens: [], children: range(2).map(() => ({ ...node, reward, rewards: {} })) },
    }));
    const { messages, onProgress: notify } = collector();
    return { trees, messages, context: { settings, chat, notify } };
  }
  const answer = "<answer>1</answer>";
  const calling = { role: "assistant", content: "", tool_calls: [{}] };

  it.each([
    [/right\. Most responses are cut off: pass `maxAnswerTokens: 80`/, "<answer>", { finish: "length" }],
    [/no <answer>…<\/answer>.*`tags: "guided"`/, "1"],
    [/no call of a tool/, answer, {}, { row: { tools: [{ name: "f", parameters: {} }] } }],
    [/out of turns: pass `maxTurns: 8`/, "", { completion: "", messages: [calling] }],
    [/calls of tools fail/, "", { completion: "", messages: [calling, { role: "tool", is_error: true }] }],
    [/`score`.*teaches a "completion" that you add/s, answer],
    [/teaches the task's demonstrations/, answer, {}, { task: { ...hopeless, demonstration: () => "a" } }],
    [/too easy/, answer, {}, { rewards: [1, 1] }],
    [/Some prompts always.*`numGenerations: 4`/, answer, {}, { rewards: [0, 1] }],
    [/abstains/, answer, {}, { rewards: [null, null] }],
  ])("says %s", async (message, ...made) => {
    const { trees, messages, context } = await flatTrees(...made);
    warnOfFlatGroups(trees, 8, context);
    expect(messages).toEqual([expect.stringMatching(message)]);
  });

  it("comes once, and later in a run that has had a signal", async () => {
    const { trees, messages, context } = await flatTrees(answer, {}, { promptsPerStep: 4 });
    const warnsAt = (before) =>
      range(20, 1).filter((flat) => {
        warnOfFlatRollouts(trees, flat, before + flat - 1, context);
        return messages.splice(0).length > 0;
      });
    expect([warnsAt(0), warnsAt(1)]).toEqual([[2], [10]]);
  });
});
