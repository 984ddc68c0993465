/** What a task gives to train an agent: tools, and an environment that they act on. */
import type { Message } from "../../model/chat/message.js";

// biome-ignore lint/suspicious/noExplicitAny: these take their types from the user's own schema and state
export type Untyped = any;

/** What `respond` is told about the episode so far. */
export interface Situation<Row = Untyped> {
  row: Row;
  /** The prompt and every turn so far. */
  messages: Message[];
  /** This branch's own copy of the environment's state. */
  state: Untyped;
}

/** A tool's second argument: what the AI SDK gives its tools, with the row and the state. */
export interface ToolContext<Row = Untyped> extends Omit<Situation<Row>, "messages"> {
  messages: Untyped[];
  toolCallId: string;
  /** Aborts when the call's time is up or the run ends. */
  abortSignal: AbortSignal;
  /** The tool's entry in the task's `toolsContext`. */
  context: Untyped;
}

/** The shape of the AI SDK's tools. */
export interface Tool<Row = Untyped, Input = Untyped> {
  description?: string | ((options: { context: Untyped }) => string);
  /** A Zod schema or a JSON Schema. */
  inputSchema?: unknown;
  contextSchema?: unknown;
  /** Nobody approves calls during a run, so a call that needs approval is denied. */
  needsApproval?: boolean | ((input: Input, context: ToolContext<Row>) => boolean | PromiseLike<boolean>);
  execute?(input: Input, context: ToolContext<Row>): unknown;
  toModelOutput?(call: { toolCallId: string; input: Input; output: Untyped }): unknown;
}

/** Makes, copies and frees the state that tools act on. Each function may be async. */
export interface Environment<Row = Untyped> {
  start(row: Row): unknown;
  /** Makes a copy that shares nothing which can change. Default: `structuredClone`. */
  fork?(state: Untyped): unknown;
  /** The plain data that rewards get as `state` when an episode ends. Default: the state itself. */
  outcome?(state: Untyped): unknown;
  /** Frees a state that no branch needs any more. */
  close?(state: Untyped): unknown;
}

/** A program that serves tools over stdio. */
export interface McpServer {
  command: string;
  args?: string[];
  env?: Record<string, string>;
  cwd?: string;
}
