import type { RunFolder } from "./run-folder.js";

/** A checkpoint that scores worse than the model that the run began with. */
export interface Worsening {
  metric: string;
  /** At step 0. */
  before: number;
  /** Of the checkpoint. */
  after: number;
}

/** Undefined unless the evaluation at `step` is worse than that at step 0. */
export function worseningAt(run: RunFolder, step: number): Worsening | undefined {
  const [first, second] = run.ranking([0, step]);
  if (first?.step !== 0 || !second || first.value === second.value) return undefined;
  return { metric: first.metric, before: first.value, after: second.value };
}

export function worseningText({ metric, before, after }: Worsening, step: number): string {
  const digits = before.toFixed(3) === after.toFixed(3) ? 6 : 3;
  const change = `${metric} was ${before.toFixed(digits)} before training and is ${after.toFixed(digits)} at step ${step}`;
  return `The run made the model worse: ${change}.`;
}
