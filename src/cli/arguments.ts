/** From a command line to a command's options, with all of its mistakes named at once. */
import { snakeCase } from "change-case";
import type { Command as Parser } from "commander";
import { problemsOf, refuseIfAny, schemaOf, suggestion } from "../config/options.js";
import { readRecipe } from "../config/recipe.js";
import type { Command } from "../config/schema.js";
import { isTrlKey, RENAMED } from "../config/trl-keys.js";
import { type Notify, warning } from "../util/events.js";
import type { JsonObject } from "../util/files.js";
import { flagName } from "../util/phrase.js";
import { flagsOf, gathers } from "./flags.js";

function unknownFlag(flag: string, known: readonly string[]): string {
  const key = snakeCase(flag);
  const renamed = RENAMED.get(key);
  const hint = isTrlKey(key)
    ? ` TRL's ${key} is understood in a recipe file.`
    : suggestion(renamed ?? flag, known, (name) => name);
  return `unknown option '${flag}'.${hint}`;
}

/** Gives the parser the command's flags, and returns a function that reads the options once it has parsed them. */
export function addFlags(parser: Parser, command: Command): (notify: Notify) => JsonObject {
  const counts = new Map<string, number>();
  for (const flag of flagsOf(command)) {
    const key = flag.attributeName();
    parser.addOption(flag);
    parser.on(`option:${flag.name()}`, () => counts.set(key, (counts.get(key) ?? 0) + 1));
  }
  // Both say how many responses a prompt gets, so this flag replaces the `thoughts` of a recipe or of an earlier flag.
  parser.on("option:num-generations", () => parser.setOptionValue("thoughts", undefined));
  // The parser would stop at the first word that it does not know. This way it leaves them all in `args`.
  parser.allowUnknownOption().allowExcessArguments();

  return (notify) => {
    const flags = Object.fromEntries(Object.entries(parser.opts()).filter(([key]) => schemaOf(command, key)));
    const known = parser.options.flatMap(({ long, hidden }) => (long && !hidden ? [long] : []));
    const isFlag = (word: string): boolean => /^--?[a-z]/i.test(word);
    // The words after an unknown flag may be its values.
    const [argument, ...extra] = parser.args.filter((_, i) => !parser.args.slice(0, i + 1).some(isFlag));
    const problems = [
      ...parser.args.filter(isFlag).map((word) => unknownFlag(word.replace(/=.*/s, ""), known)),
      ...extra.map((word) => `too many arguments: '${word}' belongs to no flag.`),
    ];
    for (const [key, count] of counts) {
      if (count > 1 && !gathers(command, key))
        notify(warning(`${flagName(key)} is given ${count} times; only the last counts.`));
    }
    if (argument !== undefined && command !== "report") {
      return { ...readRecipe(argument, command, { flags, problems, notify }), ...flags };
    }
    if (problems.length > 0) refuseIfAny([...problems, ...(command === "compare" ? [] : problemsOf(command, flags))]);
    return command === "report" ? { folder: argument, ...flags } : flags;
  };
}
