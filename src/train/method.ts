/** What the training loop knows of GRPO and of SFT, and how it times their steps. */

import type { TrainableModel } from "../setup/model.js";
import type { JsonObject } from "../util/files.js";
import type { Metrics } from "../util/numbers.js";

/** A step's lines for the logs. */
export interface StepRecord {
  metrics: Metrics;
  rollouts?: object[];
  examples?: object[];
}

export interface Method {
  step(step: number, stopwatch: Stopwatch): Promise<StepRecord>;
  /** A copy of what a checkpoint must hold for the method to go on. It is the same on every rank. */
  progress(): JsonObject;
}

/** The seconds of one step, by phase. The time that no phase claims counts as the update's. */
export class Stopwatch {
  private readonly start = performance.now();
  private readonly phases = new Map<string, number>();

  /** Makes these phases show in the log, in this order, also on a step that skips them. */
  expect(...phases: string[]): void {
    for (const phase of phases) this.phases.set(phase, 0);
  }

  async time<T>(phase: string, work: () => Promise<T>): Promise<T> {
    const start = performance.now();
    const result = await work();
    this.phases.set(phase, (this.phases.get(phase) ?? 0) + (performance.now() - start) / 1000);
    return result;
  }

  read(): Metrics {
    const total = (performance.now() - this.start) / 1000;
    const update = [...this.phases.values()].reduce((left, seconds) => left - seconds, total);
    const phases = Array.from(this.phases, ([phase, seconds]) => [`time/${phase}`, seconds]);
    return { ...Object.fromEntries(phases), "time/update": update, step_time: total };
  }
}

/** Takes one timed step, and then frees the image features that its passes shared. */
export async function takeStep(step: number, { passes }: TrainableModel, method: Method): Promise<StepRecord> {
  const stopwatch = new Stopwatch();
  try {
    const { metrics, ...lines } = await method.step(step, stopwatch);
    return { metrics: { step, ...metrics, ...stopwatch.read() }, ...lines };
  } finally {
    passes.images.clear();
  }
}
