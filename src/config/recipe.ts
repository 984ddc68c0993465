import { camelCase, snakeCase } from "change-case";
import { closest } from "fastest-levenshtein";
import { parse } from "yaml";
import { blame, UserError } from "../base/errors.js";
import { type JsonObject, jsonObject, readText, validate } from "../base/files.js";
import { given, settingNames } from "./resolve.js";
import { type Command, schemas } from "./schema.js";

const TRL_NAMES = new Map([
  ["modelNameOrPath", "model"],
  ["modelRevision", "revision"],
  ["outputDir", "out"],
]);

/** Reads a YAML or JSON file of settings. One file can serve several commands: each takes the keys that it knows. */
export function readRecipe(path: string, command: Command): JsonObject {
  const text = readText(path);
  const parsed: unknown = blame(path, () => parse(text, { logLevel: "error" }));
  const known = (Object.keys(schemas) as Command[]).flatMap(settingNames);
  const values: JsonObject = {};
  for (const [written, value] of Object.entries(validate(jsonObject, parsed ?? {}, path))) {
    const camel = camelCase(written, { mergeAmbiguousCharacters: true });
    const key = TRL_NAMES.get(camel) ?? camel;
    if (!known.includes(key)) {
      const nearest = closest(key, known);
      const spelled = written.includes("_") ? snakeCase(nearest) : nearest;
      throw new UserError(`${path}: unknown setting "${written}". Did you mean "${spelled}"?`);
    }
    if (key in values) throw new UserError(`${path}: "${written}" is set twice, under two spellings.`);
    values[key] = value ?? undefined;
  }
  // A training recipe's `data` is what the model has seen; its held-out rows are the ones to score.
  if ((command === "eval" || command === "generate") && values.evalData) values.data = values.evalData;
  return given(values, command);
}
