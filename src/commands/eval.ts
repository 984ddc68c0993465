import { hash } from "node:crypto";
import { existsSync, mkdirSync } from "node:fs";
import { dirname } from "node:path";
import { warnOfIgnored } from "../config/ignored.js";
import { given } from "../config/resolve.js";
import type { SettingsInput } from "../config/schema.js";
import { checkAgreement } from "../engine/distributed/agreement.js";
import { joinRanks } from "../engine/distributed/ranks.js";
import { rankEnvironment } from "../engine/runtime/rank-environment.js";
import { Owner } from "../engine/tensor/scope.js";
import { sourceRun } from "../policy/source.js";
import { GREEDY } from "../rollout/local-sampler.js";
import { scoredResponses } from "../rollout/respond.js";
import { type EvaluatedRow, writeEvaluatedRows } from "../run/evaluated-rows.js";
import { passRate, taskMetrics } from "../scoring/metrics.js";
import type { AnyRow, TaskInput } from "../scoring/task.js";
import { encodePrompts } from "../setup/encode.js";
import { heldOutReading, rowsToScore } from "../setup/held-out.js";
import { loadForSampling, settingsWithDefaults } from "../setup/job.js";
import { Workspace } from "../setup/workspace.js";
import { evaluatedRows } from "../train/evaluated.js";
import { blame, UserError } from "../util/errors.js";
import { type Hooks, type Notify, silent, withHooks } from "../util/events.js";
import { isVacant } from "../util/folders.js";
import { largest } from "../util/numbers.js";
import { writePictures } from "./eval/pictures.js";

export type EvaluateOptions<Row = AnyRow> = Omit<SettingsInput<"eval">, "task"> & { task?: string | TaskInput<Row> };

export interface Evaluation {
  rows: number;
  /** `accuracy`, `reward` and each reward's mean, all greedy; the task's own metrics; and `pass@k` for each k. */
  metrics: Record<string, number>;
  /** With `withSamples`: each row's greedy response, and then those for pass@k. */
  samples?: EvaluatedRow[];
}

/** Fails before the model loads if the file would replace another, or has no folder to go in. */
function checkOut(out: string): void {
  if (existsSync(out)) throw new UserError(`${out} already exists. Choose another --out.`, { code: "OUT_EXISTS" });
  blame(`Cannot write ${out}`, () => mkdirSync(dirname(out), { recursive: true }));
}

function writeRows(out: string, rows: readonly (() => EvaluatedRow)[], notify: Notify): void {
  const written = blame(`Cannot write ${out}`, () => writeEvaluatedRows(out, rows));
  const message = `${out} has reached its size limit, and holds the first ${written} of ${rows.length} responses.`;
  if (written < rows.length) notify({ type: "warning", message });
}

/** Scores a model on a task's rows. */
export function evaluate<Row = AnyRow>(options: EvaluateOptions<Row>, hooks: Hooks = {}): Promise<Evaluation> {
  return withHooks(hooks, (watched) => scoreModel(options, watched));
}

async function scoreModel<Row>(options: EvaluateOptions<Row>, hooks: Hooks): Promise<Evaluation> {
  const run = sourceRun(options);
  const settings = settingsWithDefaults("eval", { ...heldOutReading(run, options), ...given(options) });
  warnOfIgnored(options, settings, hooks.onProgress);
  const ks = settings.passAt.length > 0 || !settings.samples ? settings.passAt : [...new Set([1, settings.samples])];
  const samples = settings.samples ?? largest(ks);
  if (largest(ks) > samples)
    throw new UserError(`pass@${largest(ks)} needs --samples of at least ${largest(ks)}.`, { code: "BAD_OPTION" });
  if (settings.pictures && !isVacant(settings.pictures))
    throw new UserError(`${settings.pictures} already exists. Choose another --pictures.`, { code: "OUT_EXISTS" });
  if (settings.out && !rankEnvironment()?.rank) checkOut(settings.out);
  const notify = hooks.onProgress ?? silent;
  using workspace = await Workspace.open(settings, options.task, notify);
  const rows = await rowsToScore(workspace, settings, run, notify);
  await workspace.scorer.prepare(workspace.usedTasks());
  if (settings.pictures && rows.dataset.imageSizes.size === 0)
    throw new UserError("--pictures needs rows with images.");
  // A template that prints the date shows the model the one that it was trained with.
  const dated = { ...settings, now: run?.startedAt ? new Date(run.startedAt) : undefined };
  using owner = new Owner();
  const { modelBytes } = workspace.scorer;
  const model = await loadForSampling(
    dated,
    workspace.tags(),
    (context) => encodePrompts(rows, context),
    owner,
    hooks,
    modelBytes,
  );
  using ranks = await joinRanks(model.engine, { timeoutSeconds: settings.rankTimeout }, notify);
  await checkAgreement(ranks, {
    "the rows of --data": rows.dataset.digest,
    "the choice of rows": hash("sha256", rows.indices.join()),
    "--samples": samples,
    "--pass-at": ks,
  });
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
  const evaluated = [
    ...evaluatedRows(job.prompts, greedy),
    ...evaluatedRows(job.prompts, sampled, { isSampled: true }),
  ];
  if (settings.out && ranks.rank === 0) writeRows(settings.out, evaluated, notify);
  return { rows: job.prompts.count, metrics, ...(settings.withSamples && { samples: evaluated.map((row) => row()) }) };
}
