import type { RunResult } from "../run/run-result.js";
import type { AnyRow, OptionsOf } from "../scoring/task.js";
import { resolve } from "../setup/resolve.js";
import { demonstrationsOf } from "../train/demonstrations.js";
import { fit } from "../train/loop.js";
import { Sft, sftWorkload } from "../train/sft.js";
import { type Hooks, withHooks } from "../util/events.js";

export type SftOptions<Row = AnyRow> = OptionsOf<"sft", Row>;

/** Teaches a model each row's `completion`, the task's demonstration or a run's successes, and writes a run folder. */
export function sft<Row = AnyRow>(options: SftOptions<Row>, hooks: Hooks = {}): Promise<RunResult> {
  return withHooks(hooks, async (watched) =>
    fit(await resolve("sft", options, watched.onProgress), watched, async (training) => {
      const demonstrations = await demonstrationsOf(training);
      return {
        workload: sftWorkload(demonstrations),
        start: (model, optimizer, progress) => new Sft(demonstrations, training.settings, model, optimizer, progress),
      };
    }),
  );
}
