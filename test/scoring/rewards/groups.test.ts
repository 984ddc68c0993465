/** Rewards that return `{ score }`, and rewards that see all samples of a prompt. */
import { expect, it } from "vitest";
import { evaluate, inspect, score, train } from "../../../src/index.js";
import { leafPaths, leaves } from "../../../src/rollout/tree.js";
import { textOfRewards } from "../../../src/setup/reward-code.js";
import { range } from "../../../src/util/numbers.js";
import { fixture, lines } from "../../support/files.js";
import { collector, letters, ROWS, smallRun } from "../../support/runs.js";
import { plainTask, scoresOf } from "../../support/tasks.js";

const { prompt } = letters;
const size = (group) => group.map(() => group.length);
const place = (group) => group.map((_, i) => i);

it("takes the value from { score }, and an error beside it as a failure", async () => {
  const scored = (task) => scoresOf({ ...plainTask, ...task }, [{ n: 1 }], ["a", "b"]);
  const [{ rewards }] = await scored({
    rewards: { a: async () => ({ name: "A", score: 0.25, metadata: {} }), b: () => ({ score: null }) },
    batchRewards: { c: () => [{ score: true }, 0] },
    groupRewards: { d: () => [{ score: 3 }, { score: 4 }] },
  });
  expect(rewards).toEqual({ a: 0.25, b: null, c: 1, d: 3 });
  const failed = () => ({ score: 0, error: new Error("no quota") });
  await expect(scored({ rewards: { failed } })).rejects.toThrow(/"failed" failed on .*no quota/);
  await expect(scored({ rewards: { a: () => ({ score: "1" }) } })).rejects.toThrow(/returned '1'/);
  await expect(scored({ rewards: { a: () => ({ value: 1 }) } })).rejects.toThrow(/returned { value: 1 }/);
  await expect(scored({ groupRewards: { a: () => [1] } })).rejects.toThrow(/one value for each of its 2 samples/);
  await expect(scored({ groupRewards: { a: (group) => place(group.reverse()) } })).rejects.toThrow(/read only/);
  await expect(scored({ rewards: { a: () => 1 }, groupRewards: { a: size } })).rejects.toThrow(/Two rewards/);
  const misspelt = (group) => group.map(({ row }) => row.m === 1);
  await expect(scored({ groupRewards: { misspelt } })).rejects.toThrow(/reads row\.m/);
});

it("groups a row's predictions wherever they stand, and gives a lone one no total", async () => {
  const task = { prompt, rewards: { one: () => 1 }, groupRewards: { size, place }, weights: { size: 10 } };
  const predictions = [0, 1, 2, 0, 1, 0].map((row) => ({ row, completion: "a" }));
  const { samples, metrics } = await score({ task, data: ROWS, predictions, passAt: [1] });
  expect(samples.map(({ reward }) => reward)).toEqual([31, 21, null, 32, 22, 33]);
  expect(samples[2].rewards).toEqual({ one: 1, size: null, place: null });
  expect(metrics["pass@1"]).toBeNaN();
});

it("gives the rewards a program's stored result and its own prompt", async () => {
  const [asked, said] = [
    { role: "user", content: "Go." },
    { role: "assistant", content: "a" },
  ];
  const seen = [];
  const total = (group) => group.map(({ result, messages }) => seen.push(messages) && result.n);
  const predictions = [
    { row: 0, messages: [asked], turns: [said], result: { n: 2 } },
    { row: 0, messages: [asked, said], result: { n: 3 } },
  ];
  const { samples } = await score({ task: { rollout() {}, groupRewards: { total } }, data: ROWS, predictions });
  expect(samples.map(({ reward }) => reward)).toEqual([2, 3]);
  expect(seen).toEqual(Array(2).fill([asked, said]));
});

it("keeps a group whole among more image rows than are scored at once", async () => {
  const { image } = lines(fixture("images/rows.jsonl")).find((row) => row.image);
  const data = range(2).map((n) => ({ question: `${n}`, image: fixture("images", image) }));
  const predictions = range(80).map((i) => ({ row: i % 2, completion: "a" }));
  const { samples } = await score({ task: { prompt, groupRewards: { place } }, data, predictions });
  expect(samples.map(({ row, reward }) => [row, reward])).toEqual(range(80).map((i) => [i % 2, Math.floor(i / 2)]));
});

it("trains on each tree as a group, also when a row comes twice in a step, and marks no best checkpoint", async () => {
  const seen = [];
  const watched = (group) => seen.push(group.map(({ completion }) => completion)) && place(group);
  const { messages, onProgress } = collector();
  const options = { task: { prompt, groupRewards: { watched } }, data: ROWS.slice(0, 1), evalData: ROWS.slice(1, 3) };
  const run = await train(smallRun({ ...options, maxSteps: 1 }), { onProgress });
  const trees = lines(run.out, "rollouts.jsonl").map(({ tree }) => tree);
  expect(trees.map((tree) => leaves(tree).map(({ reward }) => reward))).toEqual([range(6), range(6)]);
  const texts = trees.map((tree) => leafPaths(tree).map((path) => path.map(({ text }) => text).join("")));
  // A character may span two nodes, whose own texts then lack it.
  const ascii = (groups) => groups.map((group) => group.map((text) => text.replace(/[^ -~]/g, "")));
  expect(ascii(seen)).toEqual(ascii(texts));
  expect(run.evaluations).toEqual([0, 1].map((step) => ({ step, accuracy: null, watched: null, reward: null })));
  expect(run.best).toBeUndefined();
  expect(messages.filter((message) => message.includes("stands alone"))).toHaveLength(1);
  expect(leaves((await inspect(smallRun(options))).tree).map(({ reward }) => reward)).toEqual(range(6));
});

it("evaluates a row's samples as a group, and its greedy response by the other rewards", async () => {
  const task = { prompt, rewards: { accuracy: () => 1 }, groupRewards: { place } };
  const { model } = smallRun();
  const limits = { maxThoughtTokens: 2, maxAnswerTokens: 2 };
  const result = await evaluate({ model, task, data: ROWS.slice(0, 2), ...limits, samples: 3, withSamples: true });
  expect(result.metrics).toEqual({ accuracy: 1, place: NaN, reward: NaN, "pass@1": 1, "pass@3": 1 });
  expect(result.samples.map(({ reward }) => reward)).toEqual([null, null, 1, 2, 3, 1, 2, 3]);
});

it("counts group rewards as the task's code", () => {
  expect(textOfRewards({ prompt, groupRewards: { a: size } })).not.toBe(
    textOfRewards({ prompt, groupRewards: { a: place } }),
  );
});
