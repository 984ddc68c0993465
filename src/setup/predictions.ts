/** Reads responses that have already been written, and scores them, for `score` and for `sft --predictions`. */
import { z } from "zod";
import { readJsonLines } from "../data/formats/json.js";
import { ARRAY_SOURCE, type DataSource, nameOfSource, readArray } from "../data/sources.js";
import { jsonOrUndefined } from "../model/chat/exact-json.js";
import { isRecord, type Message } from "../model/chat/message.js";
import { writtenResponse } from "../rollout/responses.js";
import { afterPrompt, toMessages } from "../scoring/messages.js";
import { groupsOf, type Response, type TaskRow } from "../scoring/rewards/call.js";
import type { Scorer } from "../scoring/rewards/scorer.js";
import type { Score } from "../scoring/task.js";
import { blame, must, UserError } from "../util/errors.js";
import { unlessAborted } from "../util/event-loop.js";
import { validate } from "../util/files.js";
import { range } from "../util/numbers.js";
import { option, phrase, type Wording } from "../util/phrase.js";
import type { Dataset } from "./dataset.js";

const messageList = z.array(z.unknown()).min(1);
const jsonObjectText = z.string().refine((text) => isRecord(jsonOrUndefined(text)));
/** A line of the predictions. Those of `generate` and of `eval --out` have this form. */
const predictionLine = z.object({
  row: z.int().min(0),
  /** `generate` writes the row's key, and `eval` its fields. Either tells whether the number means the same row here. */
  key: z.unknown().optional(),
  data: z.unknown().optional(),
  set: z.unknown().optional(),
  completion: z.string().optional(),
  truncated: z.unknown().optional(),
  /** The calls as the template of the model that wrote them reads them. */
  calls: z
    .array(z.object({ name: z.string(), arguments: jsonObjectText }))
    .optional()
    .catch(undefined),
  /** An episode, which may have the prompt before it. In an evaluation's file it is only the prompt. */
  messages: messageList.nullish(),
  /** An episode without its prompt. */
  turns: messageList.nullish(),
  state: z.unknown().optional(),
  result: z.unknown().optional(),
});

export interface Prediction extends Omit<z.output<typeof predictionLine>, "messages" | "turns"> {
  place: string;
  messages?: Message[];
  turns?: Message[];
}

export interface RowFilters {
  where?: unknown;
  badRows?: string;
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
  if (response.sample.calls && written.calls) response.sample.calls = written.calls;
  if (source.task.task.rollout) {
    // A program's prompt cannot be made from the row, so it is the prediction's messages before the model's first turn.
    const firstTurn = messages.findIndex(({ role }) => role === "assistant");
    const [opening, { sample }] = [firstTurn < 0 ? messages : messages.slice(0, firstTurn), response];
    Object.assign(sample, { result, messages: [...opening, ...sample.messages.slice(source.messages.length)] });
  }
  return response;
}

function predictionOf(line: z.output<typeof predictionLine>, place: string): Prediction {
  const [messages, turns] = [line.messages, line.turns].map((list) =>
    list ? blame(place, () => toMessages(list)) : undefined,
  );
  if (line.completion === undefined && !messages && !turns) throw new UserError(`${place}: completion is missing.`);
  return { ...line, place, messages, turns };
}

export async function readPredictions(source: DataSource): Promise<Prediction[]> {
  if (source === ARRAY_SOURCE) throw new UserError("This run's predictions were passed as an array. Give them again.");
  const written = typeof source === "string" ? readJsonLines(source) : readArray(source, "predictions");
  const [predictions, sets] = [[] as Prediction[], new Set<unknown>()];
  for await (const { data, place } of written) {
    const line = validate(predictionLine, data, place);
    if (sets.add(JSON.stringify(line.set)).size > 1)
      throw new UserError(`${place}: a second evaluation set starts here. Score each set's lines with its own data.`);
    predictions.push(predictionOf(line, place));
  }
  if (predictions.length === 0) throw new UserError(`${nameOfSource(source)} has no predictions.`);
  return predictions;
}

/** Refuses a prediction for a row that the data does not have. */
export function checkRowNumber({ row, place }: Prediction, { count }: Dataset, { where, badRows }: RowFilters): void {
  if (row < count) return;
  const counting: Wording =
    where !== undefined || badRows === "skip"
      ? phrase` Rows are counted after ${option("where")} and ${option("badRows", "skip")}.`
      : "";
  throw new UserError(phrase`${place}: there is no row ${row}; the data has rows 0 to ${count - 1}.${counting}`);
}

/** Scores each prediction, and gives it with its position. */
export async function* scorePredictions(
  predictions: readonly Prediction[],
  dataset: Dataset,
  scorer: Scorer,
  signal?: AbortSignal,
): AsyncGenerator<{ at: number; response: Response; score: Score }> {
  const all = range(predictions.length);
  const batches = dataset.imageSizes.size > 0 ? imageBatches(groupsOf(all, (i) => must(predictions[i]).row)) : [all];
  for (const batch of batches) {
    const responses = batch
      .map((at) => must(predictions[at]))
      .map((written) => responseTo(dataset.row(written.row), written));
    const scores = await unlessAborted(scorer.score(responses, { groupKey: ({ index }) => index }), signal);
    for (const [i, response] of responses.entries()) yield { at: must(batch[i]), response, score: must(scores[i]) };
  }
}
