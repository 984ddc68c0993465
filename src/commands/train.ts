import type { RunResult } from "../run/run-result.js";
import type { AnyRow, OptionsOf } from "../scoring/task.js";
import { resolve } from "../setup/resolve.js";
import { Grpo } from "../train/grpo.js";
import { fit } from "../train/loop.js";
import { grpoWorkload } from "../train/tree-sampling.js";
import { type Hooks, withHooks } from "../util/events.js";

export type TrainOptions<Row = AnyRow> = OptionsOf<"train", Row>;

/** Fine-tunes a model with GRPO-MA or plain GRPO, and writes a run folder. */
export function train<Row = AnyRow>(options: TrainOptions<Row>, hooks: Hooks = {}): Promise<RunResult> {
  return withHooks(hooks, async (watched) =>
    fit(await resolve("train", options, watched.onProgress), watched, (training) => ({
      workload: grpoWorkload(training.settings, training.prompts),
      start: (model, optimizer, progress) => new Grpo(training, model, optimizer, progress),
    })),
  );
}
