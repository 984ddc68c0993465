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
