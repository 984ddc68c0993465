import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { exportModel, inspect, score, train } from "../../src/index.js";
import { json, lines, scratch } from "../support/files.js";
import { collector, contentOf, letters, smallRun } from "../support/runs.js";

const task = { ...letters, sections: [] };

it("gives rewards the whole response as the answer, with no hint about tags", async () => {
  const { messages, onProgress } = collector();
  const completions = ['{"a": "\\boxed{1}"}', "<think>a</think><answer>b</answer>"];
  const predictions = completions.map((text) => ({ row: 0, completion: ` ${text}\n` }));
  const { samples } = await score({ task, data: [{ question: "a" }], predictions, withText: true }, { onProgress });
  expect(samples.map(({ thought, answer }) => [thought, answer])).toEqual(completions.map((text) => ["", text]));
  expect(messages).toEqual([]);
});

it("lets a reasoning model think before such an answer", async () => {
  const predictions = [{ row: 0, completion: "<think>a</think>\n\n[1]" }];
  const options = { task, data: [{ question: "a" }], predictions, withText: true, responseForm: "reasoning" };
  expect((await score(options)).samples).toMatchObject([{ thought: "a", answer: "[1]" }]);
});

it("trains as --no-think does, writes no tag even when guided, and resumes", async () => {
  const { messages, onProgress } = collector();
  const options = smallRun({ task, tags: "guided", answers: undefined, maxThoughtTokens: undefined });
  await train({ ...options, maxSteps: 1 }, { onProgress });
  expect(messages.join()).not.toMatch(/think|tag/);
  const run = await train({ ...options, resume: true });
  const flagged = await train(smallRun({ think: false }));
  expect(contentOf(run)[0]).toEqual(contentOf(flagged)[0]);
  expect(lines(run.out, "rollouts.jsonl")).toEqual(lines(flagged.out, "rollouts.jsonl"));
  expect(JSON.parse(readFileSync(join(run.out, "config.json"), "utf8")).think).toBe(false);
});

it("refuses to split a response that has no tags", async () => {
  await expect(train(smallRun({ task, answers: "auto" }))).rejects.toThrow("has no tags to split a response at");
});

it("takes `numGenerations`, and speaks of no thought in its messages, its report or its card", async () => {
  const { messages, onProgress } = collector();
  const plain = { task, thoughts: undefined, answers: undefined, maxThoughtTokens: undefined, numGenerations: 5 };
  const first = await train(smallRun({ ...plain, maxSteps: 1, validationSplit: 2 }), { onProgress });
  expect(lines(first.out, "rollouts.jsonl").map(({ tree }) => tree.children.length)).toEqual([5, 5]);
  await train(smallRun({ ...plain, maxSteps: 1, model: first.out }), { onProgress });
  const idle = collector();
  await inspect(smallRun({ ...plain, maxThoughtTokens: 6 }), idle);
  expect(idle.messages).toContain("`maxThoughtTokens` has no effect on this task, whose responses have only one part.");
  const { out } = await exportModel({ model: first.out, out: scratch("merged") });
  const page = readFileSync(join(first.out, "report.html"), "utf8");
  const shown = page.replace(/<(script|style).*?<\/\1>|<details class="settings">.*?<\/details>|<[^>]*>/gs, "");
  const card = readFileSync(join(out, "README.md"), "utf8");
  expect(card).toMatch(/with GRPO by.*`numGenerations` \| `5`/s);
  expect(
    [...messages, shown, card.replace('"enable_thinking"', "")].join().match(/.{0,40}(thought|think)/gi),
  ).toBeNull();
});

it("does not take the thought from a later run whose task has one", async () => {
  const first = await train(smallRun({ task, maxSteps: 1 }));
  const next = await train(smallRun({ model: first.out, maxSteps: 1 }));
  expect(json(next.out, "config.json").think).toBe(true);
});
