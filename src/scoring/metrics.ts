/** The metrics of scored samples: the means of their rewards, pass@k, and a task's own. */
import { parse } from "node:path";
import { blame } from "../util/errors.js";
import { type Metrics, mean, range } from "../util/numbers.js";
import type { LoadedTask } from "./loaded-task.js";
import type { TaskRow } from "./rewards/call.js";
import { hasGroupRewards, type Sample, type Score, type Task } from "./task.js";

/** The chance that k of n samples, c of them right, hold a right one: 1 − C(n − c, k) / C(n, k). */
export function passAtK(n: number, c: number, k: number): number {
  return 1 - range(k).reduce((allWrong, i) => (allWrong * Math.max(0, n - c - i)) / (n - i), 1);
}

/**
 * The mean pass@k of some rows, each given as its samples. A sample is right if its accuracy reaches 1. The result is NaN
 * if that accuracy rests on a group reward, which tells the better samples and not the right ones.
 */
export function passRate(groups: readonly ScoredSample[][], k: number): number {
  const isRelative = ({ task: { task }, sample }: ScoredSample): boolean =>
    "accuracy" in sample.rewards ? !!task.groupRewards?.accuracy : hasGroupRewards(task);
  if (groups.some((group) => group.some(isRelative))) return NaN;
  const isRight = ({ sample }: ScoredSample): boolean => (accuracyOf(sample) ?? 0) >= 1;
  return mean(groups.map((group) => passAtK(group.length, group.filter(isRight).length, k)));
}

export interface ScoredSample {
  task: LoadedTask;
  sample: Sample & Score;
}

/** Joins samples to their row. A row with images is read again on each use, so that their bytes are not kept. */
export function scoredOn(read: () => TaskRow, samples: readonly (Omit<Sample, "row"> & Score)[]): ScoredSample[] {
  const { task, row, images } = read();
  return samples.map((sample) => ({
    task,
    sample: images.length > 0 ? withLazyRow(sample, read) : { ...sample, row },
  }));
}

function withLazyRow(sample: Omit<Sample, "row"> & Score, read: () => TaskRow): Sample & Score {
  return {
    ...sample,
    get row() {
      return read().row;
    },
  };
}

function ownMetrics(task: Task, samples: (Sample & Score)[]): Metrics {
  return blame("The task's metrics", () => {
    const own = task.metrics?.(samples) ?? {};
    const wrong = Object.keys(own).find((name) => typeof own[name] !== "number");
    if (wrong !== undefined) throw new Error(`${JSON.stringify(wrong)} is not a number`);
    return own;
  });
}

/** Names a task in a mix. A module goes by its file's name, or by its path if another task has the same name. */
function labelOf({ name }: LoadedTask, tasks: ReadonlySet<LoadedTask>): string {
  const namesakes = [...tasks].filter((other) => parse(other.name).name === parse(name).name);
  return namesakes.length > 1 ? name : parse(name).name;
}

/** The mean of each reward and of their total, and the tasks' own metrics, which carry their task's name in a mix. */
export function taskMetrics(scored: readonly ScoredSample[]): Metrics {
  const samples = scored.map(({ sample }) => sample);
  const average = (of: (score: Score) => number | null | undefined): number => mean(present(samples.map(of)));
  const metrics: Metrics = { accuracy: average(accuracyOf) };
  for (const name of rewardNames(samples)) metrics[name] = average((score) => score.rewards[name]);
  metrics.reward = average((score) => score.reward);
  const tasks = new Set(scored.map((one) => one.task));
  for (const task of tasks) {
    const own = ownMetrics(
      task.task,
      scored.filter((one) => one.task === task).map(({ sample }) => sample),
    );
    for (const [name, value] of Object.entries(own))
      metrics[tasks.size > 1 ? `${labelOf(task, tasks)}/${name}` : name] = value;
  }
  return metrics;
}

/** The `accuracy` reward, or the total for a task without one. */
export function accuracyOf({ reward, rewards }: Score): number | null {
  return rewards.accuracy === undefined ? reward : rewards.accuracy;
}

export function present(values: readonly (number | null | undefined)[]): number[] {
  return values.filter((value) => typeof value === "number");
}

export function rewardNames(scores: readonly Score[]): string[] {
  return [...new Set(scores.flatMap((score) => Object.keys(score.rewards)))];
}
