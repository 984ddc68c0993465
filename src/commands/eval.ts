import { existsSync, mkdirSync } from "node:fs";
import { dirname } from "node:path";
import { refuseIfAny } from "../config/options.js";
import type { Settings } from "../config/schema.js";
import { checkAgreement } from "../engine/distributed/agreement.js";
import { rankEnvironment } from "../engine/runtime/rank-environment.js";
import { scoredResponses } from "../rollout/respond.js";
import { GREEDY } from "../rollout/sampler.js";
import { type EvaluatedRow, writeEvaluatedRows } from "../run/evaluated-rows.js";
import { setAside } from "../run/safe-files.js";
import { passRate, taskMetrics } from "../scoring/metrics.js";
import type { AnyRow, OptionsOf } from "../scoring/task.js";
import { encodePrompts } from "../setup/encode.js";
import { digestOf } from "../setup/held-out.js";
import { openModel, readHeldModel } from "../setup/model.js";
import { resolve } from "../setup/resolve.js";
import { openRows } from "../setup/rows.js";
import { evaluatedRows } from "../train/evaluation.js";
import { blame, must, UserError } from "../util/errors.js";
import { type Hooks, type WatchedHooks, withHooks } from "../util/events.js";
import { isVacant } from "../util/folders.js";
import { largest } from "../util/numbers.js";
import { option, phrase } from "../util/phrase.js";
import { writePictures } from "./eval/pictures.js";

export type EvaluateOptions<Row = AnyRow> = OptionsOf<"eval", Row>;

export interface Evaluation {
  rows: number;
  /** How many of those rows the model has been trained on, if any. */
  trainedRows?: number;
  /** Set if the model has also been trained on rows that are not known, so that no row counts as held out. */
  trainingRowsUnknown?: true;
  /** `accuracy`, `reward` and each reward's mean, all greedy; the task's own metrics; and `pass@k` for each k. */
  metrics: Record<string, number>;
  /** With `withSamples`: each row's greedy response, and then those for pass@k. */
  samples?: EvaluatedRow[];
}

/** Fails before the model loads if the file would replace another, or has no folder to go in. */
function checkOut(out: string): void {
  if (existsSync(out))
    throw new UserError(phrase`${out} already exists. Choose another ${option("out")}.`, { code: "OUT_EXISTS" });
  blame(`Cannot write ${out}`, () => mkdirSync(dirname(out), { recursive: true }));
}

/** Scores a model on a task's rows. */
export function evaluate<Row = AnyRow>(
  options: EvaluateOptions<Row> & { withSamples: true },
  hooks?: Hooks,
): Promise<Evaluation & { samples: EvaluatedRow[] }>;
export function evaluate<Row = AnyRow>(options: EvaluateOptions<Row>, hooks?: Hooks): Promise<Evaluation>;
export function evaluate<Row = AnyRow>(options: EvaluateOptions<Row>, hooks: Hooks = {}): Promise<Evaluation> {
  return withHooks(hooks, (watched) => scoreModel(options, watched));
}

/** Each k for pass@k, and how many responses to sample for each row. */
function passAtOf({ passAt, samples }: Settings<"eval">): { ks: number[]; samples: number } {
  const ks = passAt.length > 0 || !samples ? passAt : [...new Set([1, samples])];
  const most = largest(ks);
  if (most > (samples ?? most)) refuseIfAny([phrase`pass@${most} needs ${option("samples")} of at least ${most}.`]);
  return { ks, samples: samples ?? most };
}

async function scoreModel<Row>(options: EvaluateOptions<Row>, hooks: WatchedHooks): Promise<Evaluation> {
  const notify = hooks.onProgress;
  const spec = await resolve("eval", options, notify);
  const { settings } = spec;
  const { ks, samples } = passAtOf(settings);
  if (settings.pictures && !isVacant(settings.pictures)) {
    throw new UserError(phrase`${settings.pictures} already exists. Choose another ${option("pictures")}.`, {
      code: "OUT_EXISTS",
    });
  }
  if (settings.out && !rankEnvironment()?.rank) checkOut(settings.out);
  using rows = await openRows(spec, notify);
  const [{ scorer }, set] = [rows, must(rows.evaluation[0])];
  await scorer.prepare(rows.tasks);
  if (settings.pictures && set.dataset.imageSizes.size === 0)
    refuseIfAny([phrase`${option("pictures")} needs rows with images.`]);
  using text = await readHeldModel(spec, rows.tasks, notify);
  const prompts = encodePrompts(set, text);
  using model = await openModel(spec, text, prompts, hooks, scorer);
  await checkAgreement(model.ranks, [
    [phrase`the rows of ${option("data")}`, set.dataset.digest],
    ["the choice of rows", digestOf(set.indices)],
    [option("samples"), samples],
    [option("passAt"), ks],
  ]);

  const greedy = await scoredResponses(model.responder(GREEDY), prompts, scorer, 1, "eval");
  const sampled =
    ks.length > 0 ? await scoredResponses(model.responder(settings), prompts, scorer, samples, "pass@k") : [];
  const metrics = taskMetrics(greedy.flat());
  for (const k of ks) metrics[`pass@${k}`] = passRate(sampled, k);

  const isFirstRank = model.ranks.rank === 0;
  const encoded = { ...set, prompts };
  const evaluated = [...evaluatedRows(encoded, greedy), ...evaluatedRows(encoded, sampled, { isSampled: true })];
  const { out } = settings;
  if (out && isFirstRank) {
    // Another command may have written the file while this one sampled.
    setAside(out);
    blame(`Cannot write ${out}`, () => writeEvaluatedRows(out, evaluated));
  }
  if (settings.pictures && isFirstRank) {
    await writePictures(
      settings.pictures,
      prompts,
      greedy.map((group, i) => [...group, ...(sampled[i] ?? [])]),
      notify,
    );
  }
  return {
    rows: prompts.count,
    ...(set.trained.size > 0 && { trainedRows: set.trained.size }),
    ...(!rows.record.isComplete && { trainingRowsUnknown: true }),
    metrics,
    ...(settings.withSamples && { samples: evaluated.map((row) => row()) }),
  };
}
