import type { Score } from "./task.js";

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
