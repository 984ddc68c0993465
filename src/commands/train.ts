import type { SettingsInput } from "../config/schema.js";
import type { AnyRow, Task } from "../tasks/task.js";
import { Grpo, grpoWorkload } from "../train/grpo/grpo.js";
import { readInputs } from "../train/inputs/read-inputs.js";
import { fit } from "../train/loop.js";
import type { RunResult } from "../train/recorder.js";
import type { Hooks } from "../util/events.js";

export type TrainOptions<Row = AnyRow> = Omit<SettingsInput<"train">, "task"> & { task?: string | Task<Row> };

/** Fine-tunes a model with GRPO-MA or plain GRPO, and writes a run folder. */
export async function train<Row = AnyRow>(options: TrainOptions<Row>, hooks: Hooks = {}): Promise<RunResult> {
  using inputs = await readInputs("train", options, hooks);
  return await fit(inputs, grpoWorkload(inputs), (session, progress) => new Grpo(inputs, session, progress));
}
