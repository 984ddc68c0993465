import { score } from "../../src/index.js";
import { Workspace } from "../../src/setup/workspace.js";
import { silent } from "../../src/util/events.js";
import { range } from "../../src/util/numbers.js";
import { dataFile } from "./files.js";

export const plainTask = { prompt: () => "a", rewards: {} };

/** The checked rows of some data. */
export async function rowsOf(data, { task = "math", ...settings } = {}, notify = silent) {
  using workspace = await Workspace.open({ think: true, ...settings }, task, notify);
  const dataset = await workspace.read(data, "train");
  return range(dataset.count).map((index) => dataset.row(index));
}

/** Scores one completion for each row, or several for a single row. */
export async function scoresOf(task, data, completions, settings = {}) {
  const isSingle = Array.isArray(data) && data.length === 1;
  const predictions = dataFile(completions.map((completion, i) => ({ row: isSingle ? 0 : i, completion })));
  return (await score({ task, data: Array.isArray(data) ? dataFile(data) : data, predictions, ...settings })).samples;
}
