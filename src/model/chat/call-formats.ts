/** The ways in which model families write calls of tools. */
import type { JsonObject } from "../../util/files.js";
import { jsonOrUndefined, stringifyExact } from "./exact-json.js";
import { GEMMA_STRINGS, gemmaCall, PYTHON_STRINGS, pythonCalls } from "./literal-calls.js";
import { isRecord } from "./message.js";

/** A tool as chat templates take it. */
export interface ToolSchema {
  type: "function";
  function: { name: string; description?: string; parameters: JsonObject; return?: JsonObject };
}

/**
 * A call as the model wrote it. An integer in its arguments that a number cannot hold is a bigint. A call that cannot be
 * read has a `fault`, and its text in place of arguments.
 */
export interface WrittenCall {
  name: string;
  arguments: unknown;
  id?: string;
  fault?: string;
}

/** Splits a turn's text into its calls and the content around them. */
export type CallReader = (text: string, tools: readonly ToolSchema[]) => { content: string; calls: WrittenCall[] };

const malformed = (text: string, fault: string, name = ""): WrittenCall => ({ name, arguments: text.trim(), fault });

function callOf(value: unknown): WrittenCall {
  if (!isRecord(value) || typeof value.name !== "string") {
    return malformed(stringifyExact(value), 'it must be an object with a "name"');
  }
  const given = value.arguments ?? value.parameters ?? {};
  // Models that learnt from OpenAI's logs write the arguments as a string of JSON.
  const input = typeof given === "string" ? jsonOrUndefined(given) : given;
  if (!isRecord(input)) return malformed(stringifyExact(given), "its arguments must be a JSON object", value.name);
  return { name: value.name, arguments: input, ...(typeof value.id === "string" && { id: value.id }) };
}

/** Reads one call, or a list of calls. */
function jsonCalls(text: string): WrittenCall[] {
  const value = jsonOrUndefined(text);
  if (value === undefined) return [malformed(text, "it is not valid JSON")];
  return (Array.isArray(value) && value.length > 0 ? value : [value]).map(callOf);
}

const literal = (text: string): string => text.replace(/[^\w]/g, "\\$&");

/** Reads calls that are written as code. */
function codeCalls(read: (body: string) => WrittenCall[]): (body: string) => WrittenCall[] {
  return (body) => {
    try {
      return read(body);
    } catch (error) {
      if (error instanceof SyntaxError) return [malformed(body, error.message)];
      throw error;
    }
  };
}

const JSON_STRING = String.raw`"(?:[^"\\\n]|\\.)*"`;

/**
 * Makes a reader of calls that stand between two tags. If `close` is empty, a call ends where the next one starts.
 * `string` matches a string of the calls' language.
 */
function tagged(
  open: string,
  close: string,
  read: (body: string, tools: readonly ToolSchema[]) => WrittenCall[],
  string = JSON_STRING,
): CallReader {
  const tags = [open, close].filter(Boolean).map(literal).join("|");
  // A tag inside a string is an argument's text.
  const pattern = new RegExp(`${literal(open)}((?:${string}|(?!${tags})[^])*)(${literal(close)})?`, "g");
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

/** A schema and every schema that it stands for through `$ref`, `allOf`, `anyOf` and `oneOf`. */
function expanded(schema: unknown, root: JsonObject, found = new Set<JsonObject>()): JsonObject[] {
  if (isRecord(schema) && !found.has(schema)) {
    found.add(schema);
    const step = (within: unknown, key: string): unknown =>
      (within as JsonObject | undefined)?.[key.replaceAll("~1", "/").replaceAll("~0", "~")];
    const target = typeof schema.$ref === "string" && schema.$ref.split("/").slice(1).reduce(step, root);
    for (const part of [target, schema.allOf, schema.anyOf, schema.oneOf].flat()) expanded(part, root, found);
  }
  return [...found];
}

function typesOf(value: unknown): string[] {
  if (typeof value === "bigint" || Number.isInteger(value)) return ["integer", "number"];
  return [value === null ? "null" : Array.isArray(value) ? "array" : typeof value];
}

/** The values to which a schema's `const` or `enum` limits it, if it has either. */
const choicesOf = (schema: JsonObject): unknown[] | undefined =>
  "const" in schema ? [schema.const] : Array.isArray(schema.enum) ? schema.enum : undefined;

/** Whether a schema's own type and choices allow a value. A schema that states neither allows nothing here. */
function allows(schema: JsonObject, value: unknown): boolean {
  if (value === null && schema.nullable) return true;
  const type = schema.type ?? (schema.properties ? "object" : schema.items ? "array" : undefined);
  return choicesOf(schema)?.includes(value) ?? typesOf(value).some((name) => [type].flat().includes(name));
}

/** The value that a parameter's text stands for: its JSON where the schemas allow that, or else the text if they take text. */
function typedValue(text: string, schemas: readonly JsonObject[]): unknown {
  const value = jsonOrUndefined(PYTHON_WORDS.get(text.trim()) ?? text);
  if (value === undefined) return text;
  if (typeof value !== "string" && schemas.some((schema) => allows(schema, value))) return value;
  return schemas.some((schema) => schema.type === "string" || allows(schema, text)) ? text : value;
}

/** Types a call's parameters by its tool's schema, which may be a union of objects. */
function typedArguments(texts: readonly [string, string][], root: JsonObject): JsonObject {
  const schemasOf = (key: string, { properties, additionalProperties }: JsonObject): JsonObject[] =>
    expanded((isRecord(properties) && properties[key]) || additionalProperties, root);
  // A branch of a union is ruled out by a parameter that fits none of its schemas, such as its discriminator.
  const fits = (branch: JsonObject): boolean =>
    texts.every(([key, text]) => {
      const schemas = schemasOf(key, branch);
      return schemas.length === 0 || schemas.some((schema) => allows(schema, typedValue(text, schemas)));
    });
  const all = expanded(root, root).filter((branch) => branch.properties || branch.additionalProperties);
  const fitting = all.filter(fits);
  const entries = texts.map(([key, text]) => {
    const schemas = (branches: JsonObject[]): JsonObject[] => branches.flatMap((branch) => schemasOf(key, branch));
    return [key, typedValue(text, schemas(fitting).length > 0 ? schemas(fitting) : schemas(all))];
  });
  return Object.fromEntries(entries);
}

/** This format does not quote its values, so the tool's schema decides which of them are text. */
function xmlCalls(body: string, tools: readonly ToolSchema[]): WrittenCall[] {
  const [, name, inside = ""] = body.trim().match(/^<function=([^>\n]+)>([\s\S]*)<\/function>$/) ?? [];
  if (!name) return [malformed(body, "it must be one <function=NAME>…</function>")];
  const pattern = /<parameter=([^>\n]+)>\n?([\s\S]*?)\n?<\/parameter>/g;
  if (inside.replace(pattern, "").trim() !== "") return [malformed(inside, "it has text outside a parameter", name)];
  const schema = tools.find((tool) => tool.function.name === name)?.function.parameters ?? {};
  const texts = Array.from(inside.matchAll(pattern), ([, key = "", text = ""]): [string, string] => [key, text]);
  return [{ name, arguments: typedArguments(texts, schema) }];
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
  seed: tagged("<seed:tool_call>", "</seed:tool_call>", xmlCalls),
  mistralList: tagged("[TOOL_CALLS]", "", jsonCalls),
  mistralNamed: tagged("[TOOL_CALLS]", "", namedCalls),
  phi: tagged("<|tool_call|>", "<|/tool_call|>", jsonCalls),
  /** Granite 3.1 to 3.3. */
  granite: tagged("<|tool_call|>", "", jsonCalls),
  gemma: tagged("<|tool_call>", "<tool_call|>", codeCalls(gemmaCall), GEMMA_STRINGS.pattern),
  lfm: tagged("<|tool_call_start|>", "<|tool_call_end|>", codeCalls(pythonCalls), PYTHON_STRINGS.pattern),
  olmo: tagged("<function_calls>", "</function_calls>", codeCalls(pythonCalls), PYTHON_STRINGS.pattern),
  llama: bareJson,
} satisfies Record<string, CallReader>;
