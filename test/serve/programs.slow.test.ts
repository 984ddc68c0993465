/** A task's `rollout` against scripted turns. */
import { expect, it } from "vitest";
import { assignAdvantages } from "../../src/objective/advantages.js";
import { responsesOf } from "../../src/rollout/responses.js";
import { leaves } from "../../src/rollout/tree.js";
import { expectPeerGradient } from "../support/episode-gradient.js";
import { fixture, json } from "../support/files.js";
import { collector } from "../support/runs.js";
import { clientOf, scriptedProgram } from "./scripted.js";

const user = (content) => ({ role: "user", content });
const asker =
  ({ baseURL, apiKey, model }) =>
  async (...messages) =>
    (await clientOf({ baseURL }, apiKey).chat.completions.create({ model, messages })).choices[0].message;

it("has the gradient of flat Transformers and PEFT, when a program calls in parallel and rewrites its history", async () => {
  async function rollout(episode) {
    const ask = asker(episode);
    const plan = await ask(user("Make a plan for the sum."));
    const [a, b] = await Promise.all(["a", "b"].map((part) => ask(user(`Do ${part} of ${plan.content}`))));
    await ask(user(`Do a of ${plan.content}`), a, user("Again."));
    await ask(user("Make a plan for the sum."), { role: "assistant", content: "(cut)" }, user(b.content));
    await ask(user("Make a plan for the sum."), plan, user("Done?"));
  }
  const { settings, rewards } = json(fixture("episodes/expected.json")).program;
  const say = ([k, m = 0], _, prompt) => `${k}${"-".repeat(m + k)}${prompt.length}`;
  const shape = { thoughts: 2, answers: 2, branchAfter: ["result"], maxTurns: 6 };
  const grown = await scriptedProgram({ rollout }, say, { ...shape, ...settings });
  // Each plan is sampled once, for both of the episodes that go on from it.
  expect(grown.sampler.prompts).toHaveLength(2 + 4 * 5);
  for (const [i, leaf] of leaves(grown.tree).entries()) Object.assign(leaf, { reward: rewards[i], rewards: {} });
  assignAdvantages(grown.tree, grown.settings);
  await expectPeerGradient("program", grown, 40);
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
