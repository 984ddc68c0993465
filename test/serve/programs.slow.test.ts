/** A task's `rollout` against scripted turns. */
import { expect, it } from "vitest";
import { scope } from "../../src/engine/tensor/scope.js";
import { Decoder } from "../../src/model/decoder.js";
import { adapterTensors } from "../../src/model/hub/adapter.js";
import { mapAdapter } from "../../src/model/nn/lora.js";
import { assignAdvantages } from "../../src/objective/advantages.js";
import { policyLoss } from "../../src/objective/loss.js";
import { termsOf } from "../../src/objective/terms.js";
import { microBatches } from "../../src/policy/micro-batches.js";
import { backwardPass } from "../../src/policy/passes.js";
import { responsesOf } from "../../src/rollout/responses.js";
import { limitsOf } from "../../src/rollout/stages.js";
import { leaves } from "../../src/rollout/tree.js";
import { range, sum } from "../../src/util/numbers.js";
import { fixture } from "../support/files.js";
import { engine, load, relativeError } from "../support/models.js";
import { collector } from "../support/runs.js";
import { clientOf, scriptedProgram } from "./scripted.js";

const user = (content) => ({ role: "user", content });
const asker =
  ({ baseURL, apiKey, model }) =>
  async (...messages) =>
    (await clientOf({ baseURL }, apiKey).chat.completions.create({ model, messages })).choices[0].message;

it("has the gradient of one flat sequence a call, when a program calls in parallel and rewrites its history", async () => {
  async function rollout(episode) {
    const ask = asker(episode);
    const calls = [];
    const logged = async (...messages) => {
      const reply = await ask(...messages);
      calls.push([...messages, reply].map(({ role, content }) => ({ role, content })));
      return reply;
    };
    const plan = await logged(user("Make a plan for the sum."));
    const [a, b] = await Promise.all(["a", "b"].map((part) => logged(user(`Do ${part} of ${plan.content}`))));
    await logged(user(`Do a of ${plan.content}`), a, user("Again."));
    await logged(user("Make a plan for the sum."), { role: "assistant", content: "(cut)" }, user(b.content));
    await logged(user("Make a plan for the sum."), plan, user("Done?"));
    return calls;
  }
  const say = ([k, m = 0], _, prompt) => `${k}${"-".repeat(m + k)}${prompt.length}`;
  const shape = { thoughts: 2, answers: 2, branchAfter: ["result"], maxTurns: 6, beta: 0 };
  const { tree, prompt, settings, chat, sampler } = await scriptedProgram({ rollout }, say, shape);
  // Each plan is sampled once, for both of the episodes that go on from it.
  expect(sampler.prompts).toHaveLength(2 + 4 * 5);
  for (const [i, leaf] of leaves(tree).entries()) Object.assign(leaf, { reward: [1, 0, 3, 7][i], rewards: {} });
  assignAdvantages(tree, settings);

  const flat = responsesOf({ prompt, tree }, chat).flatMap(({ sample }, i) => {
    const sequences = sample.result.map((messages) => {
      const [before, said] = [chat.prompt(messages.slice(0, -1)), chat.tokenizer.encode(messages.at(-1).content)];
      return { tokens: [...before, ...said, chat.stopIds[0]], positions: range(said.length + 1, before.length) };
    });
    const later = sum(sequences.slice(1).map(({ positions }) => positions.length));
    return sequences.map((sequence, call) => ({
      ...sequence,
      advantage: (call === 0 ? tree.children[i >> 1] : leaves(tree)[i]).advantage,
      weight: 1 / 4 / (call === 0 ? sequence.positions.length : later),
    }));
  });
  const start = await load({ model: fixture("qwen2/model"), adapter: fixture("qwen2/adapter") });
  const gradientOf = (batches) =>
    scope(() => {
      const adapter = mapAdapter(start.adapter, (matrix) => matrix.leaf());
      const policy = new Decoder(engine, start.architecture, start.weights, adapter);
      for (const batch of batches)
        backwardPass(policy, batch, settings, (logProbs, { terms }) => policyLoss(logProbs, terms, settings).loss);
      return [...adapterTensors(adapter)].flatMap(([, leaf]) => leaf.grad().numbers());
    });
  const wanted = gradientOf(flat.flatMap((term) => microBatches([[term]], { most: 1e9, enough: 1e9 })));
  const terms = termsOf([tree], settings, limitsOf(prompt.task, settings));
  for (const most of [1e9, 40])
    expect(relativeError(gradientOf(microBatches(terms, { most, enough: most })), wanted)).toBeLessThan(1e-4);
});

it("keeps each episode's own prompt where siblings send different ones", async () => {
  let count = 0;
  const rollout = async (episode) => (await asker(episode)(user(`Hello ${count++}`))).content;
  const say = (_, __, prompt) => prompt.match(/\d/)[0];
  const grown = await scriptedProgram({ rollout }, say, { answers: 2, branchAfter: ["result"] });
  const { tree, chat } = grown;
  expect(chat.tokenizer.decode(tree.tokens)).toBe("<|im_start|>user\nHello ");
  expect(leaves(tree).map(({ text }) => text)).toEqual(
    [0, 1].map((i) => `${i}<|im_end|>\n<|im_start|>assistant\n${i}`),
  );
  expect(responsesOf(grown, chat).map(({ sample }) => [sample.messages[0].content, sample.result])).toEqual([
    ["Hello 0", "0"],
    ["Hello 1", "1"],
  ]);
});

it("cuts an episode at its limit of calls, and scores it with no result", async () => {
  async function rollout(episode) {
    for (;;) await asker(episode)(user("Go."));
  }
  const { messages, onProgress } = collector();
  const grown = await scriptedProgram({ rollout }, () => "No.", { thoughts: 2, maxTurns: 2, notify: onProgress });
  expect(leaves(grown.tree).map(({ finish, sequences }) => [finish, sequences.length])).toEqual(
    Array(2).fill(["length", 1]),
  );
  expect(responsesOf(grown, grown.chat)[0].sample).toMatchObject({ result: undefined, answer: "No." });
  expect(messages).toEqual([expect.stringMatching(/was cut.*`maxTurns: 2`/)]);
});

it("names the row of a program that throws, hangs, never calls or returns no data, and ends its key", async () => {
  const after = (next) => async (episode) => next(await asker(episode)(user("Go.")), episode);
  let signal: AbortSignal;
  const hang = after((_, episode) => new Promise(() => (signal = episode.signal)));
  const cases = [
    [after(({ content }) => JSON.parse(content)), /rollout failed on .*row.*not valid JSON/],
    [hang, /rollout hung on .*row/],
    [() => 1, /no reply from the model on .*row.*baseURL/],
    [(episode) => asker(episode)(user("x ".repeat(9000))), /no reply.*Raise `maxPromptTokens`/],
    [after(() => () => {}), /must return plain data/],
    [(episode) => asker({ ...episode, apiKey: "other" })(user("Go.")), /401/],
  ];
  for (const [rollout, message] of cases)
    await expect(
      scriptedProgram({ rollout }, () => "No.", { toolTimeout: rollout === hang ? 0.3 : 60 }),
    ).rejects.toThrow(message);
  expect(signal.aborted).toBe(true);
});
