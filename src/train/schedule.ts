/** A step's learning rate and its prompts. Both follow from counts, so a resumed run needs no generator's state. */

import type { OptimizerSettings } from "../config/schema.js";
import type { Ranks } from "../engine/distributed/ranks.js";
import type { AdamW } from "../model/nn/adamw.js";
import type { Prompts } from "../rollout/responses.js";
import type { SampleRequest } from "../rollout/sampler.js";
import { must } from "../util/errors.js";
import { type Notify, warning } from "../util/events.js";
import { type Metrics, range } from "../util/numbers.js";
import { Random } from "../util/random.js";
import type { AutoRate, Trained } from "./auto-rate.js";

export interface RateSchedule extends OptimizerSettings {
  maxSteps: number;
}

/** The share of the peak rate at a step, by Transformers' schedules, in which a warm-up starts at 0. Steps count from 1. */
export function scheduleAt(step: number, { lrSchedulerType, warmupSteps: warmup, maxSteps }: RateSchedule): number {
  const warmupSteps = warmup < 1 ? Math.ceil(warmup * maxSteps) : warmup;
  if (step <= warmupSteps) return (step - 1) / warmupSteps;
  const done = (step - 1 - warmupSteps) / (maxSteps - warmupSteps);
  return { constant: 1, linear: 1 - done, cosine: (1 + Math.cos(Math.PI * done)) / 2 }[lrSchedulerType];
}

export interface Optimizer {
  /**
   * Applies and clears the gradient. It is a step's last act, so a step that is cut short changes no weight. `trees` has
   * this rank's sequences that the gradient is meant to change, for each of the step's prompts.
   */
  step(step: number, trees: readonly Trained[][]): Promise<Metrics>;
}

/**
 * AdamW on the learning rate's schedule. Each rank's loss is its share of the step's, so the gradients just add up.
 * `auto` chooses the rate if the schedule names none.
 */
export function scheduledOptimizer(
  adamW: AdamW,
  ranks: Ranks,
  schedule: RateSchedule,
  notify: Notify,
  auto?: AutoRate,
): Optimizer {
  return {
    async step(step, trees) {
      await ranks.sum(adamW.gradients);
      const [norm, share] = [adamW.clip(), scheduleAt(step, schedule)];
      let rate: number | undefined;
      if (!Number.isFinite(norm)) {
        notify(warning(`Step ${step} has a gradient that is not finite, so it changed nothing.`));
      } else if (schedule.learningRate === "auto") rate = await must(auto).choose(step, trees, share);
      else rate = share * schedule.learningRate;
      if (rate === undefined) adamW.clearGradients();
      else adamW.apply(rate);
      return { grad_norm: norm, learning_rate: rate ?? 0 };
    },
  };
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

/** `position` is the prompt's place among the run's prompts. */
export type QueuedPrompt = SampleRequest & { position: number };

/** The run's prompts, in the order in which training takes them. */
export class PromptQueue {
  private readonly order: DataOrder<number>;

  /** `drawn` is how many prompts the run has taken so far. */
  constructor(
    private readonly prompts: Prompts,
    private readonly seed: number,
    public drawn = 0,
  ) {
    this.order = new DataOrder(range(prompts.count), seed);
  }

  take(step: number, count: number): QueuedPrompt[] {
    this.drawn += count;
    return this.order.take(this.drawn - count, count).map(({ item, epoch }) => {
      const prompt = this.prompts.at(item);
      return { ...prompt, key: ["sample", this.seed, step, prompt.index, epoch], position: item };
    });
  }
}
