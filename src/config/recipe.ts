import { isDeepStrictEqual } from "node:util";
import { camelCase, snakeCase } from "change-case";
import { type Notify, silent } from "../util/events.js";
import { type JsonObject, jsonObject, parseYaml, readText } from "../util/files.js";
import { withHeldOutRows } from "./held-out-recipe.js";
import { given, problemsOf, readings, refuseIfAny, schemaOf, settingNames, suggestion } from "./resolve.js";
import { type Command, schemas } from "./schema.js";
import { isTrlKey, RENAMED, TRANSLATED } from "./trl-keys.js";
import { Translation } from "./trl-recipe.js";

/** Gives each setting its own name, however it was spelled, and sets TRL's own keys apart. Null becomes undefined. */
export function respell(settings: JsonObject): { values: JsonObject; trl: JsonObject; problems: string[] } {
  const known = (Object.keys(schemas) as Command[]).flatMap(settingNames);
  const [values, trl, problems]: [JsonObject, JsonObject, string[]] = [{}, {}, []];
  for (const [written, value] of Object.entries(settings)) {
    const snake = snakeCase(written);
    // A saved TRL config has null under the old name of a setting, beside the value under its new one.
    if (value === null && RENAMED.has(snake)) continue;
    const key = RENAMED.get(snake) ?? camelCase(written, { mergeAmbiguousCharacters: true });
    if (known.includes(key)) {
      if (key in values) problems.push(`"${written}" is set twice, under two spellings.`);
      values[key] = value ?? undefined;
    } else if (isTrlKey(snake)) trl[snake] = value ?? undefined;
    else {
      const spelled = /[a-z][A-Z]/.test(written) ? known : known.map((name) => snakeCase(name));
      problems.push(
        `unknown setting "${written}".${suggestion(written, [...spelled, ...RENAMED.keys(), ...TRANSLATED])}`,
      );
    }
  }
  return { values, trl: given(trl), problems };
}

const takenBy = (command: Command, values: JsonObject): JsonObject => given(withHeldOutRows(values, command), command);

/** One file can serve several commands, so it is no mistake that `eval` leaves a setting of training. */
function noteUnused(values: JsonObject, command: Command, path: string, notify: Notify): void {
  const taken = takenBy(command, values);
  const unused = Object.keys(values).filter((key) =>
    isDeepStrictEqual(takenBy(command, { ...values, [key]: undefined }), taken),
  );
  if (unused.length === 0) return;
  const message = `${command} does not use these settings of ${path}: ${unused.map((key) => snakeCase(key)).join(", ")}.`;
  notify({ type: unused.every((key) => schemaOf("train", key)) ? "note" : "warning", message });
}

/** What the command line holds beside a recipe. */
export interface Beside {
  flags?: JsonObject;
  /** What is already known to be wrong with the flags. */
  problems?: string[];
  notify?: Notify;
}

/** Reads a YAML or JSON file of settings, ours or TRL's, and gives those that the command takes. */
export function readRecipe(path: string, command: Command, beside: Beside = {}): JsonObject {
  const { flags = {}, notify = silent } = beside;
  // A recipe that was copied from a web page has no-break spaces, which YAML takes for a part of the key.
  const text = readText(path).replace(/^([\w-]+:)\u00a0/gm, "$1 ");
  const written = respell(parseYaml(text, jsonObject, path));
  const { values, notes, problems } = new Translation(written.trl, written.values, flags, command);
  const settings = readings(command, takenBy(command, values));
  const all = [...[...written.problems, ...problems].map((line) => `${path}: ${line}`), ...(beside.problems ?? [])];
  // The command itself would check the values only on the next launch. A comparison's may be lists, so its arms do.
  if (all.length > 0 && command !== "compare") all.push(...problemsOf(command, { ...settings, ...flags }));
  refuseIfAny(all);
  if (notes.length > 0) notify({ type: "note", message: [`Reading ${path} as TRL's:`, ...notes].join("\n- ") });
  noteUnused(given(written.values), command, path, notify);
  return settings;
}
