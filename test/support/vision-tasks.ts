import { loadMask } from "../../src/tasks/vision/masks/row-mask.js";
import { dataFile, fixture, json } from "./files.js";
import { rowsOf } from "./tasks.js";

export const stored = (name) => fixture("vision-tasks", name);
export const CASES = json(stored("expected.json"));
/** The size of every stored image and mask. */
export const SIZE = { width: 40, height: 30 };
export const DEFAULTS = { think: true, scenes: 20, sceneSize: 112, maskThreshold: 0.5, trajectoryStart: true };

export const withImage = (labels) => ({ image: stored("photo.jpg"), question: "Where?", ...labels });
export const saying = (answer) =>
  `<think>t</think><answer>${typeof answer === "string" ? answer : JSON.stringify(answer)}</answer>`;

/** The checked rows of a file, or of one row's labels. */
export const checked = (task, data, settings = {}) =>
  rowsOf([typeof data === "string" ? data : dataFile([withImage(data)])], { task, ...DEFAULTS, ...settings });

/** Where the mask of the first row starts and stops. */
export async function edgesOf(data, threshold = 0.5) {
  const [{ row, images }] = await checked("affordance", data);
  return [...(await loadMask(row.mask, images[0], threshold)).edges];
}
