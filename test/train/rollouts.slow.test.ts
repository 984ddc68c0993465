import { expect, it } from "vitest";
import { train } from "../../src/index.js";
import { range, sum } from "../../src/util/numbers.js";
import { dataFile, file, fixture, json } from "../support/files.js";
import { smallRun } from "../support/runs.js";

it("gives every level of every prompt the same weight in a mix of a tagged and an untagged task", async () => {
  const untagged = file("plain.mjs", "export default { sections: [], prompt: () => 'a', rewards: { one: () => 1 } };");
  const datasets = [fixture("letters.mjs"), untagged].map((task, i) => ({
    task,
    json_path: dataFile([{ question: `q${i}` }]),
  }));
  const data = file("mix.yaml", JSON.stringify({ datasets }));
  // A rollout that is to be used again stands in the checkpoint, with its weights.
  const { checkpoint } = await train(
    smallRun({ task: undefined, data, tags: "guided", numIterations: 2, maxSteps: 1 }),
  );
  const totals = json(checkpoint, "state.json").progress.rollout.terms.map((terms) =>
    range(2).map((level) => {
      const weights = terms.filter((term) => term.level === level).map((term) => term.weight * term.positions.length);
      return Number(sum(weights).toFixed(9));
    }),
  );
  expect(totals.sort()).toEqual([
    [0.5, 0],
    [0.5, 0.5],
  ]);
});
