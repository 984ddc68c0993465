/** Reads a YAML or JSON file of settings, which may be ours or TRL's, and may serve several commands. */
import { isDeepStrictEqual } from "node:util";
import { camelCase, snakeCase } from "change-case";
import { type Notify, note, silent, warning } from "../util/events.js";
import { type JsonObject, jsonObject, parseYaml, readText } from "../util/files.js";
import { recipeKey, type Wording } from "../util/phrase.js";
import { given, problemsOf, refuseIfAny, schemaOf, settingNames, suggestion, takes } from "./options.js";
import { type Command, schemas } from "./schema.js";
import { isTrlKey, RENAMED, TRANSLATED } from "./trl-keys.js";
import { Translation, unquoted } from "./trl-recipe.js";

/** Gives each setting its own name, however it was spelled, and sets TRL's own keys apart. Null becomes undefined. */
export function respell(settings: JsonObject): { values: JsonObject; trl: JsonObject; problems: string[] } {
  const commands = Object.keys(schemas) as Command[];
  const known = commands.flatMap(settingNames);
  const [values, trl, problems]: [JsonObject, JsonObject, string[]] = [{}, {}, []];
  for (const [written, value] of Object.entries(settings)) {
    const snake = snakeCase(written);
    // A saved TRL config has null under the old name of a setting, beside the value under its new one.
    if (value === null && RENAMED.has(snake)) continue;
    const key = RENAMED.get(snake) ?? camelCase(written, { mergeAmbiguousCharacters: true });
    if (known.includes(key)) {
      const fits = commands.some((command) => schemaOf(command, key) && takes(command, key, value));
      if (key in values) problems.push(`"${written}" is set twice, under two spellings.`);
      values[key] = (fits ? value : unquoted(value)) ?? undefined;
    } else if (isTrlKey(snake)) trl[snake] = value ?? undefined;
    else {
      const spelled = /[a-z][A-Z]/.test(written) ? known : known.map(recipeKey);
      problems.push(
        `unknown setting "${written}".${suggestion(written, [...spelled, ...RENAMED.keys(), ...TRANSLATED])}`,
      );
    }
  }
  return { values, trl: given(trl), problems };
}

/**
 * A recipe as the commands that use a model read it. A training recipe's `data` is what the model has seen, so its
 * held-out rows are the ones to take. Its `out` is the run's folder, unless it is named as the file that `eval` writes.
 */
function takenBy(command: Command, recipe: JsonObject): JsonObject {
  if (!["eval", "generate", "score"].includes(command)) return given(recipe, command);
  const { out, validationSplit, data, evalData, ...others } = recipe;
  const isFile = /\.jsonl$/i.test(String(out));
  const values = { ...others, out: isFile ? out : undefined };
  if (evalData && recipe.split !== "train") {
    const [first] = typeof evalData === "object" ? Object.values(evalData) : [evalData];
    return given({ ...values, data: String(first).replace(/^[\w-]+=/, "") }, command);
  }
  const trains =
    (out && !isFile) || Object.keys(given(others)).some((key) => !schemaOf("eval", key) && schemaOf("train", key));
  const isApart = command === "eval" && (validationSplit || (trains && data));
  return given({ ...values, ...(isApart ? { trainingRecipe: { data, validationSplit } } : { data }) }, command);
}

/** One file can serve several commands, so it is no mistake that `eval` leaves a setting of training. */
function noteUnused(values: JsonObject, command: Command, path: string, notify: Notify): void {
  const taken = takenBy(command, values);
  const unused = Object.keys(values).filter((key) =>
    isDeepStrictEqual(takenBy(command, { ...values, [key]: undefined }), taken),
  );
  if (unused.length === 0) return;
  const message = `${command} does not use these settings of ${path}: ${unused.map(recipeKey).join(", ")}.`;
  notify(unused.every((key) => schemaOf("train", key)) ? note(message) : warning(message));
}

/** What the command line holds beside a recipe. */
export interface CommandLine {
  flags?: JsonObject;
  /** What is already known to be wrong with the flags. */
  problems?: Wording[];
  notify?: Notify;
}

/** Gives those of the recipe's settings that the command takes. A flag wins over the key of TRL's that would set it. */
export function readRecipe(path: string, command: Command, line: CommandLine = {}): JsonObject {
  const { flags = {}, notify = silent } = line;
  const text = readText(path);
  // Text from a web page may have no-break spaces, about which YAML's own errors would only puzzle.
  const odd = text.split("\n").findIndex((line) => /^[\s-]*[\w-]*:?\u00a0/.test(line));
  if (odd >= 0) refuseIfAny([`${path}, line ${odd + 1} has a no-break space. Type a plain space there.`]);
  const written = respell(parseYaml(text, jsonObject, path));
  const { values, notes, problems } = new Translation(written.trl, written.values, flags, command);
  // The split decides whether the recipe's `data` or its `evalData` is taken.
  const split = given({ split: flags.split });
  const settings = takenBy(command, { ...values, ...split });
  const all = [...[...written.problems, ...problems].map((problem) => `${path}: ${problem}`), ...(line.problems ?? [])];
  // Wrong values are listed too, or the user would see them only on the next launch. A comparison's arms check their own.
  if (all.length > 0 && command !== "compare") all.push(...problemsOf(command, { ...settings, ...flags }));
  refuseIfAny(all);
  if (notes.length > 0) notify(note([`Reading ${path} as TRL's:`, ...notes].join("\n- ")));
  noteUnused({ ...given(written.values), ...split }, command, path, notify);
  return settings;
}
