import type { SettingsInput } from "../config/schema.js";
import { checkAgreement } from "../distributed/agreement.js";
import { joinRanks } from "../distributed/ranks.js";
import { loadForSampling, settingsWithDefaults } from "../eval/job.js";
import { passRate, taskMetrics } from "../eval/metrics.js";
import { writePictures } from "../eval/pictures.js";
import { scoredResponses } from "../eval/respond.js";
import { everyRow } from "../prompts/dataset.js";
import { encodePrompts } from "../prompts/encode.js";
import { Workspace } from "../prompts/workspace.js";
import { GREEDY } from "../rollout/local-sampler.js";
import type { AnyRow, Task } from "../tasks/task.js";
import { Owner } from "../tensor/scope.js";
import { UserError } from "../util/errors.js";
import { type Hooks, silent } from "../util/events.js";
import { isVacant } from "../util/folders.js";
import { largest } from "../util/numbers.js";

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
  if (settings.pictures && !isVacant(settings.pictures))
    throw new UserError(`${settings.pictures} already exists. Choose another --pictures.`);
  const notify = hooks.onProgress ?? silent;
  using workspace = await Workspace.open(settings, options.task, notify);
  const rows = everyRow(await workspace.read(settings.data, "test", { limit: settings.evalRows }));
  await workspace.scorer.prepare(workspace.usedTasks());
  if (settings.pictures && rows.dataset.imageSizes.size === 0)
    throw new UserError("--pictures needs rows with images.");
  using owner = new Owner();
  const model = await loadForSampling(
    settings,
    workspace.tags(),
    (context) => encodePrompts(rows, context),
    owner,
    hooks,
  );
  using ranks = await joinRanks(model.engine, { timeoutSeconds: settings.rankTimeout }, notify);
  await checkAgreement(ranks, { "the rows of --data": rows.dataset.digest, "--samples": samples, "--pass-at": ks });
  const job = model.jobFor(settings, ranks);

  const greedy = await scoredResponses(model.jobFor(GREEDY, ranks), workspace.scorer, 1, "eval");
  const sampled = ks.length > 0 ? await scoredResponses(job, workspace.scorer, samples, "pass@k") : [];
  const metrics = taskMetrics(greedy.flat());
  const scores = sampled.map((group) => group.map(({ sample }) => sample));
  for (const k of ks) metrics[`pass@${k}`] = passRate(scores, k);
  if (settings.pictures && ranks.rank === 0) {
    await writePictures(
      settings.pictures,
      job,
      greedy.map((group, i) => [...group, ...(sampled[i] ?? [])]),
    );
  }
  return { rows: job.prompts.count, metrics };
}
