/** Turns the AI SDK's messages into those of a chat template, as the SDK's OpenAI-compatible provider does. */
import { isRecord } from "../../model/chat/message.js";
import type { JsonObject } from "../../util/files.js";
import { modelOutputOf } from "./results.js";
import type { Untyped } from "./tool.js";

function imagePart(data: unknown): JsonObject {
  const isBytes = data instanceof Uint8Array || data instanceof ArrayBuffer;
  const image = isBytes ? { bytes: Buffer.from(data as Uint8Array).toString("base64") } : data;
  return { type: "image", image: image instanceof URL ? image.href : image };
}

function converted({ providerOptions: _, ...message }: JsonObject): JsonObject[] {
  const role = message.role === "developer" ? "system" : message.role;
  if (!Array.isArray(message.content)) return [{ ...message, role }];
  const [content, calls, results]: [JsonObject[], JsonObject[], JsonObject[]] = [[], [], []];
  let reasoning = "";
  for (const part of message.content as Untyped[]) {
    const { type, toolCallId: id, toolName: name } = part ?? {};
    if (type === "reasoning") reasoning += part.text;
    else if (type === "tool-call") calls.push({ id, type: "function", function: { name, arguments: part.input } });
    else if (type === "tool-result")
      results.push({ role: "tool", name, tool_call_id: id, content: modelOutputOf(part.output).text });
    else if (type === "image" && part.image) content.push(imagePart(part.image));
    else content.push(type === "file" && part.mediaType?.startsWith("image") ? imagePart(part.data) : part);
  }
  if (role === "tool" && content.length === 0) return results;
  const more = { ...(calls.length > 0 && { tool_calls: calls }), ...(reasoning && { reasoning_content: reasoning }) };
  return [{ ...message, role, content, ...more }, ...results];
}

/** Leaves anything else as it is, OpenAI's messages included, except that a developer's message becomes the system's. */
export function fromSdkMessages(input: unknown): unknown {
  return Array.isArray(input)
    ? input.flatMap((message) => (isRecord(message) ? converted(message) : [message]))
    : input;
}
