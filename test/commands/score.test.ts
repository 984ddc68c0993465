import { expect, it } from "vitest";
import { score } from "../../src/index.js";
import { dataFile } from "../support/files.js";

const data = [
  { question: "What is 2 + 2?", answer: 4 },
  { question: "What is 3 + 5?", answer: 8 },
];
const said = (row, answer) => ({ row, completion: `<think>a</think><answer>${answer}</answer>` });

it("scores an array of predictions as it does their file", async () => {
  const predictions = [said(1, 8), said(0, 5), said(0, 4), said(1, 8)];
  const result = await score({ task: "math", data, predictions });
  expect(result.samples.map(({ row, rewards }) => [row, rewards.accuracy]).join(" ")).toBe("1,1 0,0 0,1 1,1");
  expect(result).toEqual(await score({ task: "math", data: dataFile(data), predictions: dataFile(predictions) }));
});

it.each([
  [[said(0, 4), said(2, 4)], "predictions, row 1: there is no row 2"],
  [[{ row: 0 }], "predictions, row 0: completion"],
  [["4"], "predictions"],
  [[], "predictions"],
])("refuses the predictions %j", async (predictions, message) => {
  await expect(score({ task: "math", data, predictions })).rejects.toThrow(message);
});

/** A reward that counts the conversation's turns of the model, and the characters of the last one. */
const counting = {
  prompt: (row) => row.question,
  rewards: {
    turns: ({ messages }) => messages.filter(({ role }) => role === "assistant").length,
    last: ({ messages }) => messages.at(-1).content.length,
  },
};
const turn = (role, content) => ({ role, content });
const CUT = "ab[… 812 characters left out …]yz";

it("reads the lines of an evaluation, whose messages are only the prompt", async () => {
  const messages = [turn("user", CUT)];
  const turns = [turn("assistant", "a"), turn("user", "b"), turn("assistant", "four")];
  const predictions = [
    { row: 0, messages, completion: "two" },
    { row: 1, messages, turns, completion: "four" },
  ];
  const { samples } = await score({ task: counting, data, predictions });
  expect(samples.map(({ rewards }) => rewards)).toEqual([
    { turns: 1, last: 3 },
    { turns: 2, last: 4 },
  ]);
});

it.each([
  [{ completion: CUT }, "line 2: part of this response was left out"],
  [{ completion: "a", turns: [turn("assistant", CUT), turn("assistant", "a")] }, "line 2: part of this response"],
  [{ messages: [turn("assistant", "a"), turn("user", CUT), turn("assistant", "b")] }, "line 2: part of this response"],
  [{ completion: "a", set: "other" }, "line 2: a second evaluation set"],
])("refuses the stored line %j", async (line, message) => {
  const predictions = dataFile([said(0, 4), { row: 1, ...line }]);
  await expect(score({ task: counting, data, predictions })).rejects.toThrow(message);
});
