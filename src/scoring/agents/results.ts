/** Turns what a tool returns into the text that the model reads. */
import { inspect, types } from "node:util";
import { isObject } from "../../data/row.js";
import type { JsonObject } from "../../util/files.js";
import type { Tool, Untyped } from "./tool.js";

export interface ToolResult {
  text: string;
  /** Whether the tool reported an error by returning it. Unlike a throw, that shows that the tool works. */
  isError: boolean;
}

/** The AI SDK's providers show a model this text for a denial that gives no reason. */
export const DENIED = "Tool call execution denied.";

const unwritable = (kind: string): Error => new Error(`The tool's result holds a ${kind}, which has no JSON form.`);

/** A replacer for `JSON.stringify`, which would otherwise write these values as `{}` or `null`, or throw. */
function jsonForm(_: string, value: Untyped): unknown {
  if (typeof value === "bigint" || (typeof value === "number" && !Number.isFinite(value))) return String(value);
  if (!isObject(value)) return value;
  if (types.isMap(value)) {
    return [...value.keys()].every((key) => typeof key !== "object") ? Object.fromEntries(value) : [...value];
  }
  if (types.isSet(value) || types.isTypedArray(value)) return [...value];
  if (types.isRegExp(value)) return String(value);
  if (value instanceof Error) return { ...(value as object), name: value.name, message: value.message };
  // A Promise, an iterator or a fetch Response keeps its content out of reach.
  const kind: string = (value as Untyped)[Symbol.toStringTag] ?? value.constructor?.name ?? "Object";
  if (kind !== "Object" && Object.keys(value).length === 0) throw unwritable(kind);
  return value;
}

export function errorText(error: unknown): string {
  if (error instanceof Error) return error.message || error.name;
  return typeof error === "string" ? error : inspect(error, { breakLength: Infinity });
}

function asText(value: unknown): string {
  if (["string", "number", "bigint"].includes(typeof value)) return String(value);
  if (typeof value === "function" || typeof value === "symbol") throw unwritable(typeof value);
  if (value instanceof Error) return errorText(value);
  return JSON.stringify(value ?? null, jsonForm);
}

/** The text of MCP's or the AI SDK's content parts. A part with no text, such as an image, is named by its type. */
export function textOfParts(parts: readonly JsonObject[]): string {
  const textOf = ({ type, text, resource, data, uri, name, description }: Untyped): string =>
    type === "resource_link"
      ? JSON.stringify({ uri, name, description })
      : (text ?? resource?.text ?? data?.text ?? (resource?.uri ? `[${type} ${resource.uri}]` : `[${type}]`));
  return parts.map(textOf).join("\n");
}

/** Reads a result in the form that the AI SDK gives a model. */
export function modelOutputOf({ type, value, reason }: Untyped): ToolResult {
  if (type === "execution-denied") return { text: reason ?? DENIED, isError: false };
  return { text: type === "content" ? textOfParts(value) : asText(value), isError: type.startsWith("error") };
}

/** As in the AI SDK, the last value that a generator yields is the result, and `toModelOutput` may reword it. */
export async function resultOf(tool: Tool, input: unknown, returned: Untyped, toolCallId: string): Promise<ToolResult> {
  const settled = await returned;
  let output: unknown;
  if (settled?.[Symbol.asyncIterator]) for await (const value of settled) output = value;
  else output = settled;
  if (!tool.toModelOutput) return { text: asText(output), isError: output instanceof Error };
  return modelOutputOf(await tool.toModelOutput({ toolCallId, input, output }));
}
