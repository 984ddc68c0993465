/** Reads a turn's calls of a row's own tools, which are graded and never run. */
import { CALL_FORMATS, type CallReader, type ToolSchema } from "./call-formats.js";
import { stringifyExact } from "./exact-json.js";
import { functionOf, isRecord } from "./message.js";

/** A call as OpenAI's API gives it. `arguments` is the JSON text of an object, in which 5.0 stays apart from 5. */
export interface FunctionCall {
  name: string;
  arguments: string;
}

const FLOAT = /(?<![\w.\\])\d+(?:\.\d+(?:[eE][+-]?\d+)?|[eE][+-]?\d+)/g;

/**
 * JavaScript parses 5.0 as it does 5. This gives each float in a text a fraction, so that a second parse shows which
 * numbers were floats. The offset keeps keys that hold such numbers distinct.
 */
export const withFractions = (text: string): string => text.replace(FLOAT, (_, offset) => `0.5${offset}`);

/** Writes a value as JSON. `twin` is the same value as parsed from `withFractions`. */
function jsonWithFloats(value: unknown, twin: unknown): string {
  const twins = Object.values(twin ?? {});
  if (Array.isArray(value)) return `[${value.map((item, i) => jsonWithFloats(item, twins[i])).join(", ")}]`;
  if (isRecord(value)) {
    const fields = Object.entries(value).map(
      ([key, item], i) => `${JSON.stringify(key)}: ${jsonWithFloats(item, twins[i])}`,
    );
    return `{${fields.join(", ")}}`;
  }
  if (typeof value === "number" && !Number.isFinite(value)) return value > 0 ? "1e999" : "-1e999";
  const text = stringifyExact(value);
  return typeof value === "number" && /^-?\d+$/.test(text) && !Number.isInteger(twin) ? `${text}.0` : text;
}

/**
 * Splits a turn into its calls and the content around them, in the form of `reader`, or else in any known form. A call
 * inside a thought does not count, and a turn with a call that cannot be read is all content.
 */
export function readRowCalls(
  turn: string,
  tools: readonly object[],
  reader?: CallReader,
): { content: string; calls: FunctionCall[] } {
  const schemas = tools.map((tool) => ({ type: "function", function: functionOf(tool) }) as ToolSchema);
  const [thought = ""] = turn.match(/^[\s\S]*?<\/think>|^\s*<think>[\s\S]*/) ?? [];
  const text = turn.slice(thought.length);
  for (const read of reader ? [reader] : Object.values(CALL_FORMATS)) {
    const { content, calls } = read(text, schemas);
    if (calls.length === 0 || calls.some(({ fault }) => fault)) continue;
    const twins = read(withFractions(text), schemas).calls;
    return {
      content: thought + content,
      calls: calls.map((call, i) => ({
        name: call.name,
        arguments: jsonWithFloats(call.arguments, twins[i]?.arguments),
      })),
    };
  }
  return { content: turn, calls: [] };
}
