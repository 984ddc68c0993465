import { score } from "../../src/index.js";
import { silent } from "../../src/util/events.js";
import { range } from "../../src/util/numbers.js";
import { dataFile } from "./files.js";
import { trainingRows } from "./stages.js";

export const plainTask = { prompt: () => "a", rewards: {} };

/** The checked rows of some data. */
export async function rowsOf(data, { task = "math", ...settings } = {}, notify = silent) {
  using rows = await trainingRows({ task, data, ...settings }, notify);
  const { dataset } = rows.main;
  return range(dataset.count).map((index) => dataset.row(index));
}

/** Scores one completion for each row, or several for a single row. */
export async function scoresOf(task, data, completions, settings = {}) {
  const isSingle = Array.isArray(data) && data.length === 1;
  const predictions = dataFile(completions.map((completion, i) => ({ row: isSingle ? 0 : i, completion })));
  return (await score({ task, data: Array.isArray(data) ? dataFile(data) : data, predictions, ...settings })).samples;
}
