/** Scores responses that have already been written. */
import { z } from "zod";
import type { Settings } from "../config/schema.js";
import { readJsonLines } from "../data/formats/json.js";
import { type DataSource, nameOfSource, readArray } from "../data/sources.js";
import { writtenResponse } from "../rollout/responses.js";
import { afterPrompt, toMessages } from "../scoring/messages.js";
import { passRate, type ScoredSample, scoredOn, taskMetrics } from "../scoring/metrics.js";
import { groupsOf, type Response, type TaskRow } from "../scoring/rewards/call.js";
import type { AnyRow, Message, OptionsOf, Sample, Score } from "../scoring/task.js";
import { resolve } from "../setup/resolve.js";
import { openRows } from "../setup/rows.js";
import { blame, must, UserError } from "../util/errors.js";
import { unlessAborted } from "../util/event-loop.js";
import { type Hooks, type WatchedHooks, withHooks } from "../util/events.js";
import { validate } from "../util/files.js";
import { range } from "../util/numbers.js";
import { option, phrase } from "../util/phrase.js";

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
  result: z.unknown().optional(),
});

interface Prediction {
  row: number;
  place: string;
  completion?: string;
  messages?: Message[];
  turns?: Message[];
  state?: unknown;
  result?: unknown;
}

/** What a stored evaluation may hold in place of the middle of a long text, or of the end of a long list. */
const CUT_MARK = /\[… \d+ (characters left out …|items left out)\]/;

/** Predictions for rows with images are scored about so many at a time, since the rows may hold their bytes. */
const IMAGE_ROWS = 64;

/** Divides the predictions' positions into batches, and keeps those of one row together for the group rewards. */
function imageBatches(byRow: readonly number[][]): number[][] {
  const batches: number[][] = [];
  for (const group of byRow) {
    const last = batches.at(-1);
    if (last && last.length + group.length <= IMAGE_ROWS) last.push(...group);
    else batches.push([...group]);
  }
  return batches;
}

/** An episode's completion is the model's last turn. */
function responseTo(source: TaskRow, { place, messages = [], state, result, ...written }: Prediction): Response {
  const turns = written.turns ?? afterPrompt(messages, source.messages);
  const completion = written.completion ?? turns.findLast(({ role }) => role === "assistant")?.content;
  if (completion === undefined) throw new UserError(`${place}: its messages have no turn of the assistant.`);
  // The prompt is made again from the row, so only the response must be whole.
  if (CUT_MARK.test(JSON.stringify([completion, turns, state, result]))) {
    throw new UserError(
      phrase`${place}: part of this response was left out when it was stored, so it cannot be scored. \`eval\` with
        ${option("out")} writes whole responses.`,
      { code: "BAD_DATA" },
    );
  }
  const response = writtenResponse(source, { completion, state, turns: turns.length > 0 ? turns : undefined });
  if (source.task.task.rollout) {
    // A program's prompt cannot be made from the row, so it is the prediction's messages before the model's first turn.
    const firstTurn = messages.findIndex(({ role }) => role === "assistant");
    const [opening, { sample }] = [firstTurn < 0 ? messages : messages.slice(0, firstTurn), response];
    Object.assign(sample, { result, messages: [...opening, ...sample.messages.slice(source.messages.length)] });
  }
  return response;
}

function predictionOf(
  { row, completion, state, result, ...line }: z.output<typeof predictionLine>,
  place: string,
): Prediction {
  const [messages, turns] = [line.messages, line.turns].map((list) =>
    list ? blame(place, () => toMessages(list)) : undefined,
  );
  if (completion === undefined && !messages && !turns) throw new UserError(`${place}: completion is missing.`);
  return { row, place, completion, messages, turns, state, result };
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
  const byRow = groupsOf(range(predictions.length), (i) => must(predictions[i]).row);
  const batches = dataset.imageSizes.size > 0 ? imageBatches(byRow) : [range(predictions.length)];
  const [scored, samples]: [ScoredSample[], Scores["samples"]] = [Array(predictions.length), Array(predictions.length)];
  for (const batch of batches) {
    const responses = batch
      .map((at) => must(predictions[at]))
      .map((written) => responseTo(dataset.row(written.row), written));
    const scores = await unlessAborted(scorer.score(responses, { groupKey: ({ index }) => index }), hooks.signal);
    for (const [i, { source, sample: whole }] of responses.entries()) {
      const [at, own, { row: _, ...sample }] = [must(batch[i]), must(scores[i]), whole];
      scored[at] = must(scoredOn(dataset.row.bind(dataset, source.index), [{ ...sample, ...own }])[0]);
      const { completion, thought, answer } = sample;
      samples[at] = { row: source.index, ...own, ...(settings.withText && { completion, thought, answer }) };
    }
  }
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
