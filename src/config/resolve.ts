import { inspect } from "node:util";
import { kebabCase } from "change-case";
import { closest, distance } from "fastest-levenshtein";
import type { z } from "zod";
import { must, UserError } from "../util/errors.js";
import type { JsonObject } from "../util/files.js";
import { readingOf } from "./readings.js";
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

/** The settings among the fields of a run's config. */
export function storedSettings(config: JsonObject & { command: Command }): JsonObject {
  return given(config, config.command);
}

/** A sentence that suggests the nearest name, or nothing if none is near enough to be what was meant. */
export function suggestion(written: string, names: readonly string[], show = (name: string) => `"${name}"`): string {
  const plain = (name: string): string => name.toLowerCase().replace(/[^a-z\d]/g, "");
  const [wanted, plains] = [plain(written), names.map(plain)];
  const nearest = closest(wanted, plains);
  const isNear = distance(wanted, nearest) <= Math.ceil(wanted.length / 3);
  const meant = isNear ? nearest : plains.find((name) => wanted.length > 3 && name.includes(wanted));
  return meant === undefined ? "" : ` Did you mean ${show(must(names[plains.indexOf(meant)]))}?`;
}

function refusal(problems: readonly string[]): UserError {
  const heading = problems.length > 1 ? [`The settings have ${problems.length} problems:`] : [];
  return new UserError([...heading, ...problems].join("\n- "), { code: "BAD_OPTION" });
}

export function refuseIfAny(problems: readonly string[]): void {
  if (problems.length > 0) throw refusal(problems);
}

export function schemaOf(command: Command, key: string): z.ZodType | undefined {
  const shape: Record<string, z.ZodType> = schemas[command].shape;
  return Object.hasOwn(shape, key) ? shape[key] : undefined;
}

/** Whether the command takes this value for the setting. */
export function takes(command: Command, key: string, value: unknown): boolean {
  return problemsOf(command, { [key]: value }).length === 0;
}

/** What is wrong with each of the values that are given. */
export function problemsOf(command: Command, values: JsonObject): string[] {
  return Object.entries(given(values)).flatMap(([key, value]) => {
    const field = schemaOf(command, key);
    if (!field) return [`Unknown setting "${key}" for ${command}.${suggestion(key, settingNames(command))}`];
    const issue = field.safeParse(readingOf(key, field, value)).error?.issues[0];
    if (!issue) return [];
    return [
      `${flagName(key)} cannot be ${inspect(value, { maxStringLength: 200, maxArrayLength: 8, breakLength: Infinity })}. ${issue.message}.`,
    ];
  });
}

/** Each value as the command reads it. */
export function readings(command: Command, values: JsonObject): JsonObject {
  const read = Object.entries(given(values)).map(([key, value]) => {
    const field = schemaOf(command, key);
    return [key, field ? readingOf(key, field, value) : value];
  });
  return given(Object.fromEntries(read));
}

/** Checks the options of a command, lists all that is wrong with them at once, and fills in the defaults. */
export function resolveSettings<C extends Command>(command: C, options: object): Settings<C> {
  const values = given(options);
  const result = schemas[command].strict().safeParse(readings(command, values));
  if (result.success) return result.data as Settings<C>;
  const missing = settingNames(command).filter(
    (key) => !(key in values) && result.error.issues.some(({ path }) => path[0] === key),
  );
  throw refusal([...problemsOf(command, values), ...missing.map((key) => `${flagName(key)} is required.`)]);
}
