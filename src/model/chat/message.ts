import type { JsonObject } from "../../util/files.js";

/** A message as a task or a data set writes it. The chat template gets any other fields too. */
export interface WrittenMessage {
  role: string;
  content?: string | JsonObject[] | null;
  tool_calls?: JsonObject[];
  tool_call_id?: string;
  name?: string;
  reasoning_content?: string;
  /** Set on the result of a call that failed. */
  is_error?: boolean;
}

/** A call in an episode's messages. The arguments of a malformed one are its text. */
export type ToolCall = { id: string; type: "function"; function: { name: string; arguments: unknown } };

/** A message whose content is one text. */
export interface Message extends WrittenMessage {
  content: string;
  /** Templates tell a message of tool calls alone from one whose text is empty. */
  hasNoContent?: boolean;
  /** The offsets in `content` at which the row's next images stand, if the conversation places them itself. */
  images?: number[];
  /** The file that each of those places names, if any does. */
  files?: unknown[];
}

/** What a message has for the template beside its role and content, such as `tool_calls`. */
export function otherFields({ role, content, hasNoContent, images, files, ...others }: Message): JsonObject {
  return others;
}

/** All that a message says, to measure it or to tell it from another. */
export function textOf(message: Message): string {
  const others = otherFields(message);
  return Object.keys(others).length === 0 ? message.content : message.content + JSON.stringify(others);
}

/** Applies `quote` to every string inside a value, and to its keys. */
export function quoteAll(value: unknown, quote: (text: string) => string): unknown {
  if (typeof value === "string") return quote(value);
  if (Array.isArray(value)) return value.map((item) => quoteAll(item, quote));
  if (typeof value !== "object" || value === null) return value;
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [quote(key), quoteAll(item, quote)]));
}
