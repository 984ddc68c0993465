/**
 * Stops a reward that reads a field which is not there, such as `row.answr`. It would compare every answer with
 * undefined, and the run would train on the result. A field is optional, and may be read, if some rows have it, if the
 * task's schema declares it, or if the reward gives it a default.
 */
import { existsSync, readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { suggestion } from "../../config/options.js";
import { isObject } from "../../data/row.js";
import { UserError } from "../../util/errors.js";
import { rewardsOf, type Sample, type Task } from "../task.js";
import type { Response } from "./call.js";

export interface MissingRead {
  /** The sample's position in the list that was watched. */
  position: number;
  of: "row" | "sample";
  field: string;
  /** The file of the code that made the read, as a stack trace names it. */
  file: string;
}

/** The fields that JSON.stringify, await and console.log ask of any object. */
const PROBES = new Set(["toJSON", "then", "href", "length"]);

/** Calls that overlap may share a row or a sample. The first call sets its trap, and the last one removes it. */
const watched = new WeakMap<object, { prototype: object | null; watchers: number }>();

/** The file of the code that called `callee`. */
function callerOf(callee: (...args: never[]) => unknown): string {
  const trace = { stack: "" };
  Error.captureStackTrace(trace, callee);
  const [, file = ""] = /^\s*at (?:.*?\()?(.*):\d+:\d+\)?$/m.exec(trace.stack) ?? [];
  return file.startsWith("file:") ? fileURLToPath(file) : file;
}

/**
 * Reports reads of missing fields until it is disposed. The trap is put in each object's prototype, which only such a
 * read reaches. A proxy in the object's own place would have another identity, and could not be cloned.
 */
export function watchReads(samples: readonly Sample[], report: (read: MissingRead) => void): Disposable {
  const own = new Set<object>();
  function watch(value: unknown, of: MissingRead["of"], position: number): void {
    if (!isObject(value) || own.has(value)) return;
    own.add(value);
    const entry = watched.get(value) ?? { prototype: Reflect.getPrototypeOf(value), watchers: 0 };
    watched.set(value, entry);
    if (entry.watchers++ > 0) return;
    const seen = new Set(PROBES);
    const get = (target: object, field: string | symbol, receiver: unknown): unknown => {
      if (typeof field === "string" && !(field in target) && !seen.has(field)) {
        seen.add(field);
        const file = callerOf(get);
        // Libraries probe the objects that they are given.
        if (!/^node:|\/node_modules\//.test(file)) report({ position, of, field, file });
      }
      return Reflect.get(target, field, receiver);
    };
    Reflect.setPrototypeOf(value, new Proxy(Object.create(entry.prototype), { get }));
  }
  for (const [position, sample] of samples.entries()) {
    watch(sample.row, "row", position);
    watch(sample, "sample", position);
  }
  return {
    [Symbol.dispose](): void {
      for (const value of own) {
        const entry = watched.get(value);
        if (entry && --entry.watchers === 0) Reflect.setPrototypeOf(value, entry.prototype);
      }
    },
  };
}

/** The source text in which a read stands: the task's rewards, and the file of the helper that they may have called. */
function sourceOf(task: Task, file: string): string {
  const text = existsSync(file) ? readFileSync(file, "utf8") : "";
  return [...Object.values(rewardsOf(task)), text].join("\n");
}

/**
 * How source text comes to read a field:
 *
 *     lookup   by a name that it computes, as in `row[answer]`, which misses whenever the model's answer is wrong
 *     default  with a value in its place: `row.hint ?? ""` or `{ hint = "" }`
 *     cache    to see whether it has stored the field there yet
 *     plain    in any other way
 */
function kindOfRead(source: string, field: string, answer: string): "lookup" | "default" | "cache" | "plain" {
  const name = field.replace(/[.*+?^${}()|[\]\\]/g, "\\$&");
  const has = (pattern: string): boolean => new RegExp(pattern).test(source);
  const access = `(\\.${name}\\b|\\[["']${name}["']\\])`;
  const isNamed = field !== "" && has(`\\brow(\\??\\.${name}\\b|\\[["']${name}["']\\])`);
  const isFromModel = answer.toLowerCase().includes(field.toLowerCase());
  const hasLookup = /\brow(\?\.)?\[(?!\s*["'][^"']*["']\s*\])/.test(source);
  const isComputed = hasLookup && !has(`[.{,"']\\s*(?=[A-Za-z_])${name}\\b`);
  if (!isNamed && (isFromModel || isComputed)) return "lookup";
  if (has(`${access}\\s*(\\?\\?|\\|\\|)?=[^=]`)) return "cache";
  return has(`${access}(\\?\\.\\w+(\\(\\))?)*\\s*\\?\\?|[{,]\\s*${name}\\s*=[^=>]`) ? "default" : "plain";
}

/** Throws unless the field is optional. Returns a warning if the reward's default stands in for it in every row. */
export function checkRead({ source, sample }: Response, { of, field, file }: MissingRead): string | undefined {
  const { task, optionalFields } = source.task;
  const { shape = {} } = (task.schema ?? {}) as { shape?: object };
  if (of === "row" ? optionalFields?.names.has(field) || field in shape : field === "state") return undefined;
  const kind = kindOfRead(sourceOf(task, file), field, sample.answer);
  if (kind === "lookup" || kind === "cache") return undefined;
  const fields = Object.keys(of === "row" ? source.row : sample);
  const read = /^\w+$/.test(field) ? `${of}.${field}` : `${of}[${JSON.stringify(field)}]`;
  const meant = fields.length > 0 ? suggestion(field, fields) : "";
  if (kind === "default" && !meant) return `A reward reads ${read}, which no ${of} has, so it uses its default.`;
  const where = of === "row" ? `neither the row at ${source.place} nor any other row of its data` : "no sample";
  const marks = `${meant ? "" : `give it a default with ${read} ?? …, or `}test ${JSON.stringify(field)} in ${of} first`;
  throw new UserError(
    `A reward reads ${read}, which ${where} has. The fields are ${fields.slice(0, 12).join(", ") || "none"}.${meant} ` +
      `If the field is optional, ${marks}.`,
    { code: "REWARD_FAILED" },
  );
}
