import { warnOfIgnored } from "../config/ignored.js";
import type { SettingsInput } from "../config/schema.js";
import type { RunResult } from "../run/run-result.js";
import type { AnyRow, TaskInput } from "../scoring/task.js";
import { readInputs } from "../setup/read-inputs.js";
import { Grpo, grpoWorkload } from "../train/grpo/grpo.js";
import { fit } from "../train/loop.js";
import { type Hooks, withHooks } from "../util/events.js";

export type TrainOptions<Row = AnyRow> = Omit<SettingsInput<"train">, "task"> & { task?: string | TaskInput<Row> };

/** Fine-tunes a model with GRPO-MA or plain GRPO, and writes a run folder. */
export function train<Row = AnyRow>(options: TrainOptions<Row>, hooks: Hooks = {}): Promise<RunResult> {
  return withHooks(hooks, async (watched) => {
    using inputs = await readInputs("train", options, watched);
    warnOfIgnored(options, inputs.settings, watched.onProgress);
    return await fit(inputs, grpoWorkload(inputs), (session, progress) => new Grpo(inputs, session, progress));
  });
}
