/** What a run's folder says about its outcome. These types are public, so they must not reach the types of Node. */
import { join } from "node:path";
import { sum } from "../util/numbers.js";
import { checkpointName } from "./checkpoints.js";
import type { RunFolder } from "./run-folder.js";

/** A checkpoint's score, where that is worse than the score of the model that the run began with. */
export interface Worsening {
  metric: string;
  /** The score at step 0. */
  before: number;
  /** The checkpoint's score. */
  after: number;
}

export interface RunResult {
  out: string;
  step: number;
  /** The folder of the last checkpoint. */
  checkpoint: string;
  best?: { checkpoint: string; step: number; metric: string; value: number };
  /** Present if even the best checkpoint scores worse than the model did before training. */
  worse?: Worsening;
  /** How many of the evaluation rows the model has been trained on, if any. */
  trainedRows?: number;
  /** Set if the model has also been trained on rows that are not known, so that no row counts as held out. */
  trainingRowsUnknown?: true;
  /** Present if the rewards were edited after this step. Scores up to it cannot be compared with later ones. */
  rewardsEditedAt?: number;
  /** The lines of eval.jsonl. */
  evaluations: Record<string, number | null>[];
}

/** Undefined unless the evaluation at `step` is worse than that at step 0, under the same rewards. */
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

export function resultOf(run: RunFolder, step: number): RunResult {
  const [best, evaluations] = [run.best(), run.evaluations()];
  const worse = best && worseningAt(run, best.step);
  const { rows, rewardsEditedAt } = run.config() ?? {};
  const trainedRows = sum(rows?.evaluation.map(({ trained }) => trained) ?? []);
  return {
    out: run.path,
    step,
    checkpoint: join(run.path, checkpointName(step)),
    ...(best && { best: { ...best, checkpoint: join(run.path, best.checkpoint) } }),
    ...(worse && { worse }),
    ...(trainedRows > 0 && { trainedRows }),
    ...(evaluations.length > 0 && !rows?.isComplete && { trainingRowsUnknown: true }),
    ...(rewardsEditedAt !== undefined && { rewardsEditedAt }),
    evaluations,
  };
}
