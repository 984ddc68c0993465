import { blame, must } from "../base/errors.js";
import { mean, range } from "../base/numbers.js";
import type { Metrics } from "../objective/diagnostics.js";
import { accuracyOf, present } from "../tasks/score.js";
import type { Sample, Score, Task } from "../tasks/task.js";

/** The chance that k of n samples, c of them right, hold a right one: 1 − C(n − c, k) / C(n, k). */
export function passAtK(n: number, c: number, k: number): number {
  return 1 - range(k).reduce((allWrong, i) => (allWrong * Math.max(0, n - c - i)) / (n - i), 1);
}

/** A sample is right if its accuracy reaches 1. */
export function passRate(groups: readonly Score[][], k: number): number {
  const right = (group: readonly Score[]): number => group.filter((score) => (accuracyOf(score) ?? 0) >= 1).length;
  return mean(groups.map((group) => passAtK(group.length, right(group), k)));
}

/** The mean of each reward and of their total, and the task's own metrics. */
export function taskMetrics(task: Task, samples: (Sample & Score)[]): Metrics {
  const average = (of: (score: Score) => number | null | undefined): number => mean(present(samples.map(of)));
  const names = Object.keys(must(samples[0]).rewards);
  return {
    accuracy: average(accuracyOf),
    ...Object.fromEntries(names.map((name) => [name, average((score) => score.rewards[name])])),
    reward: average((score) => score.reward),
    ...blame("The task's metrics", () => {
      const own = task.metrics?.(samples) ?? {};
      const wrong = Object.keys(own).find((name) => typeof own[name] !== "number");
      if (wrong !== undefined) throw new Error(`"${wrong}" is not a number`);
      return own;
    }),
  };
}
