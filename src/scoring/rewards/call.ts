/** One call of a reward, wherever it runs. */

import pTimeout from "p-timeout";
import type { Drawing } from "../../images/picture.js";
import { UserError } from "../../util/errors.js";
import type { JsonObject } from "../../util/files.js";
import { option, phrase } from "../../util/phrase.js";
import type { LoadedTask } from "../loaded-task.js";
import type { AnyRow, Message, Sample, Task } from "../task.js";

/** A row that has been checked. */
export interface TaskRow {
  /** The row's number in the data, from 0. */
  index: number;
  place: string;
  /** As it was read, and as the task's schema returned it. */
  data: JsonObject;
  row: AnyRow;
  task: LoadedTask;
  messages: Message[];
  /** They go before the text of the last message from the user. */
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
  /** Whether the reward takes all the samples at once. Otherwise there is one. */
  isBatch: boolean;
  responses: Response[];
}

export function describe({ name, responses }: Call): [who: string, where: string] {
  const places = [...new Set(responses.map(({ source }) => source.place))];
  return [`The reward "${name}"`, `${places[0]}${places.length > 1 ? ` and ${places.length - 1} more rows` : ""}`];
}

export class TimeUp extends UserError {
  constructor(call: Call, seconds: number) {
    const [who, where] = describe(call);
    super(phrase`${who} did not finish on ${where} within ${seconds} s. ${option("rewardTimeout")} sets the limit.`, {
      code: "REWARD_TIMEOUT",
    });
  }
}

/** The timer ends with `signal` too, so that it does not keep Node alive for a reward that nobody waits for. */
export function inTime(work: unknown, call: Call, seconds: number, signal: AbortSignal): Promise<unknown> {
  return pTimeout(Promise.resolve(work), {
    milliseconds: 1000 * seconds,
    signal,
    fallback: () => Promise.reject(new TimeUp(call, seconds)),
  });
}

export function callTask(task: Task, name: string, isBatch: boolean, samples: Sample[]): unknown {
  return isBatch ? task.batchRewards?.[name]?.(samples) : task.rewards?.[name]?.(samples[0] as Sample);
}
