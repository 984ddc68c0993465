/** The ways in which model families write calls of tools. */
import type { JsonObject } from "../../util/files.js";

/** A tool as chat templates take it. */
export interface ToolSchema {
  type: "function";
  function: { name: string; description?: string; parameters: JsonObject; return?: JsonObject };
}

/** A call as the model wrote it. One that cannot be read has a `fault`, and its text for arguments. */
export interface WrittenCall {
  name: string;
  arguments: unknown;
  id?: string;
  fault?: string;
}

/** Parts a turn's text into its calls and all else. */
export type CallReader = (text: string, tools: readonly ToolSchema[]) => { content: string; calls: WrittenCall[] };

const isRecord = (value: unknown): value is JsonObject =>
  typeof value === "object" && value !== null && !Array.isArray(value);

/** Undefined if the text is not JSON. */
function parsed(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

const malformed = (text: string, fault: string, name = ""): WrittenCall => ({ name, arguments: text.trim(), fault });

function callOf(value: unknown): WrittenCall {
  if (!isRecord(value) || typeof value.name !== "string") {
    return malformed(JSON.stringify(value), 'it must be an object with a "name"');
  }
  const given = value.arguments ?? value.parameters ?? {};
  // Models that learnt from OpenAI's logs write the arguments as a string of JSON.
  const input = typeof given === "string" ? parsed(given) : given;
  if (!isRecord(input)) return malformed(JSON.stringify(given), "its arguments must be a JSON object", value.name);
  return { name: value.name, arguments: input, ...(typeof value.id === "string" && { id: value.id }) };
}

/** One call, or a list of them. */
function jsonCalls(text: string): WrittenCall[] {
  const value = parsed(text);
  if (value === undefined) return [malformed(text, "it is not valid JSON")];
  return (Array.isArray(value) && value.length > 0 ? value : [value]).map(callOf);
}

const literal = (text: string): string => text.replace(/[^\w]/g, "\\$&");

/** Calls that start with `open`, and end with `close` or, if there is none, where the next one starts. */
function tagged(
  open: string,
  close: string,
  read: (body: string, tools: readonly ToolSchema[]) => WrittenCall[],
): CallReader {
  const tags = [open, close].filter(Boolean).map(literal).join("|");
  // A tag inside a JSON string is an argument's text.
  const pattern = new RegExp(`${literal(open)}((?:"(?:[^"\\\\\\n]|\\\\.)*"|(?!${tags})[^])*)(${literal(close)})?`, "g");
  return (text, tools) => ({
    content: text.replace(pattern, "").trim(),
    calls: Array.from(text.matchAll(pattern)).flatMap(([, body = "", end]) =>
      close && !end ? [malformed(body, `it has no ${close}`)] : read(body, tools),
    ),
  });
}

const PYTHON_WORDS = new Map([
  ["True", "true"],
  ["False", "false"],
  ["None", "null"],
]);

/** Values are not quoted in this format, so the schema says which of them are text. */
function xmlCalls(body: string, tools: readonly ToolSchema[]): WrittenCall[] {
  const [, name, inside = ""] = body.trim().match(/^<function=([^>\n]+)>([\s\S]*)<\/function>$/) ?? [];
  if (!name) return [malformed(body, "it must be one <function=NAME>…</function>")];
  const pattern = /<parameter=([^>\n]+)>\n?([\s\S]*?)\n?<\/parameter>/g;
  if (inside.replace(pattern, "").trim() !== "") return [malformed(inside, "it has text outside a parameter", name)];
  const { properties } = tools.find((tool) => tool.function.name === name)?.function.parameters ?? {};
  const entries = Array.from(inside.matchAll(pattern), ([, key = "", text = ""]) => {
    const field = isRecord(properties) && isRecord(properties[key]) ? properties[key] : {};
    const types = [field, field.anyOf, field.oneOf].flat().flatMap((one) => (isRecord(one) ? one.type : []));
    const value = parsed(PYTHON_WORDS.get(text.trim()) ?? text);
    const isText = types.includes("string") && !(value === null && types.includes("null"));
    return [key, isText || value === undefined ? text : value];
  });
  return [{ name, arguments: Object.fromEntries(entries) }];
}

function namedCalls(body: string): WrittenCall[] {
  const [, name, id, input] = body.match(/^([^[]+)(?:\[CALL_ID\](\w+))?\[ARGS\]([\s\S]*)$/) ?? [];
  return [name ? callOf({ name: name.trim(), id, arguments: input }) : malformed(body, "it must be NAME[ARGS]{…}")];
}

/** Llama's call is its whole turn. Other JSON is an answer. */
const bareJson: CallReader = (text) => {
  const body = text.replace("<|python_tag|>", "").trim();
  const isCall = body !== text.trim() || (/^\{[\s\S]*"name"/.test(body) && /"(parameters|arguments)"/.test(body));
  return isCall ? { content: "", calls: jsonCalls(body) } : { content: text, calls: [] };
};

export const CALL_FORMATS = {
  /** Qwen2.5, Qwen3, Granite 4 and SmolLM3. */
  hermes: tagged("<tool_call>", "</tool_call>", jsonCalls),
  /** Qwen3.5 and Qwen3-Coder. */
  xml: tagged("<tool_call>", "</tool_call>", xmlCalls),
  mistralList: tagged("[TOOL_CALLS]", "", jsonCalls),
  mistralNamed: tagged("[TOOL_CALLS]", "", namedCalls),
  phi: tagged("<|tool_call|>", "<|/tool_call|>", jsonCalls),
  llama: bareJson,
} satisfies Record<string, CallReader>;
