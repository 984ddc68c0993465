/** The messages of a conversation, and the calls of tools in them. */
import { UserError } from "../../util/errors.js";
import type { JsonObject } from "../../util/files.js";
import { jsonOrUndefined } from "./exact-json.js";

/** A message as a task or a data set writes it. The chat template gets any other fields too. */
export interface WrittenMessage {
  role: string;
  content?: string | JsonObject[] | null;
  tool_calls?: JsonObject[];
  tool_call_id?: string;
  name?: string;
  reasoning_content?: string;
  /** True on the result of a call that failed. */
  is_error?: boolean;
}

/** A call in an episode's messages. A malformed call has its text in place of arguments. */
export type ToolCall = { id: string; type: "function"; function: { name: string; arguments: unknown } };

/** A message whose content is one text. */
export interface Message extends WrittenMessage {
  content: string;
  /** True if the content was null or absent, which templates tell apart from an empty text. */
  hasNoContent?: boolean;
  /** The offsets in `content` at which the row's next images stand, if the conversation places them itself. */
  images?: number[];
  /** The file that each of those places names, if any does. */
  files?: unknown[];
}

/** The fields that go to the template beside the role and the content, such as `tool_calls`. */
export function otherFields({ role, content, hasNoContent, images, files, ...others }: Message): JsonObject {
  return others;
}

/** A message's content and other fields as one text, by which it is measured and told from other messages. */
export function textOf(message: Message): string {
  const others = otherFields(message);
  return Object.keys(others).length === 0 ? message.content : message.content + JSON.stringify(others);
}

export const isRecord = (value: unknown): value is JsonObject =>
  typeof value === "object" && value !== null && !Array.isArray(value);

/** OpenAI's form keeps a call's or a tool's fields under `function`. Some data sets leave that level out. */
export const functionOf = (entry: object): JsonObject =>
  "function" in entry && isRecord(entry.function) ? entry.function : (entry as JsonObject);

export function mapArguments(calls: readonly JsonObject[], change: (input: unknown) => unknown): JsonObject[] {
  return calls.map((call) => {
    const fields = functionOf(call);
    if (!("arguments" in fields)) return call;
    const changed = { ...fields, arguments: change(fields.arguments) };
    return fields === call ? changed : { ...call, function: changed };
  });
}

/** OpenAI's API sends a call's arguments as JSON text, and templates expect an object. Other text is left as it is. */
function parsedArguments(input: unknown): unknown {
  return typeof input === "string" ? (jsonOrUndefined(input.trim() || "{}") ?? input) : input;
}

/** Refuses a row's message whose call has arguments that no template could write as the data set meant them. */
export function checkCalls({ tool_calls: calls = [] }: Message): void {
  for (const call of calls) {
    const input = functionOf(call).arguments;
    if (typeof input === "string" && !isRecord(parsedArguments(input)))
      throw new UserError(`the arguments of a tool call are not a JSON object: ${JSON.stringify(input.slice(0, 80))}`);
  }
}

/** Keeps a text from being read as control tokens. See `Tokenizer.encodeQuoted`. */
export type Quote = (text: string) => string;

/** Applies `quote` to every string inside a value, and to its keys. */
export function quoteAll<T>(value: T, quote: Quote): T {
  if (typeof value === "string") return quote(value) as T;
  if (Array.isArray(value)) return value.map((item) => quoteAll(item, quote)) as T;
  if (!isRecord(value)) return value;
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [quote(key), quoteAll(item, quote)])) as T;
}

/** Quotes a message, and keeps its images in their places. Arguments are parsed first, as an escape may hide a token. */
export function quoteMessage(message: Message, quote: Quote): Message {
  const { content, images, ...others } = message;
  others.tool_calls &&= mapArguments(others.tool_calls, parsedArguments);
  const pieces = piecesOf(message).map(quote);
  return { ...quoteAll(others, quote), ...(images ? joinedAtImages(pieces) : { content: pieces.join("") }) };
}

/** The texts before, between and after a message's images. */
export const piecesOf = ({ content, images = [] }: Message): string[] =>
  [0, ...images].map((from, i) => content.slice(from, images[i]));

/** Joins texts into a message's content, with an image between each two. */
export function joinedAtImages(pieces: readonly string[]): Pick<Message, "content" | "images"> {
  const images = pieces.slice(1).map((_, i) => pieces.slice(0, i + 1).join("").length);
  return { content: pieces.join(""), images };
}
