/** A task's side of an episode: it runs the calls that the model makes, and answers a turn that has none. */
import { inspect } from "node:util";
import { createContext, Script } from "node:vm";
import pTimeout from "p-timeout";
import type { ToolSchema, WrittenCall } from "../../model/chat/call-formats.js";
import type { Message } from "../../model/chat/message.js";
import { messageOf, phraseOf, UserError } from "../../util/errors.js";
import type { JsonObject } from "../../util/files.js";
import { phrase } from "../../util/phrase.js";
import type { Task } from "../task.js";
import type { InputSchema } from "./input-schema.js";
import { textOfParts } from "./mcp.js";
import { type RunHook, States } from "./states.js";
import type { Situation, Tool, ToolContext, Untyped } from "./tool.js";

/** The key of what a Python tool returns, which Transformers shows the model too. */
export const RETURNS = Symbol("returns");

export interface ReadyTool extends InputSchema {
  tool: Tool & { [RETURNS]?: JsonObject };
}

const [CALL, CALLER] = [new Script("work()"), createContext({})];

/** V8 ends a script that runs over its time, and with it a busy loop in any function that the script calls. */
function interruptible<T>(work: () => T, milliseconds: number): T {
  CALLER.work = work;
  return CALL.runInContext(CALLER, { timeout: Math.ceil(milliseconds), displayErrors: false });
}

function asText(value: unknown): string {
  if (typeof value === "string" || typeof value === "bigint" || typeof value === "number") return String(value);
  return JSON.stringify(value ?? null, (_, part) => (typeof part === "bigint" ? String(part) : part));
}

/** As in the AI SDK, the last value that a generator yields is the result, and `toModelOutput` may reword it. */
async function resultText(tool: Tool, input: unknown, returned: Untyped, toolCallId: string): Promise<string> {
  let output = await returned;
  if (output?.[Symbol.asyncIterator]) for await (const value of output as AsyncIterable<unknown>) output = value;
  if (!tool.toModelOutput) return asText(output);
  const { type, value }: Untyped = await tool.toModelOutput({ toolCallId, input, output });
  const text = type === "content" ? textOfParts(value) : asText(value);
  if (type.startsWith("error")) throw new Error(text);
  return text;
}

export class Agent implements Disposable {
  readonly schemas: ToolSchema[];
  readonly states: States | undefined;

  /** `ending` stops the calls under way, and the servers that the tools came from. */
  constructor(
    private readonly task: Pick<Task, "respond" | "environment">,
    private readonly tools: ReadonlyMap<string, ReadyTool>,
    private readonly seconds: number,
    private readonly ending: AbortController,
  ) {
    this.schemas = Array.from(tools, ([name, { tool, parameters }]) => ({
      type: "function",
      function: {
        name,
        description: tool.description ?? "",
        parameters,
        ...(tool[RETURNS] && { return: tool[RETURNS] }),
      },
    }));
    this.states = task.environment && new States(task.environment);
  }

  private async inTime<T>(work: (signal: AbortSignal) => T): Promise<Awaited<T>> {
    const [milliseconds, stop] = [1000 * this.seconds, new AbortController()];
    const late = new Error(`it did not finish within ${this.seconds} s`);
    try {
      const running = Promise.resolve(interruptible(() => work(stop.signal), milliseconds));
      return await pTimeout(running, { milliseconds, message: late, signal: this.ending.signal });
    } catch (error) {
      stop.abort();
      throw (error as NodeJS.ErrnoException | undefined)?.code === "ERR_SCRIPT_EXECUTION_TIMEOUT" ? late : error;
    }
  }

  /** A failure of these functions is the task's own and stops the run, where a tool's is the model's to read. */
  hooksOn(place: string): RunHook {
    return (name, work) =>
      this.inTime(work).catch((error: unknown) => {
        throw new UserError(phrase`The task's ${name} failed on ${place}: ${phraseOf(error)}`, { cause: error });
      });
  }

  /** The tool's message. Only a server or a process that has gone makes it throw. */
  async call(call: WrittenCall & { id: string }, situation: Situation): Promise<Message> {
    const head = { role: "tool", name: call.name, tool_call_id: call.id };
    try {
      return { ...head, content: await this.execute(call, { ...situation, toolCallId: call.id }) };
    } catch (error) {
      if (error instanceof UserError) throw error;
      return { ...head, content: `{"error": ${JSON.stringify(messageOf(error))}}`, is_error: true };
    }
  }

  private async execute(call: WrittenCall, context: Omit<ToolContext, "abortSignal">): Promise<string> {
    if (call.fault) throw new Error(`The call is malformed: ${call.fault}.`);
    const ready = this.tools.get(call.name);
    if (!ready) throw new Error(`There is no tool ${call.name}. The tools are: ${[...this.tools.keys()].join(", ")}.`);
    const { tool, check } = ready;
    // A copy, so that a tool which changes its input does not change the episode's record.
    const input = await this.inTime(() => check(structuredClone(call.arguments))).catch((error: unknown) => {
      throw new Error(`Wrong arguments: ${messageOf(error)}`);
    });
    return this.inTime((abortSignal) =>
      resultText(tool, input, tool.execute?.(input, { ...context, abortSignal }), context.toolCallId),
    );
  }

  /** The user's next message, or none if the episode ends. */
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
  }
}
