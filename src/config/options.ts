/** Checks a command's options against its schema, and names all that is wrong with them at once. */
import { inspect } from "node:util";
import { closest, distance } from "fastest-levenshtein";
import type { z } from "zod";
import { must, UserError } from "../util/errors.js";
import type { JsonObject } from "../util/files.js";
import { joined, option, type Phrase, phrase, type Wording } from "../util/phrase.js";
import { type Command, type Settings, schemas } from "./schema.js";
import { type Rules, rulesOf } from "./settings/setting.js";

export function settingNames(command: Command): string[] {
  return Object.keys(schemas[command].shape);
}

export function schemaOf(command: Command, key: string): z.ZodType | undefined {
  const shape: Record<string, z.ZodType> = schemas[command].shape;
  return Object.hasOwn(shape, key) ? shape[key] : undefined;
}

/** The rules that a setting declares. `compare` passes its settings on to `train`, and so has the same rules. */
export const rulesFor = (command: Command, key: string): Rules =>
  rulesOf(schemaOf(command === "compare" ? "train" : command, key));

/** The entries that are set, and, if a command is named, that it takes. */
export function given(values: object, command?: Command): JsonObject {
  return Object.fromEntries(
    Object.entries(values).filter(([key, value]) => value !== undefined && (!command || schemaOf(command, key))),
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

export function refuseIfAny(problems: readonly Wording[]): void {
  if (problems.length === 0) return;
  const heading = problems.length > 1 ? [`The settings have ${problems.length} problems:`] : [];
  throw new UserError(joined([...heading, ...problems], "\n- "), { code: "BAD_OPTION" });
}

/** Puts a value in the schema's form: one of TRL's special values becomes ours, and a lone item becomes a list of one. */
export function normalised(command: Command, key: string, value: unknown): unknown {
  const [field, { aliases = {} }] = [schemaOf(command, key), rulesFor(command, key)];
  if (Object.hasOwn(aliases, String(value))) return aliases[String(value)];
  return field && !field.safeParse(value).success && field.safeParse([value]).success ? [value] : value;
}

/** What is wrong with each of the values that are given. */
export function problemsOf(command: Command, values: JsonObject): Wording[] {
  return Object.entries(given(values)).flatMap(([key, value]): Wording[] => {
    const field = schemaOf(command, key);
    if (!field) return [`Unknown setting "${key}" for ${command}.${suggestion(key, settingNames(command))}`];
    const issue = field.safeParse(normalised(command, key, value)).error?.issues[0];
    if (!issue) return [];
    const shown = inspect(value, { maxStringLength: 200, maxArrayLength: 8, breakLength: Infinity });
    return [phrase`${option(key)} cannot be ${shown}. ${issue.message}.`];
  });
}

/** Whether the command takes this value for the setting. */
export function takes(command: Command, key: string, value: unknown): boolean {
  return problemsOf(command, { [key]: value }).length === 0;
}

/** Checks the options of a command and fills in the defaults. The `unneeded` ones may be left out though required. */
export function parseSettings<C extends Command>(command: C, options: object, unneeded: string[] = []): Settings<C> {
  const [values, settings, missing]: [JsonObject, JsonObject, Phrase[]] = [given(options), {}, []];
  let isSound = Object.keys(values).every((key) => schemaOf(command, key));
  for (const [key, field] of Object.entries<z.ZodType>(schemas[command].shape)) {
    const { success, data } = field.safeParse(key in values ? normalised(command, key, values[key]) : undefined);
    if (success) settings[key] = data;
    else if (key in values) isSound = false;
    else if (!unneeded.includes(key)) missing.push(phrase`${option(key)} is required.`);
  }
  refuseIfAny([...(isSound ? [] : problemsOf(command, values)), ...missing]);
  return given(settings) as Settings<C>;
}

/** A sentence for each of the user's own options that the other settings leave without effect. */
export function idleOptions(command: Command, options: object, settings: object): Phrase[] {
  return Object.keys(given(options)).flatMap((key) => {
    const reason = rulesFor(command, key)
      .idle?.map((why) => why(settings as JsonObject))
      .find(Boolean);
    return reason ? [phrase`${option(key)} has no effect ${reason}.`] : [];
  });
}
