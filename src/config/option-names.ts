/** Messages are written with flags, for the command. This puts the library's options in their place. */
import type { z } from "zod";
import { flagName } from "./resolve.js";
import { schemas } from "./schema.js";

const SETTINGS = new Map(
  Object.values(schemas)
    .flatMap(({ shape }) => Object.entries<z.ZodType>(shape))
    .map(([key, field]) => [flagName(key), { key, field }]),
);

/** An apostrophe follows a letter, and an opening quote does not. */
const QUOTED = /"(?:[^"\\\n]|\\.)*"|(?<!\w)'(?:[^'\\\n]|\\.)*'|`[^`\n]*`/g;
/** A flag stands as a word of its own, unlike the --out of `runs/--out` and `--out.csv`. The word after it may be its value. */
const FLAG = /(?<![^\s(])(--[a-z][a-z\d-]*)(?=[.,;:)]*(?:\s|$))(?: (\w+(?:\.\d+)?)(?=[.,;:)]*(?:\s|$)))?/g;
const SENTENCE = /(?:[^.\n]|\.(?!\s))+/g;

const settingOf = (flag: string): { key: string; field: z.ZodType } | undefined =>
  SETTINGS.get(flag) ?? SETTINGS.get(flag.replace(/^--no-/, "--"));

/** The same text with dots for what is not ours, so that positions hold. */
function masked(message: string, foreign: readonly string[]): string {
  const hide = (text: string): string => "·".repeat(text.length);
  const longestFirst = foreign.filter((text) => text.includes("--")).sort((a, b) => b.length - a.length);
  return longestFirst.reduce((rest, text) => rest.replaceAll(text, hide), message).replace(QUOTED, hide);
}

function asOption(flag: string, word: string | undefined, isAdvised: boolean): string | undefined {
  const setting = settingOf(flag);
  if (!setting) return undefined;
  const { key, field } = setting;
  const takes = (value: unknown): boolean => field.safeParse(value).success;
  const rest = word === undefined ? "" : ` ${word}`;
  if (!SETTINGS.has(flag)) return `\`${key}: false\`${rest}`;
  if (isAdvised && takes(true)) return `\`${key}: true\`${rest}`;
  if (word !== undefined && takes(Number(word))) return `\`${key}: ${word}\``;
  // Where any text would do, the next word is more likely the sentence's own.
  if (word !== undefined && takes(word) && !takes(`${word}x`)) return `\`${key}: "${word}"\``;
  return `\`${key}\`${rest}`;
}

/**
 * Turns `--max-steps` into `maxSteps`, and `--no-think` into `think: false`. It leaves alone what is in quotes, the
 * `foreign` texts, and a sentence with a flag that is not ours, since that is about another program's command line.
 */
export function withOptionNames(message: string, foreign: readonly string[] = []): string {
  if (!message.includes("--")) return message;
  let [result, done] = ["", 0];
  for (const { 0: sentence, index: start } of masked(message, foreign).matchAll(SENTENCE)) {
    const flags = [...sentence.matchAll(FLAG)];
    const options = flags.map(({ 1: flag = "", 2: word, index }) =>
      asOption(flag, word, /pass $/i.test(sentence.slice(Math.max(0, index - 5), index))),
    );
    if (options.includes(undefined)) continue;
    for (const [i, { 0: written, index }] of flags.entries()) {
      result += message.slice(done, start + index) + options[i];
      done = start + index + written.length;
    }
  }
  return result + message.slice(done);
}
