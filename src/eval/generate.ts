import { must, UserError } from "../base/errors.js";
import { type Hooks, silent } from "../base/events.js";
import type { SettingsInput } from "../config/schema.js";
import { loadRows, type TaskRow } from "../load/prompts.js";
import { completionOf, leafPaths } from "../rollout/responses.js";
import { loadTask, OBJECT_TASK } from "../tasks/registry.js";
import type { AnyRow, Task } from "../tasks/task.js";
import { Owner } from "../tensor/scope.js";
import { respond } from "./respond.js";
import { loadJob, settingsWithDefaults } from "./setup.js";

export type GenerateOptions<Row = AnyRow> = Omit<SettingsInput<"generate">, "task"> & { task?: string | Task<Row> };

export interface Generation {
  /** The row's number, from 0. */
  row: number;
  completion: string;
}

function messageRow(content: string): TaskRow {
  return { data: {}, row: {}, place: "--prompt", messages: [{ role: "user", content }] };
}

/** Samples responses to one message, or to each of a task's rows. */
export async function generate<Row = AnyRow>(options: GenerateOptions<Row>, hooks: Hooks = {}): Promise<Generation[]> {
  const settings = settingsWithDefaults("generate", options);
  const { prompt } = settings;
  if (prompt && settings.data) throw new UserError("Give --prompt or --data, not both.");
  if (!prompt && !settings.task) throw new UserError("Give --prompt, or a --task whose rows to answer.");
  // A single message needs the task only for its tags.
  const source = options.task ?? (prompt && settings.task === OBJECT_TASK ? undefined : settings.task);
  const task = source === undefined ? undefined : (await loadTask(source)).task;
  const rows = prompt ? [messageRow(prompt)] : loadRows(must(task), settings, "test", settings.evalRows);
  using owner = new Owner();
  const job = await loadJob(settings, rows, task?.sections, owner, hooks.onProgress ?? silent);
  const groups = await respond({ ...job, samples: settings.samples }, "generate", ({ index, started }, tree) => ({
    row: index,
    completion: completionOf(must(leafPaths(tree)[0]), started, job.sampler.vocabulary),
  }));
  return groups.flat();
}
