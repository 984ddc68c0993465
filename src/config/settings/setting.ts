/** How a setting is declared: its kind of value, its help, and the rules that other code would otherwise list by name. */
import { z } from "zod";
import type { JsonObject } from "../../util/files.js";
import { option, type Phrase, phrase, type Wording } from "../../util/phrase.js";

/**
 * Which commands take a setting from the run that their model comes from:
 *
 *     form   every command, since the model has learnt to respond in this form
 *     use    `eval`, `generate` and `loadModel`
 *     task   the same three, unless they are given another task
 *     rows   `eval`, when it reads the run's own rows again
 */
export type Inheritance = "form" | "use" | "task" | "rows";

/**
 * Says why a setting has no effect, as in "with --no-think", or gives a falsy value if it has one. `settings` have their
 * defaults and lack what the command does not take.
 */
export type Idleness = (settings: JsonObject) => Wording | false | undefined;

export interface Rules {
  /** How the flag takes a value that is no plain one, or "none" if the setting has no flag. */
  flag?: "repeated" | "pairs" | "json" | "none";
  /** Set if the setting may change when a run is resumed. */
  mayChange?: true;
  /** Set if ranks may have different values. */
  perRank?: true;
  /** Set if the value names files, which are found again when a run's project is moved. */
  isPath?: true;
  inherit?: Inheritance[];
  /** A setting with no effect gets a warning and no error, since a recipe may serve several commands. */
  idle?: Idleness[];
  /** Values of TRL's that mean one of ours. Undefined stands for the default. */
  aliases?: Record<string, unknown>;
}

const declared = new WeakMap<z.ZodType, Rules>();

export function setting<Field extends z.ZodType>(field: Field, help: string, rules: Rules = {}): Field {
  const described = field.meta({ ...field.meta(), description: help, ...(rules.flag && { flag: rules.flag }) });
  declared.set(described, rules);
  return described;
}

export const rulesOf = (field: z.ZodType | undefined): Rules => (field && declared.get(field)) ?? {};

/** The setting has no effect when `key` has this value. */
export function idleWith(key: string, value: unknown): (settings: JsonObject) => Phrase | false {
  return (settings) => settings[key] === value && phrase`with ${option(key, value)}`;
}

/** The setting is about thoughts, and responses have none. `hasOneSection` is set where the task decided that, and not the user. */
export const withNoThought: Idleness = (settings) =>
  settings.hasOneSection ? "on this task, whose responses have only one part" : idleWith("think", false)(settings);

/** The setting has an effect only when `key` has this value. */
export function needs(key: string, value: unknown): Idleness {
  return (settings) => key in settings && settings[key] !== value && phrase`without ${option(key, value)}`;
}

/** The setting has no effect when `key` is given at all. */
export function idleBeside(key: string): Idleness {
  return (settings) => settings[key] !== undefined && phrase`with ${option(key)}`;
}

export const text = z.string().min(1);
export const whole = (least: number): z.ZodInt => z.int().min(least);
export const positive = z.number().positive();
export const fromZero = z.number().min(0);
export const fraction = z.number().min(0).lt(1);
export const oneOrMore = z.union([text, z.array(text).min(1)]);
export const on = z.boolean().default(true);
export const off = z.boolean().default(false);
