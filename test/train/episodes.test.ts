/** Episodes through every command, with a random model whose vocabulary is full of calls. */
import { readFileSync } from "node:fs";
import { expect, it } from "vitest";
import { evaluate, generate, inspect, report, score, sft, train } from "../../src/index.js";
import { leafPaths } from "../../src/rollout/tree.js";
import { keyedUniform } from "../../src/util/random.js";
import { chatOf } from "../support/chats.js";
import { add, eagerModel, toolModel } from "../support/episodes.js";
import { dataFile, fixture, lines, scratch } from "../support/files.js";
import { largestGap, load, sequenceLogProbs } from "../support/models.js";
import { contentOf, smallRun } from "../support/runs.js";

const task = {
  prompt: (row) => row.question,
  tools: { add },
  respond: ({ messages }) => (messages.length < 3 ? "<b>Again</b>" : null),
  rewards: { accuracy: ({ messages }) => keyedUniform([JSON.stringify(messages)]) },
};
const EPISODES = { think: false, maxTurns: 3, maxAnswerTokens: 12, maxResultTokens: 300, maxThoughtTokens: undefined };
const episodeRun = (changes) =>
  smallRun({ model: eagerModel(), task, ...EPISODES, branchAfter: ["result"], ...changes });

it("trains on what it sampled, resumes bit for bit, and shows calls and results in the report", async () => {
  const rewardFuncs = [`${fixture("episodes/tools.py")}:results`];
  const options = episodeRun({ rewardFuncs, validationSplit: 2, saveSteps: 1 });
  const whole = await train(options);
  const [first] = lines(whole.out, "metrics.jsonl");
  expect(first["tools/call_frequency"]).toBeGreaterThan(0.3);
  expect(first["rewards/results/mean"]).toBeCloseTo(first["tools/call_frequency"]);
  expect(first.grad_norm).toBeGreaterThan(0);

  const model = await load({ model: options.model });
  for (const { tree } of lines(whole.out, "rollouts.jsonl").filter(({ step }) => step === 1)) {
    for (const path of leafPaths(tree)) {
      const sampled = path.flatMap((node) => node.logprobs);
      const flat = sequenceLogProbs(
        model,
        [tree, ...path].flatMap((node) => node.tokens),
      ).slice(-sampled.length);
      const own = (values) => values.filter((_, i) => sampled[i] !== null);
      expect(largestGap(own(sampled), own(flat))).toBeLessThan(1e-4);
    }
  }

  const stopped = { ...options, out: scratch("run") };
  const stop = new AbortController();
  await train(stopped, { signal: stop.signal, onMetrics: ({ loss }) => loss !== undefined && stop.abort() }).catch(
    () => {},
  );
  expect(lines(stopped.out, "metrics.jsonl")).toHaveLength(1);
  expect(contentOf(await train({ ...stopped, resume: true }))).toEqual(contentOf(whole));

  const page = readFileSync((await report({ folder: whole.out })).report, "utf8");
  for (const text of ["calls add", "result of add", "Again"]) expect(page).toContain(text);
  expect(page).not.toContain("<b>Again");
});

it("inspects and evaluates episodes, and scores written ones alike", async () => {
  const { model, data, ...options } = episodeRun();
  const { tree } = await inspect({ model, data, ...options });
  expect(leafPaths(tree)).toHaveLength(6);
  const { samples } = await evaluate({ model, task, data, ...EPISODES, samples: 2, withSamples: true });
  expect(samples.some(({ turns }) => turns.some(({ role }) => role === "tool"))).toBe(true);
  const shape = { ...task, rewards: { accuracy: ({ messages }) => messages.length } };
  for (const whole of [true, false]) {
    const predictions = samples.map(({ row, messages, turns }) => ({
      row,
      messages: [...(whole ? messages : []), ...turns],
    }));
    const scored = await score({ task: shape, data, think: false, predictions });
    expect(scored.samples.map(({ reward }) => reward)).toEqual(samples.map(({ turns }) => 1 + turns.length));
  }
});

it("generates whole episodes, in which the tool has run", async () => {
  const { model, data } = episodeRun();
  const all = await generate({ model, task, data, ...EPISODES, samples: 3 });
  const replies = all.flatMap(({ messages }) =>
    messages
      .slice(0, -1)
      .flatMap(({ tool_calls = [] }, i) => tool_calls.map((call, j) => [call.function, messages[i + 1 + j]])),
  );
  const sums = replies.filter(([{ name, arguments: given }]) => name === "add" && Number.isFinite(given.a + given.b));
  expect(sums.length).toBeGreaterThan(0);
  for (const [{ arguments: given }, reply] of sums)
    expect(reply).toMatchObject({ role: "tool", content: String(given.a + given.b) });
  expect(all.some(({ messages }) => messages.some(({ content }) => content === "<b>Again</b>"))).toBe(true);
});

it("sft teaches a written episode's own turns alone, in the template's form", async () => {
  const made = { type: "function", function: { name: "add", arguments: '{"a": 1, "b": 2}' } };
  const completion = [
    { role: "assistant", tool_calls: [made] },
    { role: "tool", name: "add", content: "3" },
    { role: "assistant", content: "It is 3." },
  ];
  const [model, data] = [toolModel(), dataFile([{ question: "Sum?", completion }])];
  const { out } = await sft({ model, task, data, out: scratch("run"), think: false, maxSteps: 1, promptsPerStep: 1 });

  const unlisted = { task: { ...task, tools: {} }, data, think: false, maxSteps: 1 };
  await expect(sft({ ...unlisted, model: fixture("qwen2/model"), out: scratch("run") })).rejects.toThrow(
    /not write calls/,
  );

  const { tokenizer, prompt, dialogue } = await chatOf(model);
  const parameters = {
    $schema: "http://json-schema.org/draft-07/schema#",
    type: "object",
    properties: { a: { type: "number" }, b: { type: "number" } },
    required: ["a", "b"],
    additionalProperties: false,
  };
  const pieces = [
    prompt(
      [{ role: "user", content: "Sum?" }],
      [],
      dialogue([{ function: { name: "add", description: "", parameters } }]),
    ),
    tokenizer.encode('<tool_call>\n{"name": "add", "arguments": {"a": 1, "b": 2}}\n</tool_call><|im_end|>'),
    tokenizer.encode("\n<|im_start|>tool\n3<|im_end|>\n<|im_start|>assistant\n"),
    tokenizer.encode("It is 3.<|im_end|>"),
  ];
  const isTaught = pieces.flatMap((piece, i) => piece.map(() => i % 2 === 1)).slice(1);
  const taught = sequenceLogProbs(await load({ model }), pieces.flat()).filter((_, i) => isTaught[i]);
  expect(lines(out, "metrics.jsonl")[0].loss).toBeCloseTo(-taught.reduce((a, b) => a + b) / taught.length, 4);
});
