/** Scores responses that have already been written. */
import { z } from "zod";
import type { Settings } from "../config/schema.js";
import { readJsonLines } from "../data/formats/json.js";
import { type DataSource, nameOfSource, readArray } from "../data/sources.js";
import { writtenResponse } from "../rollout/responses.js";
import { afterPrompt, toMessages } from "../scoring/messages.js";
import { passRate, type ScoredSample, scoredOn, taskMetrics } from "../scoring/metrics.js";
import type { Response, TaskRow } from "../scoring/rewards/call.js";
import type { AnyRow, Message, OptionsOf, Sample, Score } from "../scoring/task.js";
import { resolve } from "../setup/resolve.js";
import { openRows } from "../setup/rows.js";
import { blame, must, UserError } from "../util/errors.js";
import { type Hooks, type WatchedHooks, withHooks } from "../util/events.js";
import { validate } from "../util/files.js";
import { option, phrase } from "../util/phrase.js";
import { unlessAborted } from "../util/turns.js";

export type ScoreOptions<Row = AnyRow> = OptionsOf<"score", Row>;

export interface Scores {
  metrics: Record<string, number>;
  /** The score of each prediction, in order. `withText` adds the text that the rewards saw. */
  samples: ({ row: number } & Score & Partial<Pick<Sample, "completion" | "thought" | "answer">>)[];
}

const messageList = z.array(z.unknown()).min(1);
/** A line of the predictions. Those of `generate` and of `eval --out` have this form. */
const predictionLine = z.object({
  row: z.int().min(0),
  set: z.unknown().optional(),
  completion: z.string().optional(),
  /** An episode, which may have the prompt before it. In an evaluation's file it is only the prompt. */
  messages: messageList.nullish(),
  /** An episode without its prompt. */
  turns: messageList.nullish(),
  state: z.unknown().optional(),
});

interface Prediction {
  row: number;
  place: string;
  completion?: string;
  messages?: Message[];
  turns?: Message[];
  state?: unknown;
}

/** What a stored evaluation may hold in place of the middle of a long text, or of the end of a long list. */
const CUT_MARK = /\[… \d+ (characters left out …|items left out)\]/;

/** Rows with images are scored so many at a time, since they may hold their bytes. */
const IMAGE_ROWS = 64;

/** An episode's completion is the model's last turn. */
function responseTo(source: TaskRow, { place, messages = [], state, ...written }: Prediction): Response {
  const turns = written.turns ?? afterPrompt(messages, source.messages);
  const completion = written.completion ?? turns.findLast(({ role }) => role === "assistant")?.content;
  if (completion === undefined) throw new UserError(`${place}: its messages have no turn of the assistant.`);
  // The prompt is made again from the row, so only the response must be whole.
  if (CUT_MARK.test(JSON.stringify([completion, turns, state]))) {
    throw new UserError(
      phrase`${place}: part of this response was left out when it was stored, so it cannot be scored. \`eval\` with
        ${option("out")} writes whole responses.`,
      { code: "BAD_DATA" },
    );
  }
  return writtenResponse(source, { completion, state, turns: turns.length > 0 ? turns : undefined });
}

function predictionOf({ row, completion, state, ...line }: z.output<typeof predictionLine>, place: string): Prediction {
  const [messages, turns] = [line.messages, line.turns].map((list) =>
    list ? blame(place, () => toMessages(list)) : undefined,
  );
  if (completion === undefined && !messages && !turns) throw new UserError(`${place}: completion is missing.`);
  return { row, place, completion, messages, turns, state };
}

async function readPredictions(settings: Settings<"score">, rows: number): Promise<Prediction[]> {
  const source: DataSource = settings.predictions;
  const written = typeof source === "string" ? readJsonLines(source) : readArray(source, "predictions");
  const isFiltered = settings.where !== undefined || settings.badRows === "skip";
  const counting = isFiltered
    ? phrase` Rows are counted after ${option("where")} and ${option("badRows", "skip")}.`
    : "";
  const [predictions, sets] = [[] as Prediction[], new Set<unknown>()];
  for await (const { data, place } of written) {
    const line = validate(predictionLine, data, place);
    if (sets.add(JSON.stringify(line.set)).size > 1)
      throw new UserError(`${place}: a second evaluation set starts here. Score each set's lines with its own data.`);
    if (line.row >= rows)
      throw new UserError(
        phrase`${place}: there is no row ${line.row}; the data has rows 0 to ${rows - 1}.${counting}`,
      );
    predictions.push(predictionOf(line, place));
  }
  if (predictions.length === 0) throw new UserError(`${nameOfSource(source)} has no predictions.`);
  return predictions;
}

/** Scores written responses with a task's rewards. It needs no model and no engine. */
export function score<Row = AnyRow>(options: ScoreOptions<Row>, hooks: Hooks = {}): Promise<Scores> {
  return withHooks(hooks, (watched) => scorePredictions(options, watched));
}

async function scorePredictions<Row>(options: ScoreOptions<Row>, hooks: WatchedHooks): Promise<Scores> {
  const spec = await resolve("score", options, hooks.onProgress);
  const { settings } = spec;
  using rows = await openRows(spec, hooks.onProgress);
  const [{ scorer }, { dataset }] = [rows, must(rows.main)];
  const predictions = await readPredictions(settings, dataset.count);
  await unlessAborted(scorer.prepare(rows.tasks), hooks.signal);
  const together = dataset.imageSizes.size > 0 ? IMAGE_ROWS : Infinity;
  const [scored, samples]: [ScoredSample[], Scores["samples"]] = [[], []];
  while (scored.length < predictions.length) {
    const responses = predictions
      .slice(scored.length, scored.length + together)
      .map((written) => responseTo(dataset.row(written.row), written));
    const scores = await unlessAborted(scorer.score(responses), hooks.signal);
    for (const [i, { source, sample: whole }] of responses.entries()) {
      const { row: _, ...sample } = whole;
      scored.push(...scoredOn(dataset.row.bind(dataset, source.index), [{ ...sample, ...must(scores[i]) }]));
      const { completion, thought, answer } = sample;
      samples.push({
        row: source.index,
        ...must(scores[i]),
        ...(settings.withText && { completion, thought, answer }),
      });
    }
  }
  const metrics = taskMetrics(scored);
  const byRow = new Map<number, Score[]>();
  for (const sample of samples) byRow.set(sample.row, [...(byRow.get(sample.row) ?? []), sample]);
  for (const k of settings.passAt) {
    const short = [...byRow].find(([, group]) => group.length < k);
    if (short)
      throw new UserError(`pass@${k} needs ${k} predictions for each row, and row ${short[0]} has ${short[1].length}.`);
    metrics[`pass@${k}`] = passRate([...byRow.values()], k);
  }
  return { metrics, samples };
}
