import type { Ranks } from "../engine/distributed/ranks.js";
import type { AdamW } from "../model/nn/adamw.js";
import type { Metrics } from "../objective/diagnostics.js";
import type { Notify } from "../util/events.js";
import { learningRateAt, type RateSettings } from "./schedule.js";

export interface Optimizer {
  /** Applies and clears the gradient. It is a step's last act, so a step that is cut short changes no weight. */
  step(step: number): Promise<Metrics>;
}

/** AdamW on the learning rate's schedule. Each rank's loss is its share of the step's, so the gradients just add up. */
export function scheduledOptimizer(adamW: AdamW, ranks: Ranks, settings: RateSettings, notify: Notify): Optimizer {
  return {
    async step(step) {
      await ranks.sum(adamW.gradients);
      const learningRate = learningRateAt(step, settings);
      const norm = adamW.step(learningRate);
      if (!Number.isFinite(norm)) {
        notify({ type: "warning", message: `Step ${step} has a gradient that is not finite, so it changed nothing.` });
      }
      return { grad_norm: norm, learning_rate: learningRate };
    },
  };
}
