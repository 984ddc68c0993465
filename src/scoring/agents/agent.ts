/** A task's side of an episode: it runs the calls that the model makes, and answers a turn that has none. */
import { inspect } from "node:util";
import { createContext, Script } from "node:vm";
import pTimeout from "p-timeout";
import type { ToolSchema, WrittenCall } from "../../model/chat/call-formats.js";
import type { Message } from "../../model/chat/message.js";
import { messageOf, phraseOf, UserError } from "../../util/errors.js";
import type { Notify } from "../../util/events.js";
import type { JsonObject } from "../../util/files.js";
import { phrase } from "../../util/phrase.js";
import type { Task } from "../task.js";
import { ToolHealth, ToolTimeout } from "./health.js";
import { checkedInput, type InputSchema } from "./input-schema.js";
import { DENIED, errorText, resultOf, type ToolResult } from "./results.js";
import { type RunHook, States } from "./states.js";
import type { Situation, Tool, ToolContext } from "./tool.js";

export interface ReadyTool extends InputSchema {
  tool: Tool;
  description: string;
  context?: unknown;
  /** The schema of a Python tool's result, which Transformers shows the model too. */
  returns?: JsonObject;
}

const [CALL, CALLER] = [new Script("work()"), createContext({})];

/** V8 ends a script that runs over its time, and with it a busy loop in any function that the script calls. */
function interruptible<T>(work: () => T, milliseconds: number): T {
  CALLER.work = work;
  return CALL.runInContext(CALLER, { timeout: Math.ceil(milliseconds), displayErrors: false });
}

export class Agent implements Disposable {
  readonly schemas: ToolSchema[];
  readonly states: States | undefined;
  private readonly health: ToolHealth;

  /** `ending` stops the calls under way, and the servers that the tools came from. */
  constructor(
    private readonly task: Pick<Task, "respond" | "environment">,
    private readonly tools: ReadonlyMap<string, ReadyTool>,
    private readonly seconds: number,
    private readonly ending: AbortController,
    notify: Notify,
  ) {
    this.health = new ToolHealth(notify, ending.signal);
    this.schemas = Array.from(tools, ([name, { description, parameters, returns }]) => ({
      type: "function",
      function: { name, description, parameters, ...(returns && { return: returns }) },
    }));
    this.states = task.environment && new States(task.environment);
  }

  private async inTime<T>(work: (signal: AbortSignal) => T): Promise<Awaited<T>> {
    const [milliseconds, stop] = [1000 * this.seconds, new AbortController()];
    const late = new ToolTimeout(`it did not finish within ${this.seconds} s`);
    try {
      const running = Promise.resolve(interruptible(() => work(stop.signal), milliseconds));
      return await pTimeout(running, { milliseconds, message: late, signal: this.ending.signal });
    } catch (error) {
      stop.abort();
      throw (error as NodeJS.ErrnoException | undefined)?.code === "ERR_SCRIPT_EXECUTION_TIMEOUT" ? late : error;
    }
  }

  /** Makes the runner of `respond` and the environment's functions for a row. Unlike a tool's, their failure stops the run. */
  hooksOn(place: string): RunHook {
    return (name, work) =>
      this.inTime(work).catch((error: unknown) => {
        throw new UserError(phrase`The task's ${name} failed on ${place}: ${phraseOf(error)}`, { cause: error });
      });
  }

  /** Runs a call, and gives the tool's message. It throws only for a tool that is broken or whose process has gone. */
  async call(call: WrittenCall & { id: string }, situation: Situation, place: string): Promise<Message> {
    const { text, isError } = await this.execute(call, situation, place).catch((error: unknown) => {
      if (error instanceof UserError) throw error;
      return { text: errorText(error), isError: true };
    });
    const head = { role: "tool", name: call.name, tool_call_id: call.id };
    if (!isError) return { ...head, content: text };
    return { ...head, content: this.speaksAsSdk(call) ? text : `{"error": ${JSON.stringify(text)}}`, is_error: true };
  }

  /** Whether a call's errors are worded as the AI SDK words them. For an unknown tool, all the others decide. */
  private speaksAsSdk({ name }: WrittenCall): boolean {
    const own = this.tools.get(name);
    return (own ? [own] : [...this.tools.values()]).every(({ isOfSdk }) => isOfSdk);
  }

  private async execute(call: WrittenCall & { id: string }, situation: Situation, place: string): Promise<ToolResult> {
    if (call.fault) throw new Error(`The call is malformed: ${call.fault}.`);
    const ready = this.tools.get(call.name);
    if (!ready) {
      const names = [...this.tools.keys()].join(", ");
      if (!this.speaksAsSdk(call)) throw new Error(`There is no tool ${call.name}. The tools are: ${names}.`);
      throw new Error(`Model tried to call unavailable tool '${call.name}'. Available tools: ${names}.`);
    }
    const { tool, context } = ready;
    const input = await this.inTime(() => checkedInput(ready, call.arguments)).catch((error: unknown) => {
      throw new Error(
        `${ready.isOfSdk ? `Invalid input for tool ${call.name}` : "Wrong arguments"}: ${messageOf(error)}`,
      );
    });
    const options = (abortSignal: AbortSignal): ToolContext => ({
      ...situation,
      toolCallId: call.id,
      context,
      abortSignal,
    });
    return this.health.watch({ name: call.name, place, input: call.arguments }, async () => {
      const { needsApproval } = tool;
      const isDenied =
        typeof needsApproval === "function"
          ? await this.inTime((signal) => needsApproval(input, options(signal)))
          : needsApproval;
      if (isDenied) throw new Error(`${DENIED} It needs approval, and nobody is there to give it.`);
      return this.inTime((signal) => resultOf(tool, input, tool.execute?.(input, options(signal)), call.id));
    });
  }

  /** Gives the user's next message, or none if the episode ends. */
  async respond(situation: Situation, place: string): Promise<Message[]> {
    const { task } = this;
    const content: unknown = task.respond
      ? await this.hooksOn(place)("respond", () => task.respond?.(situation))
      : null;
    if (content === null || content === undefined) return [];
    if (typeof content === "string") return [{ role: "user", content }];
    const shown = inspect(content, { maxStringLength: 60, depth: 0 });
    throw new UserError(`The task's respond returned ${shown} on ${place}. It must return a string, or null to end.`);
  }

  [Symbol.dispose](): void {
    this.ending.abort();
    this.states?.[Symbol.dispose]();
    this.health[Symbol.dispose]();
  }
}
