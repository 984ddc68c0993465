/** Scores responses that have already been written. */
import { passRate, type ScoredSample, scoredOn, taskMetrics } from "../scoring/metrics.js";
import { groupsOf } from "../scoring/rewards/call.js";
import type { AnyRow, OptionsOf, Sample, Score } from "../scoring/task.js";
import { checkRowNumber, readPredictions, scorePredictions } from "../setup/predictions.js";
import { resolve } from "../setup/resolve.js";
import { openRows } from "../setup/rows.js";
import { must, UserError } from "../util/errors.js";
import { unlessAborted } from "../util/event-loop.js";
import { type Hooks, type WatchedHooks, withHooks } from "../util/events.js";
import { range } from "../util/numbers.js";

export type ScoreOptions<Row = AnyRow> = OptionsOf<"score", Row>;

export interface Scores {
  metrics: Record<string, number>;
  /** The score of each prediction, in order. `withText` adds the text that the rewards saw. */
  samples: ({ row: number } & Score & Partial<Pick<Sample, "completion" | "thought" | "answer">>)[];
}

/** Scores written responses with a task's rewards. It needs no model and no engine. */
export function score<Row = AnyRow>(options: ScoreOptions<Row>, hooks: Hooks = {}): Promise<Scores> {
  return withHooks(hooks, (watched) => scoreWritten(options, watched));
}

async function scoreWritten<Row>(options: ScoreOptions<Row>, hooks: WatchedHooks): Promise<Scores> {
  const spec = await resolve("score", options, hooks.onProgress);
  const { settings } = spec;
  using rows = await openRows(spec, hooks.onProgress);
  const [{ scorer }, { dataset }] = [rows, must(rows.main)];
  const predictions = await readPredictions(settings.predictions);
  for (const prediction of predictions) checkRowNumber(prediction, dataset, settings);
  await unlessAborted(scorer.prepare(rows.tasks), hooks.signal);
  const [scored, samples]: [ScoredSample[], Scores["samples"]] = [Array(predictions.length), Array(predictions.length)];
  for await (const { at, response, score: own } of scorePredictions(predictions, dataset, scorer, hooks.signal)) {
    const [{ index }, { row: _, ...sample }] = [response.source, response.sample];
    scored[at] = must(scoredOn(dataset.row.bind(dataset, index), [{ ...sample, ...own }])[0]);
    const { completion, thought, answer } = sample;
    samples[at] = { row: index, ...own, ...(settings.withText && { completion, thought, answer }) };
  }
  const byRow = groupsOf(range(predictions.length), (i) => must(predictions[i]).row);
  const metrics = taskMetrics(scored);
  const groups = byRow.map((group) => group.map((at) => must(scored[at])));
  for (const k of settings.passAt) {
    const short = byRow.find((group) => group.length < k);
    if (short) {
      const { row } = must(predictions[must(short[0])]);
      throw new UserError(`pass@${k} needs ${k} predictions for each row, and row ${row} has ${short.length}.`);
    }
    metrics[`pass@${k}`] = passRate(groups, k);
  }
  return { metrics, samples };
}
