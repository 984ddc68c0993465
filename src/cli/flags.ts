/** Turns the schema into flags. Values are only converted here; the library checks them. */
import { InvalidArgumentError, Option } from "commander";
import { z } from "zod";
import { schemaOf, takes } from "../config/options.js";
import { type Command, schemas, TOPICS } from "../config/schema.js";
import { must } from "../util/errors.js";
import { flagName } from "../util/phrase.js";

type Field = z.core.JSONSchema.JSONSchema;

function convert(text: string, field: Field): unknown {
  const type = (field.anyOf?.[0] ?? field).type;
  const isNumber = (type === "integer" || type === "number") && text.trim() !== "" && !Number.isNaN(Number(text));
  return isNumber ? Number(text) : text;
}

function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    throw new InvalidArgumentError(`Write it as JSON inside single quotes, such as '{"enable_thinking": false}'.`);
  }
}

function flagsFor(command: Command, key: string, field: Field): Option[] {
  if (field.flag === "none") return [];
  const flag = flagName(key);
  const hasDefault = field.default !== undefined && String(field.default) !== "";
  const help = `${field.description}${hasDefault ? ` (default: ${field.default})` : ""}`;
  if (field.type === "boolean") {
    const [on, off] = [new Option(flag, help), new Option(`--no-${flag.slice(2)}`, `Turn ${flag} off`)];
    return [on, off.hideHelp(field.default === false)];
  }
  if (field.flag === "repeated") {
    const append = (text: string, before?: string | string[]): string | string[] =>
      before ? [before, text].flat() : text;
    return [new Option(`${flag} <text>`, help).argParser(append)];
  }
  if (field.flag === "pairs") {
    const add = (text: string, before: object = {}): object => {
      const [, name, value] = text.match(/^([^=]+)=(.*)$/s) ?? [];
      if (!name) throw new InvalidArgumentError("Write it as NAME=VALUE.");
      return { ...before, [name.trim()]: value };
    };
    return [new Option(`${flag} <name=text>`, help).argParser(add)];
  }
  if (field.flag === "json") return [new Option(`${flag} <json>`, help).argParser(parseJson)];
  if (field.type === "array") {
    const items = (text: string): unknown[] =>
      text.split(",").map((item) => convert(item.trim(), field.items as Field));
    const append = (text: string, before: unknown[] = []): unknown[] => [...before, ...items(text)];
    return [new Option(`${flag} <a,b,…>`, help).argParser(append)];
  }
  const value = field.enum?.join("|") ?? (field.type === "string" ? "text" : "n");
  // The help's first column is as wide as its widest flag.
  const [term, more] = value.length > 30 ? ["text", `. One of ${field.enum?.join(", ")}`] : [value, ""];
  // For `compare`, a flag of one value may list several, as in --learning-rate 1e-5,3e-5.
  const parse = (text: string): unknown =>
    command === "compare" && text.includes(",") && !takes(command, key, text)
      ? text.split(",").map((item) => convert(item.trim(), field))
      : convert(text, field);
  return [new Option(`${flag} <${term}>`, help + more).argParser(parse)];
}

/** Whether each use of the flag adds to its value, where another flag's last use replaces it. */
export function gathers(command: Command, key: string): boolean {
  const field = z.toJSONSchema(must(schemaOf(command, key)));
  return (
    field.flag === "repeated" || field.flag === "pairs" || (field.anyOf ?? [field]).some(({ type }) => type === "array")
  );
}

/** The settings that --help lists first, since most runs need no others. */
const COMMON =
  `model task data out resume evalData maxSteps learningRate promptsPerStep numGenerations thoughts answers tags
  maxThoughtTokens maxAnswerTokens`.split(/\s+/);
export const COMMON_GROUP = "Common options:";

/** A setting of no topic belongs to its command alone, so it is among that command's common ones. */
function groupOf(key: string): string {
  const topic = Object.keys(TOPICS).find((name) => key in (TOPICS[name] ?? {}));
  return topic && !COMMON.includes(key) ? `${topic}:` : COMMON_GROUP;
}

/** A command's flags in the order of its help: the common ones, and then the others by topic. */
export function flagsOf(command: Command): Option[] {
  const fields = z.toJSONSchema(schemas[command]).properties ?? {};
  const topical = Object.values(TOPICS).flatMap(Object.keys);
  const own = Object.keys(fields).filter((key) => !topical.includes(key));
  return [...new Set([...COMMON, ...own, ...topical])]
    .filter((key) => key in fields)
    .flatMap((key) => flagsFor(command, key, fields[key] as Field).map((flag) => flag.helpGroup(groupOf(key))));
}
