/** What a task gives to train an agent: tools, and an environment that they act on. */
import type { Message } from "../../model/chat/message.js";

// biome-ignore lint/suspicious/noExplicitAny: these take their types from the user's own schema and state
export type Untyped = any;

/** Where an episode stands. */
export interface Situation<Row = Untyped> {
  row: Row;
  /** The prompt and every turn so far. */
  messages: Message[];
  /** This branch's own copy of the environment's state. */
  state: Untyped;
}

/** It has what the AI SDK gives its tools, and the row and the state. */
export interface ToolContext<Row = Untyped> extends Omit<Situation<Row>, "messages"> {
  messages: Untyped[];
  toolCallId: string;
  /** Aborts when the call's time is up or the run ends. */
  abortSignal: AbortSignal;
}

/** The shape of the AI SDK's tools. */
export interface Tool<Row = Untyped> {
  description?: string;
  /** Zod or JSON Schema. */
  inputSchema?: unknown;
  execute?(input: Untyped, context: ToolContext<Row>): unknown;
  toModelOutput?(call: { toolCallId: string; input: Untyped; output: Untyped }): unknown;
}

/** Each function may be async. */
export interface Environment<Row = Untyped> {
  start(row: Row): unknown;
  /** A copy that shares nothing which can change. Default: `structuredClone`. */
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
