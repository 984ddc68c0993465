/** A tool's `inputSchema`, of any kind that the AI SDK takes, or plain JSON Schema. */
import { isObject } from "../../data/row.js";
import type { JsonObject } from "../../util/files.js";
import type { Untyped } from "./tool.js";

/** Returns a value as the tool wants it, or throws what is wrong with it. */
type Check = (value: unknown) => Promise<unknown>;

export interface InputSchema {
  /** The JSON Schema that the model is shown. */
  parameters: JsonObject;
  check: Check;
  /** Set if the AI SDK takes the schema too. The tool's errors then reach the model in the SDK's words. */
  isOfSdk?: boolean;
}

interface Issue {
  message: string;
  path?: readonly (PropertyKey | { key: PropertyKey })[];
}

function describeIssues(issues: readonly Issue[]): string {
  const pathOf = ({ path = [] }: Issue): string =>
    path.map((step) => String(typeof step === "object" ? step.key : step)).join(".");
  return issues.map((issue) => [pathOf(issue), issue.message].filter(Boolean).join(": ")).join("; ");
}

const NO_ARGUMENTS = { type: "object", properties: {} };

const mapValues = (object: JsonObject, change: (value: unknown, key: string) => unknown): JsonObject =>
  Object.fromEntries(Object.entries(object).map(([key, value]) => [key, change(value, key)]));

const shown = ({ $schema: _, ...parameters }: JsonObject): JsonObject => parameters;

/** Keywords whose values are data, and those whose values are schemas under names of the user's choice. */
const DATA_KEYWORDS = ["const", "enum", "default", "examples"];
const SCHEMA_MAPS = ["properties", "patternProperties", "dependentSchemas", "$defs", "definitions"];

/** Ajv takes OpenAPI's `nullable` only beside a `type`, and an `enum` still refuses null. This allows null in each case. */
function withNulls(schema: unknown): unknown {
  if (Array.isArray(schema)) return schema.map(withNulls);
  if (!isObject(schema)) return schema;
  const { nullable, ...rest } = mapValues(schema, (value, key) => {
    if (DATA_KEYWORDS.includes(key)) return value;
    return SCHEMA_MAPS.includes(key) && isObject(value) ? mapValues(value, withNulls) : withNulls(value);
  });
  if (nullable !== true) return rest;
  return rest.type && !rest.enum && !("const" in rest) ? { ...rest, nullable } : { anyOf: [rest, { type: "null" }] };
}

/** Ajv tells patterns apart by their `toString`. */
type PatternReader = (pattern: string) => { test(text: string): boolean; toString(): string };

/**
 * Patterns are often written for Python, Rust or Go, which allow escapes such as `\_` that JavaScript's Unicode mode does
 * not. The older mode takes those, but it would misread `\p{L}`, `\Z` or `[[:alpha:]]`, so a pattern with one is refused.
 */
const readPattern: PatternReader = (pattern) => {
  try {
    return new RegExp(pattern, "u");
  } catch (error) {
    if (/\\[^dDwWsSbBfnrtvx\W\d_]|\[:/.test(pattern)) throw error;
    return new RegExp(pattern);
  }
};

/** Leaves to the server a pattern that JavaScript cannot read, and text beyond ASCII, which Python's `\w` takes. */
const readServerPattern: PatternReader = (pattern) => {
  try {
    const regExp = readPattern(pattern);
    if (!/\\[wdb]/.test(pattern)) return regExp;
    return { test: (text) => regExp.test(text) || /\P{ASCII}/u.test(text), toString: () => pattern };
  } catch {
    return /(?:)/;
  }
};

/** Reads a schema as draft 2020-12, or as draft 7 if it is valid only as that, as a tuple written with `items` is. */
async function fromJsonSchema(schema: JsonObject, reader = readPattern): Promise<InputSchema> {
  const regExp = Object.assign((pattern: string) => reader(pattern), { code: reader.name });
  const options = { strict: false, allErrors: true, validateFormats: false, code: { regExp } };
  const checked = withNulls(shown(schema)) as JsonObject;
  const latest = new (await import("ajv/dist/2020.js")).Ajv2020(options);
  const ajv = latest.validateSchema(checked) ? latest : new (await import("ajv")).Ajv(options);
  const validate = ajv.compile(checked);
  return {
    parameters: shown(schema),
    async check(input) {
      if (!validate(input)) throw new Error(ajv.errorsText(validate.errors, { dataVar: "arguments" }));
      return input;
    },
  };
}

/** An MCP server checks each call itself, so a schema that Ajv cannot compile is only shown to the model. */
export function serverSchemaOf(schema: Untyped = NO_ARGUMENTS): Promise<InputSchema> {
  const unchecked: InputSchema = { parameters: shown(schema), check: async (input) => input };
  return fromJsonSchema(schema, readServerPattern).catch(() => unchecked);
}

function standardCheck(schema: Untyped): Check {
  return async (input) => {
    const { value, issues } = await schema["~standard"].validate(input);
    if (issues) throw new Error(describeIssues(issues));
    return value;
  };
}

/** Reads any schema that the AI SDK takes with the SDK's own code, so that the model is shown what a provider is sent. */
async function fromSdkSchema(written: Untyped): Promise<InputSchema> {
  const { asSchema, validateTypes } = await import("@ai-sdk/provider-utils");
  const schema = asSchema(written);
  const parameters = (await schema.jsonSchema) as JsonObject;
  const check: Check = schema.validate
    ? (value) => validateTypes({ value, schema })
    : (await fromJsonSchema(parameters)).check;
  return { parameters, check, isOfSdk: true };
}

export async function inputSchemaOf(schema: Untyped = NO_ARGUMENTS): Promise<InputSchema> {
  if (schema?.["~standard"] || schema?.[Symbol.for("vercel.ai.schema")]) return fromSdkSchema(schema);
  if (typeof schema === "function") return inputSchemaOf(schema());
  if (!isObject(schema) || Object.values(schema).some((value: Untyped) => value?.["~standard"])) {
    throw new Error("expected a Zod schema, such as z.object({ … }), or a JSON Schema");
  }
  return fromJsonSchema(schema);
}

/** Checks a tool's `context`. Unlike an input it may hold anything, such as a client, so it needs no JSON Schema. */
export async function checkedContext(schema: Untyped, context: unknown): Promise<unknown> {
  if (!schema) return context;
  return (schema["~standard"] ? standardCheck(schema) : (await inputSchemaOf(schema)).check)(context);
}

/** A copy of a call's arguments, with each bigint as the nearest number. */
function rounded(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(rounded);
  return isObject(value) ? mapValues(value, rounded) : typeof value === "bigint" ? Number(value) : value;
}

/** Puts the bigints of `exact` back where `checked` still has their nearest numbers, unless those have the same digits. */
function unrounded(checked: Untyped, exact: unknown): unknown {
  if (typeof exact === "bigint") return checked === Number(exact) && `${checked}` !== `${exact}` ? exact : checked;
  if (typeof exact !== "object" || typeof checked !== "object" || !checked) return checked;
  for (const [key, value] of Object.entries(exact ?? {})) {
    if (!Object.hasOwn(checked, key)) continue;
    const restored = unrounded(checked[key], value);
    if (restored !== checked[key]) checked[key] = restored;
  }
  return checked;
}

/**
 * A call's arguments as its tool gets them. They are a copy, so a tool that changes them does not change the episode's
 * record. Schemas know only numbers, so an integer that is too large for one is checked rounded and handed on exact.
 */
export async function checkedInput({ check }: InputSchema, input: unknown): Promise<unknown> {
  return unrounded(await check(rounded(input)), input);
}
