import type { EvalLine } from "./format.js";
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
  const config = run.config();
  const metric = String(config?.metricForBestModel);
  const lines: EvalLine[] = run.evaluations();
  const [before, after] = [0, step].map((at) => lines.find((line) => line.step === at)?.[metric]);
  if (typeof before !== "number" || typeof after !== "number") return undefined;
  return (config?.greaterIsBetter === false ? after > before : after < before) ? { metric, before, after } : undefined;
}

export function worseningText({ metric, before, after }: Worsening, step: number): string {
  const digits = before.toFixed(3) === after.toFixed(3) ? 6 : 3;
  const change = `${metric} was ${before.toFixed(digits)} before training and is ${after.toFixed(digits)} at step ${step}`;
  return `The run made the model worse: ${change}.`;
}
