/** What the training loop knows of GRPO and of SFT. */
import type { Metrics } from "../objective/diagnostics.js";
import type { JsonObject } from "../util/files.js";
import type { Stopwatch } from "./stopwatch.js";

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
