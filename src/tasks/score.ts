import { inspect } from "node:util";
import { messageOf, UserError } from "../base/errors.js";
import { sum } from "../base/numbers.js";
import type { Sample, Score, Task } from "./task.js";

/** A failing reward stops the run, since a silent 0 would be trained on. */
async function checked(who: string, place: string, compute: () => unknown): Promise<number | null> {
  let value: unknown;
  try {
    value = await compute();
  } catch (error) {
    throw new UserError(`${who} failed on ${place}: ${messageOf(error)}`, { cause: error });
  }
  if (value === null) return null;
  if (typeof value === "boolean" || Number.isFinite(value)) return Number(value);
  const shown = inspect(value, { maxStringLength: 60, depth: 0 });
  throw new UserError(`${who} returned ${shown} on ${place}. It must return a finite number, or null to abstain.`);
}

/** `place` names the row in errors. */
export async function scoreSample(task: Task, sample: Sample, place: string): Promise<Score> {
  const entries = await Promise.all(
    Object.entries(task.rewards).map(
      async ([name, reward]) =>
        [name, await checked(`The reward "${name}"`, place, () => reward.call(task.rewards, sample))] as const,
    ),
  );
  const rewards = Object.fromEntries(entries);
  const weighted = entries.flatMap(([name, value]) => (value === null ? [] : [value * (task.weights?.[name] ?? 1)]));
  if (weighted.length === 0) return { reward: null, rewards };
  const total = (): unknown => (task.combine ? task.combine(rewards) : sum(weighted));
  return { reward: await checked("Combining the rewards", place, total), rewards };
}

/** The `accuracy` reward, or the total for a task without one. */
export function accuracyOf({ reward, rewards }: Score): number | null {
  return rewards.accuracy === undefined ? reward : rewards.accuracy;
}

export function present(values: readonly (number | null | undefined)[]): number[] {
  return values.filter((value) => typeof value === "number");
}
