/** Reads conversations as data sets store them: their messages, their images and their variables for the template. */
import { z } from "zod";
import { fieldOf } from "../data/row.js";
import { functionOf, isRecord, type Message, type WrittenMessage } from "../model/chat/message.js";
import { UserError } from "../util/errors.js";
import { type JsonObject, jsonObject, validate } from "../util/files.js";
import { sum } from "../util/numbers.js";

/** A part's file may be null, since Parquet gives every part the fields of all the others. */
const file = z.unknown().optional();
const part = z.discriminatedUnion(
  "type",
  [
    z.object({ type: z.literal("text"), text: z.string() }),
    z.object({
      type: z.literal(["image", "image_url"]),
      image: file,
      path: file,
      url: file,
      image_url: z.union([z.string(), z.object({ url: z.string() }).transform(({ url }) => url)]).nullish(),
    }),
  ],
  "only text and image parts are supported, not audio or video",
);

/** Tables, and data sets that avoid Parquet's fixed structs, store lists and objects as JSON text. */
function fromJsonText(value: unknown): unknown {
  if (typeof value !== "string") return value;
  try {
    return JSON.parse(value.trim() || "null");
  } catch {
    return value;
  }
}

const message = z
  .looseObject({
    role: z.string(),
    content: z.preprocess(
      (content) => (typeof content === "string" ? [{ type: "text", text: content }] : content),
      z.array(part, "expected text or a list of parts").nullish(),
    ),
    tool_calls: z.preprocess(fromJsonText, z.array(jsonObject, "expected a list of calls").nullish()),
  })
  .refine(({ content, tool_calls }) => content || tool_calls, "a message needs content or tool_calls")
  .transform(({ role, content, images, files, ...others }): Message => {
    const fields = Object.entries(others).filter(([, value]) => value !== null && value !== undefined);
    const joined: Message = { role, content: "", ...Object.fromEntries(fields) };
    if (!content) joined.hasNoContent = true;
    // A message that `toMessages` has already read keeps the places of its images.
    if (Array.isArray(images) && images.every(Number.isInteger)) {
      Object.assign(joined, { images }, Array.isArray(files) && { files });
    }
    for (const each of content ?? []) {
      if (each.type === "text") joined.content += each.text;
      else {
        joined.images = [...(joined.images ?? []), joined.content.length];
        joined.files = [...(joined.files ?? []), each.image ?? each.path ?? each.url ?? each.image_url];
      }
    }
    if (joined.files?.every((named) => !named)) delete joined.files;
    return joined;
  });
const conversation = z.array(message).min(1);

const isPlain = (message?: Partial<WrittenMessage>): boolean =>
  typeof message?.role === "string" && typeof message.content === "string" && Object.keys(message).length === 2;

/** Reads a prompt as messages. A string is the user's message. A message's content may be a list of parts, or absent beside tool calls. */
export function toMessages(prompt: unknown): Message[] {
  if (typeof prompt === "string") return [{ role: "user", content: prompt }];
  // Plain messages skip the schema, which would take seconds on a million rows.
  if (Array.isArray(prompt) && prompt.length > 0 && prompt.every(isPlain)) return [...prompt];
  return validate(conversation, prompt, "the prompt must be a string or a list of messages");
}

/** A schema has OpenAI's form, or is a bare function with a name and a description or parameters. */
function isToolSchema(tool: unknown): boolean {
  if (!isRecord(tool) || typeof functionOf(tool).name !== "string") return false;
  return ["function", "description", "parameters"].some((key) => key in tool);
}

/**
 * Reads a row's `chat_template_kwargs` and `tools`, as TRL does, into the row's variables for the template. Unless
 * `isStrict`, a `tools` field with nothing like a schema in it, such as a list of names, is an ordinary field.
 */
export function templateKwargsOf(data: JsonObject, isStrict: boolean): JsonObject | undefined {
  const given = fromJsonText(fieldOf(data, "chat_template_kwargs")) ?? {};
  if (!isRecord(given)) throw new UserError('"chat_template_kwargs" must be an object, or the JSON text of one');
  // A null is a key that Parquet has added because another row has it.
  const { tools: inKwargs, ...kwargs } = Object.fromEntries(
    Object.entries(given).filter(([, value]) => value !== null),
  );
  const tools = [fromJsonText(inKwargs ?? fieldOf(data, "tools")) ?? []].flat().map(fromJsonText);
  if (tools.every(isToolSchema)) {
    if (tools.length > 0) kwargs.tools = tools;
  } else if (isStrict || /\{.*(function|parameters)/.test(JSON.stringify(tools))) {
    throw new UserError('"tools" must be a list of tool schemas, each with a name, or the JSON text of such a list');
  }
  return Object.keys(kwargs).length > 0 ? kwargs : undefined;
}

/**
 * Collects a prompt's images in order. The row's own images fill the places that name no file, or every place if there
 * are as many. The files are taken out of the messages, since messages are logged.
 */
export function withRowImages(
  written: Message[],
  ofRow: readonly unknown[],
): { messages: Message[]; inputs: readonly unknown[] } {
  if (!written.some(({ files }) => files)) return { messages: written, inputs: ofRow };
  const messages = written.map(({ files: _, ...message }) => message);
  if (ofRow.length === sum(messages.map(({ images = [] }) => images.length))) return { messages, inputs: ofRow };
  const waiting = [...ofRow];
  const placed = written.flatMap(({ images = [], files = [] }) => images.map((_, i) => files[i] || waiting.shift()));
  return { messages, inputs: [...placed.filter(Boolean), ...waiting] };
}

/** An episode's own messages, from the model's first turn on. The conversation may hold the prompt too, or not. */
export function afterPrompt(conversation: readonly Message[], prompt: readonly Message[]): Message[] {
  const turnsIn = (messages: readonly Message[]): number[] =>
    messages.flatMap(({ role }, i) => (role === "assistant" ? [i] : []));
  const earlier = conversation[0]?.role === "assistant" ? 0 : turnsIn(prompt).length;
  return conversation.slice(turnsIn(conversation)[earlier] ?? conversation.length);
}
