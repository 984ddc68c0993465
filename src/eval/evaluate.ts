import { UserError } from "../base/errors.js";
import { type Hooks, silent } from "../base/events.js";
import { largest } from "../base/numbers.js";
import type { SettingsInput } from "../config/schema.js";
import { everyRow } from "../load/dataset.js";
import { encodePrompts } from "../load/prompts.js";
import { Workspace } from "../load/workspace.js";
import type { AnyRow, Task } from "../tasks/task.js";
import { Owner } from "../tensor/scope.js";
import { passRate } from "./metrics.js";
import { greedyMetrics, scoredResponses } from "./respond.js";
import { loadJob, settingsWithDefaults } from "./setup.js";

export type EvaluateOptions<Row = AnyRow> = Omit<SettingsInput<"eval">, "task"> & { task?: string | Task<Row> };

export interface Evaluation {
  rows: number;
  /** `accuracy`, `reward` and each reward's mean, all greedy; the task's own metrics; and `pass@k` for each k. */
  metrics: Record<string, number>;
}

/** Scores a model on a task's rows. */
export async function evaluate<Row = AnyRow>(options: EvaluateOptions<Row>, hooks: Hooks = {}): Promise<Evaluation> {
  const settings = settingsWithDefaults("eval", options);
  const ks = settings.passAt.length > 0 || !settings.samples ? settings.passAt : [...new Set([1, settings.samples])];
  const samples = settings.samples ?? largest(ks);
  if (largest(ks) > samples) throw new UserError(`pass@${largest(ks)} needs --samples of at least ${largest(ks)}.`);
  const notify = hooks.onProgress ?? silent;
  using workspace = await Workspace.open(settings, options.task, notify);
  const rows = everyRow(await workspace.read(settings.data, "test", { limit: settings.evalRows }));
  await workspace.scorer.prepare(workspace.usedTasks());
  using owner = new Owner();
  const job = await loadJob(settings, workspace.tags(), (context) => encodePrompts(rows, context), owner, notify);
  const metrics = await greedyMetrics(job, workspace.scorer);
  if (ks.length > 0) {
    const groups = await scoredResponses(job, workspace.scorer, samples, "pass@k");
    for (const k of ks)
      metrics[`pass@${k}`] = passRate(
        groups.map((group) => group.map(({ sample }) => sample)),
        k,
      );
  }
  return { rows: job.prompts.count, metrics };
}
