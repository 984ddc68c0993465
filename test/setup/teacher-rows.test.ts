import { expect, it } from "vitest";
import { train } from "../../src/index.js";
import { isTrained } from "../../src/setup/held-out.js";
import { ROWS, smallRun } from "../support/runs.js";
import { trainingRows } from "../support/stages.js";

it("counts a teacher's training rows as its student's, and holds out the same rows", async () => {
  const options = smallRun({ maxSteps: 1, sample: "first:2", validationSplit: 1 });
  const { out: teacher } = await train(options);
  const { task, data } = options;
  using ofTeacher = await trainingRows(options);
  using student = await trainingRows({ task, data: [{ question: "new" }], evalData: ROWS, teacher });
  expect([...student.evaluation[0].trained]).toEqual(ofTeacher.main.indices);
  using alike = await trainingRows({ task, data, validationSplit: 3, teacher });
  const { dataset, indices } = alike.evaluation[0];
  expect(indices).toEqual(expect.arrayContaining(ofTeacher.evaluation[0].indices));
  expect(indices.filter((index) => isTrained(dataset, index, ofTeacher.record))).toEqual([]);
});
