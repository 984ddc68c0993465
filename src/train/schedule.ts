/** What each step gets, as pure functions of its number, so that a resumed run needs only that number. */

import type { Settings } from "../config/schema.js";
import { must } from "../util/errors.js";
import { range } from "../util/numbers.js";
import { Random } from "../util/random.js";

export type RateSettings = Pick<Settings<"sft">, "learningRate" | "lrSchedulerType" | "warmupSteps"> & {
  maxSteps: number;
};

/** Transformers' schedules, in which a warm-up's first step has rate 0. Steps count from 1. */
export function learningRateAt(
  step: number,
  { learningRate, lrSchedulerType, warmupSteps: warmup, maxSteps }: RateSettings,
): number {
  const warmupSteps = warmup < 1 ? Math.ceil(warmup * maxSteps) : warmup;
  if (step <= warmupSteps) return (learningRate * (step - 1)) / warmupSteps;
  const done = (step - 1 - warmupSteps) / (maxSteps - warmupSteps);
  return learningRate * { constant: 1, linear: 1 - done, cosine: (1 + Math.cos(Math.PI * done)) / 2 }[lrSchedulerType];
}

/** The data as one endless sequence, shuffled anew for each epoch. A batch may cross an epoch's edge. */
export class DataOrder<T> {
  private current?: { epoch: number; items: T[] };

  constructor(
    private readonly items: readonly T[],

    private readonly seed: number,
  ) {}

  take(from: number, count: number): { item: T; epoch: number }[] {
    return range(count, from).map((position) => {
      const epoch = Math.floor(position / this.items.length);
      if (this.current?.epoch !== epoch) {
        this.current = { epoch, items: new Random(["order", this.seed, epoch]).shuffled(this.items) };
      }
      return { item: must(this.current.items[position % this.items.length]), epoch };
    });
  }
}
