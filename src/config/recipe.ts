import { camelCase, snakeCase } from "change-case";
import { closest } from "fastest-levenshtein";

import { UserError } from "../util/errors.js";
import { type JsonObject, jsonObject, parseYaml, readText } from "../util/files.js";
import { withHeldOutRows } from "./held-out-recipe.js";
import { given, settingNames } from "./resolve.js";
import { type Command, schemas } from "./schema.js";

/** TRL's settings that mean something else here, with what to write instead. */
const TRL_OTHERS = new Map([
  ["numGenerations", "thoughts and answers: their product is the group's size"],
  ["maxCompletionLength", "max_thought_tokens and max_answer_tokens"],
  ["maxPromptLength", "max_prompt_tokens, which never cuts a prompt"],
  ["perDeviceTrainBatchSize", "prompts_per_step, and micro_batch_tokens for memory"],
  ["gradientAccumulationSteps", "prompts_per_step: gradients are accumulated as needed"],
  ["generationBatchSize", "prompts_per_step"],
  ["gradientCheckpointing", "memory_gb: activations are recomputed when they would not fit"],
  ["bf16", "dtype"],
]);

const TRL_NAMES = new Map([
  ["modelNameOrPath", "model"],
  ["modelRevision", "revision"],
  ["outputDir", "out"],
  ["datasetName", "data"],
]);

/** Gives each setting its own name, however it was spelled. One that is null becomes undefined. */
export function respell(settings: JsonObject, place: string): JsonObject {
  const known = (Object.keys(schemas) as Command[]).flatMap(settingNames);
  const values: JsonObject = {};
  for (const [written, value] of Object.entries(settings)) {
    const camel = camelCase(written, { mergeAmbiguousCharacters: true });
    const key = TRL_NAMES.get(camel) ?? camel;
    if (TRL_OTHERS.has(key))
      throw new UserError(`${place}: in place of TRL's "${written}", set ${TRL_OTHERS.get(key)}.`);
    if (!known.includes(key)) {
      const nearest = closest(key, known);
      const spelled = written.includes("_") ? snakeCase(nearest) : nearest;
      throw new UserError(`${place}: unknown setting "${written}". Did you mean "${spelled}"?`);
    }
    if (key in values) throw new UserError(`${place}: "${written}" is set twice, under two spellings.`);
    values[key] = value ?? undefined;
  }
  return values;
}

/** Reads a YAML or JSON file of settings. One file can serve several commands: each takes the keys that it knows. */
export function readRecipe(path: string, command: Command): JsonObject {
  const values = respell(parseYaml(readText(path), jsonObject, path), path);
  return given(withHeldOutRows(values, command), command);
}
