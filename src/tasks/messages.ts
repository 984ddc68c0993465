import { z } from "zod";
import { validate } from "../util/files.js";
import type { Message } from "./task.js";

const part = z.discriminatedUnion(
  "type",
  [z.object({ type: z.literal("text"), text: z.string() }), z.object({ type: z.literal("image") })],
  "only text and image parts are supported",
);
const message = z
  .object({ role: z.string(), content: z.union([z.string(), z.array(part)]) })
  .transform(({ role, content }): Message => {
    if (typeof content === "string") return { role, content };
    const joined: Message = { role, content: "" };
    for (const each of content) {
      if (each.type === "text") joined.content += each.text;
      else joined.images = [...(joined.images ?? []), joined.content.length];
    }
    return joined;
  });
const conversation = z.array(message).min(1);

/** A string is the user's message. A message's content may be a list of parts, as data sets store it. */
export function toMessages(prompt: unknown): Message[] {
  if (typeof prompt === "string") return [{ role: "user", content: prompt }];
  // The usual case goes past the schema, which would take seconds on a million rows.
  const isPlain = (message?: Partial<Message>): boolean =>
    typeof message?.role === "string" && typeof message.content === "string";
  if (Array.isArray(prompt) && prompt.length > 0 && prompt.every(isPlain)) {
    return prompt.map(({ role, content, images }: Message) =>
      Array.isArray(images) && images.every(Number.isInteger) ? { role, content, images } : { role, content },
    );
  }
  return validate(conversation, prompt, "the prompt must be a string or a list of messages");
}
