/**
 * Tells a broken tool from one that the model uses badly. Training on a broken tool would teach the model not to call it.
 * Only calls that reach a tool count, so malformed calls and wrong arguments say nothing here.
 */
import { inspect } from "node:util";
import { UserError } from "../../util/errors.js";
import { type Notify, warning } from "../../util/events.js";
import { option, phrase } from "../../util/phrase.js";
import { errorText } from "./results.js";

export class ToolTimeout extends Error {}

/** How many failures in a row give a warning, and how many timeouts or equal errors stop the run. */
const LIMITS = { warning: 8, timeouts: 8, errors: 32 };
/** A limit grows by this many failures for each one in the longest streak that the tools have recovered from. */
const GROWTH = 8;
/** Siblings often make the very same call, and its failing again says little that is new. */
const REPEAT_WEIGHT = 0.25;

export interface CallRecord {
  name: string;
  /** The row's place in the data. */
  place: string;
  input: unknown;
}

/** The failures since the last success, by kind. */
class Streak {
  private readonly weights = new Map<string, number>();
  private readonly calls = new Set<string>();
  private longestEnded = 0;
  private endedAt = 0;
  length = 0;

  /** Slow failures arrive after the successes that started with them, so a call counts only if it started after the last. */
  add(call: string, startedAt: number, kind = ""): void {
    if (startedAt < this.endedAt) return;
    this.weights.set(kind, (this.weights.get(kind) ?? 0) + (this.calls.has(call) ? REPEAT_WEIGHT : 1));
    this.calls.add(call);
    this.length++;
  }

  reaches(limit: number, kind = ""): boolean {
    return (this.weights.get(kind) ?? 0) >= limit + GROWTH * this.longestEnded;
  }

  end(): void {
    for (const weight of this.weights.values()) this.longestEnded = Math.max(this.longestEnded, weight);
    this.weights.clear();
    this.calls.clear();
    [this.length, this.endedAt] = [0, performance.now()];
  }
}

/** Whether a message holds one of the call's values as whole words, as "No city is named Olso" does. */
function quotes(message: string, input: unknown): boolean {
  if (typeof input === "object") return Object.values(input ?? {}).some((value) => quotes(message, value));
  const words = (text: string): string => ` ${text.match(/[\p{L}\d]+(\.\d+)*/gu)?.join(" ") ?? text} `;
  return words(message).includes(words(String(input)));
}

interface ToolRecord {
  failures: Streak;
  timeouts: Streak;
  hasSucceeded?: boolean;
  hasWarned?: boolean;
  lastFailure?: string;
}

export class ToolHealth implements Disposable {
  private readonly tools = new Map<string, ToolRecord>();
  /** Thrown errors of all tools together, since a task may well have one tool that always refuses. */
  private readonly errors = new Streak();
  private readonly running = new Set<Promise<unknown>>();

  constructor(
    private readonly notify: Notify,
    private readonly ending: AbortSignal,
  ) {}

  /** Gives what `work` gives, or a `UserError` once it is plain that no call can succeed. */
  async watch<T>(call: CallRecord, work: () => Promise<T>): Promise<T> {
    const tool = this.tools.get(call.name) ?? { failures: new Streak(), timeouts: new Streak() };
    this.tools.set(call.name, tool);
    const startedAt = performance.now();
    const running = work().then((result) => {
      for (const streak of [tool.failures, tool.timeouts, this.errors]) streak.end();
      tool.hasSucceeded = true;
      return result;
    });
    this.running.add(running);
    try {
      return await running.finally(() => this.running.delete(running));
    } catch (error) {
      if (!(error instanceof UserError || this.ending.aborted)) await this.judge(call, tool, startedAt, error);
      throw error;
    }
  }

  private async judge(call: CallRecord, tool: ToolRecord, startedAt: number, error: unknown): Promise<void> {
    const [message, key] = [errorText(error), inspect(call, { depth: null })];
    // Times, ports and request ids differ between the messages of one fault.
    const kind = message.replace(/[\w-]*\d[\w-]*/g, "#");
    tool.lastFailure = `The last failure was on ${call.place}: ${message.slice(0, 500)}`;
    tool.failures.add(key, startedAt);
    if (error instanceof ToolTimeout) tool.timeouts.add(key, startedAt);
    else {
      tool.timeouts.end();
      if (!quotes(message, call.input)) this.errors.add(key, startedAt, kind);
    }
    const streaks = (): boolean[] => [
      tool.timeouts.reaches(LIMITS.timeouts),
      this.errors.reaches(LIMITS.errors, kind),
      !tool.hasWarned && tool.failures.reaches(LIMITS.warning),
    ];
    // Quick failures arrive before the successes that started with them.
    if (streaks().includes(true)) await Promise.allSettled(this.running);
    const [hangs, throws, keepsFailing] = streaks();
    if (hangs) {
      throw new UserError(
        phrase`The tool "${call.name}" does not answer: its last ${tool.timeouts.length} calls timed out. If it is only
          slow, raise ${option("toolTimeout")}. ${tool.lastFailure}`,
      );
    }
    if (throws) {
      const advice = "If that error is for the model to read, have the tool return it and not throw it.";
      const count = `its last ${tool.failures.length} calls failed, and no other tool has succeeded since`;
      throw new UserError(`The tool "${call.name}" cannot succeed: ${count}. ${tool.lastFailure}\n${advice}`, {
        cause: error,
      });
    }
    if (!keepsFailing) return;
    tool.hasWarned = true;
    this.notify(
      warning(`The tool "${call.name}" has failed ${tool.failures.length} calls in a row. ${tool.lastFailure}`),
    );
  }

  /** Names the tools that never succeeded, since a short command may end before any limit is reached. */
  [Symbol.dispose](): void {
    for (const [name, { lastFailure, hasSucceeded, hasWarned }] of this.tools) {
      if (!lastFailure || hasSucceeded || hasWarned) continue;
      // A hook that threw here would keep the command's other resources from being freed.
      queueMicrotask(() => this.notify(warning(`Every call of the tool "${name}" failed. ${lastFailure}`)));
    }
  }
}
