/** Conversations as data sets store them, made into messages of plain text. */
import { z } from "zod";
import type { Message, WrittenMessage } from "../model/chat/message.js";
import { validate } from "../util/files.js";
import { sum } from "../util/numbers.js";

export { textOf } from "../model/chat/message.js";

/** Parquet gives every part the fields of all the others, as nulls. */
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
  "only text and image parts are supported",
);

const message = z
  .looseObject({
    role: z.string(),
    content: z.preprocess(
      (content) => (typeof content === "string" ? [{ type: "text", text: content }] : content),
      z.array(part, "expected text or a list of parts").nullish(),
    ),
    tool_calls: z.unknown().optional(),
  })
  .refine(({ content, tool_calls }) => content || tool_calls, "a message needs content or tool_calls")
  .transform(({ role, content, images, files, ...others }): Message => {
    const fields = Object.entries(others).filter(([, value]) => value !== null && value !== undefined);
    const joined: Message = { role, content: "", ...Object.fromEntries(fields) };
    if (!content) joined.hasNoContent = true;
    // Messages that have been through here once keep their images.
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

/** A string is the user's message. A message's content may be a list of parts, or absent beside tool calls. */
export function toMessages(prompt: unknown): Message[] {
  if (typeof prompt === "string") return [{ role: "user", content: prompt }];
  // The usual case goes past the schema, which would take seconds on a million rows.
  if (Array.isArray(prompt) && prompt.length > 0 && prompt.every(isPlain)) return [...prompt];
  return validate(conversation, prompt, "the prompt must be a string or a list of messages");
}

/**
 * All of a prompt's images, in order. The row's own fill the places that name no file, or every place if there are as
 * many. The files leave the messages, which are logged.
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
