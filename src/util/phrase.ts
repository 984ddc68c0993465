/**
 * The text of an error, a note or a warning, with the options that it names kept as data. The library spells them as
 * `maxSteps`, and the command as --max-steps:
 *
 *     throw new UserError(phrase`Raise ${option("maxSteps")}, or pass ${option("resume", true)}.`);
 */
import { kebabCase } from "change-case";

/** An option's name in camelCase, and a value if the text gives it one. */
export interface NamedOption {
  key: string;
  value?: unknown;
}

const valueText = (value: unknown): string => (typeof value === "string" ? value : JSON.stringify(value));

/** A number belongs to the word before it, as in adam-beta1, but a count of bits is a word, as in load-in-4bit. */
const hyphenated = (key: string): string => kebabCase(key).replace(/(?<=[a-z])\d+bit$/, "-$&");

export const flagName = (key: string): string => `--${hyphenated(key)}`;

/** An option's name as a recipe spells it. */
export const recipeKey = (key: string): string => hyphenated(key).replaceAll("-", "_");

function asFlag({ key, value }: NamedOption): string {
  if (value === false) return `--no-${hyphenated(key)}`;
  if (value === undefined || value === true) return flagName(key);
  const text = Array.isArray(value) ? value.map(valueText).join(",") : valueText(value);
  return `${flagName(key)} ${typeof value === "string" && /\s/.test(text) ? JSON.stringify(text) : text}`;
}

function asOption({ key, value }: NamedOption): string {
  return value === undefined ? `\`${key}\`` : `\`${key}: ${JSON.stringify(value)}\``;
}

export class Phrase {
  constructor(readonly parts: readonly (string | NamedOption)[]) {}

  get options(): NamedOption[] {
    return this.parts.filter((part) => typeof part !== "string");
  }

  /** The text as the command prints it. */
  withFlags(): string {
    return this.parts.map((part) => (typeof part === "string" ? part : asFlag(part))).join("");
  }

  /** The text as the library gives it. */
  toString(): string {
    return this.parts.map((part) => (typeof part === "string" ? part : asOption(part))).join("");
  }
}

/** Plain text will do wherever a phrase names no option. */
export type Wording = string | Phrase;

const partsOf = (value: unknown): Phrase["parts"] => (value instanceof Phrase ? value.parts : [String(value)]);

export function option(key: string, value?: unknown): Phrase {
  return new Phrase([value === undefined ? { key } : { key, value }]);
}

/** A template whose values may be phrases. Where it goes on in the next line of source, the break becomes one space. */
export function phrase(strings: TemplateStringsArray, ...values: unknown[]): Phrase {
  const unwrapped = (text: string, i: number): string =>
    strings.raw[i]?.includes("\n") ? text.replace(/\n +/g, " ") : text;
  return new Phrase(
    strings.flatMap((text, i) => [unwrapped(text, i), ...(i < values.length ? partsOf(values[i]) : [])]),
  );
}

export function joined(items: readonly Wording[], separator: string): Phrase {
  return new Phrase(items.flatMap((item, i) => [...(i > 0 ? [separator] : []), ...partsOf(item)]));
}
