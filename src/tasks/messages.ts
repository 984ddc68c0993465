import { z } from "zod";
import { validate } from "../base/files.js";
import type { Message } from "./task.js";

const part = z.object({ type: z.literal("text", "only text is supported"), text: z.string() });
const content = z.union([z.string(), z.array(part).transform((parts) => parts.map(({ text }) => text).join(""))]);
const conversation = z.array(z.object({ role: z.string(), content })).min(1);

/** A string is the user's message. A message's content may be a list of text parts, as data sets store it. */
export function toMessages(prompt: unknown): Message[] {
  if (typeof prompt === "string") return [{ role: "user", content: prompt }];
  // The usual case goes past the schema, which would take seconds on a million rows.
  const isPlain = (message?: Partial<Message>): boolean =>
    typeof message?.role === "string" && typeof message.content === "string";
  if (Array.isArray(prompt) && prompt.length > 0 && prompt.every(isPlain)) {
    return prompt.map(({ role, content }: Message) => ({ role, content }));
  }
  return validate(conversation, prompt, "the prompt must be a string or a list of messages");
}
