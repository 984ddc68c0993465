/**
 * Grades function calls by the AST rules of the Berkeley Function Calling Leaderboard (BFCL) for Python. The rules tell
 * 5 from 5.0, so here an integer is a bigint and a float is a number.
 */
import { z } from "zod";
import { parseExact } from "../model/chat/exact-json.js";
import { functionOf, isRecord } from "../model/chat/message.js";
import { type FunctionCall, withFractions } from "../model/chat/row-calls.js";
import { blame, must, UserError } from "../util/errors.js";
import { type JsonObject, validate } from "../util/files.js";

/** Among the values that an argument may have, this one says that it may be left out. */
const OMITTED = "";

const truthShape = z.array(
  z
    .record(z.string(), z.record(z.string(), z.array(z.unknown(), "expected a list of the values that are right")))
    .refine((call) => Object.keys(call).length === 1, "expected one function's name"),
);

interface Schema {
  type?: unknown;
  items?: Schema;
  properties?: Record<string, Schema>;
  required?: string[];
}

/** The kinds of value that each type takes, under BFCL's names and JSON Schema's. */
const KINDS: Record<string, string[]> = {
  string: ["string"],
  any: ["string"],
  integer: ["bigint"],
  float: ["number"],
  number: ["number", "bigint"],
  boolean: ["boolean"],
  array: ["array"],
  tuple: ["array"],
  dict: ["object"],
  object: ["object"],
};

const kindOf = (value: unknown): string => (value === null ? "null" : Array.isArray(value) ? "array" : typeof value);

/** Whether a value has the schema's type. A type that is not in the table, such as a union, takes every value. */
const hasType = (value: unknown, { type }: Schema = {}): boolean =>
  KINDS[String(type)]?.includes(kindOf(value)) ?? true;

function withBigints(value: unknown, twin: unknown): unknown {
  if (typeof value === "number") return Number.isInteger(twin) ? BigInt(value) : value;
  if (typeof value !== "object" || value === null) return value;
  const twins = Object.values(twin ?? {});
  const entries = Object.entries(value).map(([key, item], i) => [key, withBigints(item, twins[i])] as const);
  return Array.isArray(value) ? entries.map(([, item]) => item) : Object.fromEntries(entries);
}

const parseTyped = (json: string): unknown => withBigints(parseExact(json), JSON.parse(withFractions(json)));

/** Python's `==`, under which 1, 1.0 and True are equal. */
function isEqual(a: unknown, b: unknown): boolean {
  // biome-ignore lint/suspicious/noDoubleEquals: it compares bigints, numbers and booleans by their value
  if ([a, b].every((value) => /bigint|number|boolean/.test(typeof value))) return a == b;
  if (kindOf(a) !== kindOf(b) || typeof a !== "object" || a === null) return a === b;
  const [entries, other] = [Object.entries(a), b as JsonObject];
  return entries.length === Object.keys(other).length && entries.every(([key, item]) => isEqual(item, other[key]));
}

/** Equality in which the case, the spaces and the signs , . / - _ * ^ of a text do not count. */
function isAlike(a: unknown, b: unknown): boolean {
  const plain = (value: unknown): unknown =>
    typeof value === "string"
      ? value
          .replace(/[ ,./_*^-]/g, "")
          .toLowerCase()
          .replaceAll("'", '"')
      : value;
  return isEqual(plain(a), plain(b));
}

/** Whether each given field passes `fits` with its right values, and each field that is not given may be left out. */
function fieldsMatch(
  given: unknown,
  truth: unknown,
  fits: (value: unknown, rights: unknown[], key: string) => boolean,
): boolean {
  if (!isRecord(given) || !isRecord(truth)) return false;
  const rightsOf = (key: string): unknown[] => [truth[key]].flat();
  return (
    Object.entries(given).every(([key, value]) => Object.hasOwn(truth, key) && fits(value, rightsOf(key), key)) &&
    Object.keys(truth).every((key) => Object.hasOwn(given, key) || rightsOf(key).includes(OMITTED))
  );
}

const objectMatches = (given: unknown, truth: unknown): boolean =>
  fieldsMatch(given, truth, (value, rights) => rights.some((right) => isAlike(value, right)));

function listMatches(list: unknown[], rights: unknown[], items: Schema | undefined): boolean {
  const fitsType = (right: unknown): boolean =>
    !Array.isArray(right) ||
    list.every((item) => hasType(item, items) || kindOf(item) === kindOf(right.find((one) => one !== OMITTED)));
  const itemMatches = KINDS[String(items?.type)]?.includes("object") ? objectMatches : isAlike;
  const fitsValue = (right: unknown): boolean =>
    Array.isArray(right) && right.length === list.length && list.every((item, i) => itemMatches(item, right[i]));
  return rights.some(fitsType) && rights.some((right) => fitsValue(right === OMITTED ? [] : right));
}

function argumentMatches(given: unknown, rights: unknown[], schema: Schema): boolean {
  const value = schema.type === "float" && typeof given === "bigint" ? Number(given) : given;
  const first = rights.find((right) => right !== OMITTED);
  // A right value of another type than the schema's, such as a variable's name, must be met exactly.
  if (!hasType(value, schema) || (first !== undefined && !hasType(first, schema))) {
    return (hasType(value, schema) || kindOf(value) === kindOf(first)) && rights.some((right) => isEqual(value, right));
  }
  if (Array.isArray(value)) return listMatches(value, rights, schema.items);
  return rights.some((right) => (isRecord(value) ? objectMatches : isAlike)(value, right));
}

function argumentsMatch(json: string, truth: unknown, { properties = {}, required = [] }: Schema = {}): boolean {
  const given = parseTyped(json) as JsonObject;
  const fits = (value: unknown, rights: unknown[], key: string): boolean =>
    Object.hasOwn(properties, key) && argumentMatches(value, rights, must(properties[key]));
  return fieldsMatch(given, truth, fits) && required.every((key) => Object.hasOwn(given, key));
}

/**
 * Whether a response's calls are the right ones, in any order. `groundTruth` lists them in BFCL's form, in which each
 * argument has all its right values, and "" if it may be left out:
 *
 *     [{ "weather": { "city": ["Oslo"], "unit": ["celsius", ""] } }]
 *
 * Give it as JSON text if it has whole floats, such as 5.0, which JavaScript would read as integers.
 */
export function matchCalls(
  calls: readonly FunctionCall[] = [],
  tools: readonly object[],
  groundTruth: string | readonly object[],
): boolean {
  const json = typeof groundTruth === "string" ? groundTruth : JSON.stringify(groundTruth);
  const truth = validate(
    truthShape,
    blame("The ground truth", () => parseTyped(json)),
    "The ground truth",
  );
  const unmatched = [...calls];
  for (const [name, rights] of truth.flatMap((call) => Object.entries(call))) {
    const tool = tools.map(functionOf).find((one) => one.name === name);
    if (!tool) throw new UserError(`The ground truth calls "${name}", which is not among the tools.`);
    const at = unmatched.findIndex(
      (call) => call.name === name && argumentsMatch(call.arguments, rights, tool.parameters as Schema),
    );
    if (at < 0) return false;
    unmatched.splice(at, 1);
  }
  return unmatched.length === 0;
}
