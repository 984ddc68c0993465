/** A tool's `inputSchema`, of any kind that the AI SDK takes, or plain JSON Schema. */
import { isObject } from "../../data/row.js";
import { messageOf } from "../../util/errors.js";
import type { JsonObject } from "../../util/files.js";
import type { Untyped } from "./tool.js";

export interface InputSchema {
  /** What the model is shown. */
  parameters: JsonObject;
  /** Returns the input as the tool wants it, or throws what is wrong with it. */
  check(input: unknown): Promise<unknown>;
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

const shown = ({ $schema: _, ...parameters }: JsonObject): JsonObject => parameters;

async function fromJsonSchema(schema: JsonObject): Promise<InputSchema> {
  const Validator = String(schema.$schema).includes("2020")
    ? (await import("ajv/dist/2020.js")).Ajv2020
    : (await import("ajv")).Ajv;
  const ajv = new Validator({ strict: false, allErrors: true, validateFormats: false });
  const validate = ajv.compile(shown(schema));
  return {
    parameters: shown(schema),
    async check(input) {
      if (!validate(input)) throw new Error(ajv.errorsText(validate.errors, { dataVar: "arguments" }));
      return input;
    },
  };
}

/** Zod, and the other libraries that follow standardschema.dev. */
async function fromStandardSchema(schema: Untyped): Promise<InputSchema> {
  const { vendor, jsonSchema, validate } = schema["~standard"];
  if (!jsonSchema && vendor !== "zod") throw new Error(`this ${vendor} schema cannot be written as JSON Schema`);
  // Zod before 4.2 has no such method, and the MCP SDK converts every version.
  const parameters = jsonSchema
    ? jsonSchema.input({ target: "draft-07" })
    : (await import("@modelcontextprotocol/sdk/server/zod-json-schema-compat.js")).toJsonSchemaCompat(schema);
  return {
    parameters: shown(parameters),
    async check(input) {
      const { value, issues } = await validate(input);
      if (issues) throw new Error(describeIssues(issues));
      return value;
    },
  };
}

/** What the AI SDK's `jsonSchema()` and `zodSchema()` return. */
async function fromSdkSchema({ jsonSchema, validate }: Untyped): Promise<InputSchema> {
  if (!validate) return fromJsonSchema(await jsonSchema);
  return {
    parameters: shown(await jsonSchema),
    async check(input) {
      const { success, value, error } = await validate(input);
      if (!success) throw new Error(error?.issues ? describeIssues(error.issues) : messageOf(error));
      return value;
    },
  };
}

export async function inputSchemaOf(schema: Untyped = { type: "object", properties: {} }): Promise<InputSchema> {
  if (schema?.["~standard"]) return fromStandardSchema(schema);
  if (typeof schema === "function") return inputSchemaOf(schema());
  if (schema?.[Symbol.for("vercel.ai.schema")]) return fromSdkSchema(schema);
  if (!isObject(schema) || Object.values(schema).some((value: Untyped) => value?.["~standard"])) {
    throw new Error("expected a Zod schema, such as z.object({ … }), or a JSON Schema");
  }
  return fromJsonSchema(schema);
}
