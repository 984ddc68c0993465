import { inspect } from "node:util";
import { kebabCase } from "change-case";
import { closest } from "fastest-levenshtein";
import { must, UserError } from "../util/errors.js";
import type { JsonObject } from "../util/files.js";
import { type Command, type Settings, schemas } from "./schema.js";

export function flagName(key: string): string {
  return `--${kebabCase(key)}`;
}

export function settingNames(command: Command): string[] {
  return Object.keys(schemas[command].shape);
}

/** The entries that are set, and, if a command is named, that it takes. */
export function given(values: object, command?: Command): JsonObject {
  return Object.fromEntries(
    Object.entries(values).filter(
      ([key, value]) => value !== undefined && (!command || Object.hasOwn(schemas[command].shape, key)),
    ),
  );
}

/** The settings of a stored run. One that is newer than the run has the value that gives the run's old behaviour. */
export function storedSettings(config: JsonObject & { command: Command }): JsonObject {
  const older = Object.entries(schemas[config.command].shape).map(([key, field]) => [key, field.meta()?.olderRuns]);
  return { ...given(Object.fromEntries(older)), ...given(config, config.command) };
}

/** Checks the options of a command and fills in the defaults. */
export function resolveSettings<C extends Command>(command: C, options: object): Settings<C> {
  const values = given(options);
  const known = settingNames(command);
  const unknown = Object.keys(values).find((key) => !known.includes(key));
  if (unknown !== undefined) {
    throw new UserError(`Unknown setting "${unknown}" for ${command}. Did you mean "${closest(unknown, known)}"?`);
  }
  const result = schemas[command].safeParse(values);
  if (result.success) return result.data as Settings<C>;
  const issue = must(result.error.issues[0]);
  const key = String(issue.path[0]);
  if (!(key in values)) throw new UserError(`${flagName(key)} is required.`);
  throw new UserError(`${flagName(key)} cannot be ${inspect(values[key])}. ${issue.message}.`);
}
