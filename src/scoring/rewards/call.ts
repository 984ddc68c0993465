/** What a reward is called on, and the time limit of one call, in whichever thread or process it runs. */
import pTimeout from "p-timeout";
import { isObject } from "../../data/row.js";
import type { Drawing } from "../../images/picture.js";
import { UserError } from "../../util/errors.js";
import type { JsonObject } from "../../util/files.js";
import { option, phrase } from "../../util/phrase.js";
import type { LoadedTask } from "../loaded-task.js";
import type { AnyRow, Message, Sample, Task } from "../task.js";

/** A row that its task has checked, with the prompt that the task makes of it. */
export interface TaskRow {
  /** The row's number in the data, from 0. */
  index: number;
  /** The row's file and line, for messages. */
  place: string;
  /** The row as it was read. */
  data: JsonObject;
  /** The row as the task's schema returned it. */
  row: AnyRow;
  task: LoadedTask;
  messages: Message[];
  /** The row's own variables for the chat template: its `chat_template_kwargs`, and its `tools` under that name. */
  templateKwargs?: JsonObject;
  /** The images go before the text of the last message from the user. */
  images: Drawing[];
}

export const imageSizes = ({ images }: TaskRow): Sample["images"] =>
  images.map(({ width, height }) => ({ width, height }));

export interface Response {
  source: TaskRow;
  sample: Sample;
  tokens: number[];
  /** The sampled tokens alone, decoded without special tokens, which is the completion that TRL gives a reward. */
  plainText?(): string;
  /** An episode's messages after the prompt. */
  turns?: Message[];
}

export interface Call {
  name: string;
  /** Whether the reward takes a list of samples. Otherwise the call has one response. */
  isBatch: boolean;
  responses: Response[];
}

/** The items that share a key, in the order in which the keys first come. Node 20 has no `Map.groupBy`. */
export function groupsOf<T>(items: readonly T[], keyOf: (item: T) => unknown): T[][] {
  const groups = new Map<unknown, T[]>();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.get(key)?.push(item)) groups.set(key, [item]);
  }
  return [...groups.values()];
}

/** The reward and its rows, as an error names them. */
export function describe({ name, responses }: Call): [who: string, where: string] {
  const places = [...new Set(responses.map(({ source }) => source.place))];
  return [
    `The reward ${JSON.stringify(name)}`,
    `${places[0]}${places.length > 1 ? ` and ${places.length - 1} more rows` : ""}`,
  ];
}

export class TimeUp extends UserError {
  constructor(call: Call, seconds: number) {
    const [who, where] = describe(call);
    super(phrase`${who} did not finish on ${where} within ${seconds} s. ${option("rewardTimeout")} sets the limit.`, {
      code: "REWARD_TIMEOUT",
    });
  }
}

/** Rejects with TimeUp after `seconds`. `signal` clears the timer, so that an abandoned call does not keep Node alive. */
export function inTime(work: unknown, call: Call, seconds: number, signal: AbortSignal): Promise<unknown> {
  return pTimeout(Promise.resolve(work), {
    milliseconds: 1000 * seconds,
    signal,
    fallback: () => Promise.reject(new TimeUp(call, seconds)),
  });
}

/** Takes the value out of `{ score }`. autoevals' scorers may report a failure as `{ score, error }`. */
function unwrapped(value: unknown): unknown {
  if (!isObject(value) || !("score" in value)) return value;
  if (value.error) throw value.error;
  return value.score;
}

/** Calls one of a task's rewards. The result holds only the values, since a scorer's metadata may not survive a copy. */
export async function callTask(task: Task, name: string, isBatch: boolean, samples: Sample[]): Promise<unknown> {
  if (!isBatch) return unwrapped(await task.rewards?.[name]?.(samples[0] as Sample));
  // A group is frozen, since ranking it with an in-place `sort` would give each value to the wrong sample.
  const values = await (task.groupRewards?.[name]
    ? task.groupRewards[name](Object.freeze(samples) as Sample[])
    : task.batchRewards?.[name]?.(samples));
  return Array.isArray(values) ? values.map(unwrapped) : values;
}
