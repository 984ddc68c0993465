/** Which rows `sft` can teach: those with a completion, or the right responses of a run (CoT-SFT) or of any model. */
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { refuseIfAny } from "../config/options.js";
import type { Settings } from "../config/schema.js";
import { numberedLines } from "../data/formats/text.js";
import { type DataSource, nameOfSource } from "../data/sources.js";
import type { Size } from "../images/picture.js";
import { isRecord, type Message } from "../model/chat/message.js";
import { rowCallsIn } from "../rollout/responses.js";
import { leafPaths, type Tree } from "../rollout/tree.js";
import { abridged } from "../run/evaluated-rows.js";
import { RunFolder } from "../run/run-folder.js";
import type { LoadedTask } from "../scoring/loaded-task.js";
import { accuracyOf } from "../scoring/metrics.js";
import type { Response } from "../scoring/rewards/call.js";
import type { Scorer } from "../scoring/rewards/scorer.js";
import type { Score } from "../scoring/task.js";
import { blame, must, UserError } from "../util/errors.js";
import { type Notify, note, warning } from "../util/events.js";
import { sum } from "../util/numbers.js";
import { option, phrase, type Wording } from "../util/phrase.js";
import type { Dataset, Selection } from "./dataset.js";
import { checkRowNumber, type Prediction, type RowFilters, readPredictions, scorePredictions } from "./predictions.js";

export interface Success {
  row: number;
  text: string;
  /** The turns after the prompt. Without them, `text` is one turn as this model sampled it. */
  turns?: Message[];
  /** The frame of the coordinates in the text, if it has any. */
  frame?: Size;
}

/** Why a response is left out, as the count of such responses goes on. */
const REASONS = {
  unknownRow: "for rows that the data does not have",
  heldOut: "for rows that are held out or not chosen",
  cut: "cut off",
  wrong: "with an accuracy below 1",
  malformed: "with a format reward below 1",
  failedCall: "with a call that failed",
  empty: "empty",
  repeated: "repeated",
};
type Reason = keyof typeof REASONS;

function faultOf({ text, turns = [] }: Success, score: Score, isCut: boolean): Reason | undefined {
  if (isCut) return "cut";
  if ((accuracyOf(score) ?? 0) < 1) return "wrong";
  if ((score.rewards.format ?? 1) < 1) return "malformed";
  if (turns.some((turn) => turn.is_error)) return "failedCall";
  return text.trim() === "" && turns.length < 2 ? "empty" : undefined;
}

/** Keeps the distinct responses that are right, whole and well formed, and counts the others. */
class Successes {
  private readonly kept = new Map<string, Success>();
  private readonly leftOut = new Map<Reason, number>();

  leaveOut(reason: Reason): void {
    this.leftOut.set(reason, (this.leftOut.get(reason) ?? 0) + 1);
  }

  /** `key` is equal for the responses to a row that are the same. */
  offer(success: Success, key: string, score: Score, isCut: boolean): void {
    const reason = faultOf(success, score, isCut) ?? (this.kept.has(`${success.row} ${key}`) ? "repeated" : undefined);
    if (reason) this.leaveOut(reason);
    else this.kept.set(`${success.row} ${key}`, success);
  }

  /** Says what was kept, and refuses to go on if `source` had nothing to keep. */
  finish(source: string, notify: Notify): Success[] {
    const [kept, { leftOut }] = [[...this.kept.values()], this];
    const counts = Array.from(leftOut, ([reason, count]) => `${count} ${REASONS[reason]}`).join(", ");
    if (kept.length > 0) {
      const [total, rows] = [kept.length + sum([...leftOut.values()]), new Set(kept.map(({ row }) => row)).size];
      const share = `Kept ${kept.length} of ${total} responses, for ${rows} ${rows === 1 ? "row" : "rows"}.`;
      notify(note(counts ? `${share} Left out: ${counts}.` : share));
      return kept;
    }
    const advice = leftOut.has("unknownRow")
      ? phrase` Give \`generate\` this command's task, data and seed, and ${option("split", "train")}.`
      : leftOut.has("cut")
        ? phrase` Sample again with more ${option("maxAnswerTokens")}.`
        : phrase` \`score\` shows what the rewards make of a response. More ${option("samples")} or a stronger model may find right ones.`;
    throw new UserError(
      phrase`${source} has no successful response to learn from${counts && `. It has ${counts}`}.${advice}`,
      {
        code: "BAD_DATA",
      },
    );
  }
}

/** A run's responses have their rewards already. */
async function offerRollouts(folder: string, { dataset, indices }: Selection, successes: Successes): Promise<void> {
  const config = new RunFolder(folder).config();
  if (config?.command !== "train")
    throw new UserError(phrase`${option("fromRun")} ${folder} is not the folder of a train run.`);
  if (config.digests.data !== dataset.digest)
    throw new UserError(
      phrase`${folder} was trained on other rows. Give the same ${option("data")} and ${option("columns")}.`,
    );
  const [path, allowed] = [join(folder, "rollouts.jsonl"), new Set(indices)];
  for await (const [line, number] of numberedLines(path, Infinity)) {
    blame(`${path}, line ${number}`, () => {
      const { row, tree, frame } = JSON.parse(line) as { row: number; tree: Tree; frame?: Size };
      for (const nodes of leafPaths(tree)) {
        const [text, leaf] = [nodes.map((node) => node.text).join(""), must(nodes.at(-1))];
        const turns = nodes.flatMap((node) => node.messages ?? []);
        const success = { row, text, frame, ...(turns.length > 0 && { turns }) };
        if (allowed.has(row)) successes.offer(success, text, leaf as Score, leaf.finish !== "eos");
        else successes.leaveOut("heldOut");
      }
    });
  }
}

/**
 * Returns a function that finds a prediction's row. A number alone could as well be a test row's, so a line that has its
 * row's key or fields is held to them.
 */
function rowFinder(dataset: Dataset, filters: RowFilters): (prediction: Prediction) => number | undefined {
  const byKey = new Map(dataset.keys.rows.map((key, index) => [key, index]));
  return (prediction) => {
    const { row, key, data } = prediction;
    if (typeof key === "number") return dataset.keys.rows[row] === key ? row : byKey.get(key);
    if (isRecord(data))
      return row < dataset.count && isDeepStrictEqual(abridged(data), abridged(dataset.row(row).data))
        ? row
        : undefined;
    checkRowNumber(prediction, dataset, filters);
    return row;
  };
}

/** Refuses an episode that lacks what it takes to score it or to teach it. */
function checkEpisode({ place, messages, turns, state }: Prediction, { agent, task }: LoadedTask): void {
  const refuse = (why: Wording): never => {
    throw new UserError(phrase`${place}: ${why}`, { code: "BAD_DATA" });
  };
  if (!agent) return;
  if (!messages && !turns)
    refuse('the task has episodes, so a prediction needs its "messages", as `generate` writes them.');
  if (task.coordinates)
    refuse("an episode's coordinates are in the frame of the model that wrote it, which is not known.");
  if (task.environment && state === undefined)
    refuse(
      phrase`the task has an environment, so a prediction needs its "state". \`eval\` with ${option("out")} writes it.`,
    );
}

/** A written response as messages, which this model's template then writes in its own way, calls included. */
function turnsOf({ source, sample: { completion, calls }, turns }: Response): Message[] {
  if (turns) return turns;
  if (!calls?.length) return [{ role: "assistant", content: completion }];
  const { content } = must(rowCallsIn(completion, source));
  return [{ role: "assistant", content, tool_calls: calls.map((call) => ({ type: "function", function: call })) }];
}

/** Scores the predictions for the chosen rows. No reward sees those for other rows. */
async function offerPredictions(
  source: DataSource,
  { dataset, indices }: Selection,
  successes: Successes,
  scorer: Scorer,
  filters: RowFilters,
): Promise<void> {
  const [allowed, rowOf, usable] = [new Set(indices), rowFinder(dataset, filters), [] as Prediction[]];
  for (const prediction of await readPredictions(source)) {
    const row = rowOf(prediction);
    if (row === undefined || !allowed.has(row)) successes.leaveOut(row === undefined ? "unknownRow" : "heldOut");
    else {
      checkEpisode(prediction, dataset.row(row).task);
      usable.push({ ...prediction, row });
    }
  }
  if (usable.length === 0) return;
  for await (const { at, response, score } of scorePredictions(usable, dataset, scorer)) {
    const [{ completion: text, images }, turns] = [response.sample, turnsOf(response)];
    // Written coordinates are in the pixels of the row's first image.
    const success = { row: response.source.index, text, turns, frame: images[0] };
    successes.offer(success, JSON.stringify(turns), score, usable[at]?.truncated === true);
  }
}

/** The responses that `fromRun` or `predictions` give for the chosen rows, if either is set. */
export async function successesOf(
  settings: Partial<Settings<"sft">>,
  chosen: Selection,
  scorer: Scorer,
  notify: Notify,
): Promise<Success[] | undefined> {
  const [{ fromRun, predictions }, successes] = [settings, new Successes()];
  if (fromRun && predictions) refuseIfAny([phrase`Give ${option("fromRun")} or ${option("predictions")}, not both.`]);
  if (fromRun) await offerRollouts(fromRun, chosen, successes);
  else if (predictions) {
    await scorer.prepare(chosen.dataset.tasks);
    await offerPredictions(predictions, chosen, successes, scorer, settings);
  } else return undefined;
  return successes.finish(fromRun ?? nameOfSource(must(predictions)), notify);
}

/**
 * For --bad-rows skip: leaves out the rows that give `sft` nothing to teach. They keep their numbers, so that the other
 * commands find the same held-out rows.
 */
export function teachableRows({ dataset, indices }: Selection, notify: Notify): Selection {
  const skipped: string[] = [];
  const kept = indices.filter((index) => {
    const { data, task, place } = dataset.row(index);
    const { completion } = data;
    const isWritten = typeof completion === "string" ? completion.trim() : Array.isArray(completion) && completion[0];
    if (isWritten || (completion == null && task.task.demonstration)) return true;
    skipped.push(place);
    return false;
  });
  if (kept.length === 0) throw new UserError('sft needs a "completion" in some row, or a task with a demonstration.');
  if (skipped.length > 0) {
    const message = `Skipped ${skipped.length} of ${indices.length} rows, which have no "completion" to teach. The first is ${skipped[0]}.`;
    notify(warning(message));
  }
  return { dataset, indices: kept };
}
