/** From a command line to a command's options, with all of its mistakes named at once. */
import { snakeCase } from "change-case";
import { Option, type Command as Parser } from "commander";
import { readRecipe } from "../config/recipe.js";
import { flagName, problemsOf, refuseIfAny, schemaOf, suggestion, takes } from "../config/resolve.js";
import type { Command } from "../config/schema.js";
import { isTrlKey, RENAMED } from "../config/trl-keys.js";
import type { Notify } from "../util/events.js";
import type { JsonObject } from "../util/files.js";
import { flagsOf, gathers } from "./flags.js";

function unknownFlag(flag: string, known: readonly string[]): string {
  const key = snakeCase(flag);
  const renamed = RENAMED.get(key);
  const hint = isTrlKey(key)
    ? ` TRL's ${key} is understood in a recipe file.`
    : suggestion(renamed ?? flag, known, (name) => name);
  return `unknown option '${flag}'.${hint}`;
}

/** For `compare`, a flag of one value may list several, as in --learning-rate 1e-5,3e-5. */
function withLists(flags: JsonObject): JsonObject {
  const listed = Object.entries(flags).map(([key, value]) => [
    key,
    typeof value === "string" && value.includes(",") && !takes("compare", key, value) ? value.split(",") : value,
  ]);
  return Object.fromEntries(listed);
}

export type OptionReader = (argument: string | undefined, flags: JsonObject, notify: Notify) => JsonObject;

/** Gives the parser the command's flags. `words` are the command line that it is about to read. */
export function addFlags(parser: Parser, command: Command, words: readonly string[]): OptionReader {
  const counts = new Map<string, number>();
  for (const flag of flagsOf(command)) {
    const key = flag.attributeName();
    parser.addOption(flag);
    parser.on(`option:${flag.name()}`, () => counts.set(key, (counts.get(key) ?? 0) + 1));
  }

  // The parser stops at the first flag that it does not know, so each of those becomes a hidden one, with any values.
  const unknown = new Set<string>();
  const known = (): string[] => parser.options.flatMap(({ long, hidden }) => (long && !hidden ? [long] : []));
  parser.parent?.hook("preSubcommand", (_, chosen) => {
    if (chosen !== parser) return;
    for (const word of new Set(words.flatMap((word) => word.match(/^--\w[\w-]*(?==|$)/) ?? []))) {
      if (word === "--help" || parser.options.some(({ long }) => long === word)) continue;
      parser
        .addOption(new Option(`${word} [values...]`).hideHelp())
        .on(`option:${word.slice(2)}`, () => unknown.add(word));
    }
  });

  return (argument, parsed, notify) => {
    const strays = [...unknown].map((flag) => new Option(flag).attributeName());
    const own = Object.entries(parsed).filter(([key]) => schemaOf(command, key) && !strays.includes(key));
    const flags = command === "compare" ? withLists(Object.fromEntries(own)) : Object.fromEntries(own);
    const problems = [...unknown].map((flag) => unknownFlag(flag, known()));
    for (const [key, count] of counts) {
      if (count > 1 && !gathers(command, key))
        notify({ type: "warning", message: `${flagName(key)} is given ${count} times; only the last counts.` });
    }
    if (argument !== undefined && command !== "report") {
      return { ...readRecipe(argument, command, { flags, problems, notify }), ...flags };
    }
    if (problems.length > 0) refuseIfAny([...problems, ...(command === "compare" ? [] : problemsOf(command, flags))]);
    return command === "report" ? { folder: argument, ...flags } : flags;
  };
}
