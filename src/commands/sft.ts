import { warnOfIgnored } from "../config/ignored.js";
import type { SettingsInput } from "../config/schema.js";
import type { RunResult } from "../run/run-result.js";
import type { AnyRow, TaskInput } from "../scoring/task.js";
import { readInputs } from "../setup/read-inputs.js";
import { fit } from "../train/loop.js";
import { demonstrationsOf } from "../train/sft/demonstrations.js";
import { Sft } from "../train/sft/sft-method.js";
import { type Hooks, withHooks } from "../util/events.js";

export type SftOptions<Row = AnyRow> = Omit<SettingsInput<"sft">, "task"> & { task?: string | TaskInput<Row> };

/** Teaches a model each row's `completion`, the task's demonstration or a run's successes, and writes a run folder. */
export function sft<Row = AnyRow>(options: SftOptions<Row>, hooks: Hooks = {}): Promise<RunResult> {
  return withHooks(hooks, async (watched) => {
    using inputs = await readInputs("sft", options, watched);
    warnOfIgnored(options, inputs.settings, watched.onProgress);
    const demonstrations = await demonstrationsOf(inputs);
    const workload = { needsReference: false, pathTokens: demonstrations.longest, treeTokens: demonstrations.longest };
    return await fit(
      inputs,
      workload,
      (session, progress) => new Sft(demonstrations, inputs.settings, session, progress),
    );
  });
}
