/** What is wrong with a data set's rows, gathered while they are read and told once. */
import { readFileSync } from "node:fs";
import { inspect } from "node:util";
import { suggestion } from "../config/options.js";
import { mapColumns } from "../data/columns.js";
import { isObject, type MayBeAmbiguous, type SheetFault, type SourceRow } from "../data/row.js";
import type { LoadedTask } from "../scoring/loaded-task.js";
import type { TaskRow } from "../scoring/rewards/call.js";
import type { AnyRow, Task } from "../scoring/task.js";
import { messageOf, phraseOf, UserError } from "../util/errors.js";
import { type Notify, note } from "../util/events.js";
import { joined, Phrase, phrase } from "../util/phrase.js";

const UNABRIDGED = { depth: null, maxArrayLength: null, maxStringLength: null };

type Checked = Omit<TaskRow, "images">;

/** A row that the task cannot use. A file that cannot be read, or a full disk, is another kind of error and is never skipped. */
export class BadRow extends UserError {}

export function throwBadRow(error: unknown): never {
  throw new BadRow(phraseOf(error), { cause: (error as Error).cause });
}

export function asBadRow<T>(work: () => T): T {
  try {
    return work();
  } catch (error) {
    return throwBadRow(error);
  }
}

/** Refuses a row of totals, and a faulty cell that the task may use. A Python reward is given every column. */
export function refuseSheetFaults(
  faults: SheetFault[],
  { task, row, messages, place }: Checked,
  hasPython = false,
): void {
  const isBuiltIn = task.origin === "built-in";
  const isUsed = (cell: string): boolean => hasPython || inspect([row, messages], UNABRIDGED).includes(cell);
  const fault = faults.find(
    ({ cell, isSoundText }) => cell === undefined || ((isBuiltIn || !isSoundText) && isUsed(cell)),
  );
  if (fault) throw new BadRow(`${place}: ${fault.reason}.`);
}

/** Refuses an ambiguous row, unless a row of its file settles it. A file is searched once, when it first has such a row. */
export class Ambiguities {
  private readonly isSettled = new WeakMap<object, Promise<boolean>>();

  /** Returns undefined for a row that is not ambiguous. */
  settle({ task, row, place }: Checked, reread: SourceRow["reread"], columns = {}): Promise<void> | undefined {
    const { ambiguity }: MayBeAmbiguous = task.origin === "built-in" ? row : {};
    if (!ambiguity) return undefined;
    const search = async (): Promise<boolean> => {
      for await (const { data } of reread?.() ?? []) {
        try {
          if (ambiguity.isSettledBy(mapColumns(data, columns))) return true;
        } catch {
          // A row that lacks the mapped columns settles nothing, and is reported in its own turn.
        }
      }
      return false;
    };
    const found = this.isSettled.get(reread ?? this) ?? search();
    this.isSettled.set(reread ?? this, found);
    return found.then((isSettled) => {
      if (!isSettled) throw new BadRow(`${place}: ${ambiguity.reason}`);
    });
  }
}

const MOST_REASONS = 3;

/** An error's message on one line, with each stretch of text cut to `most` characters. */
function briefly(error: unknown, most: number): Phrase {
  const { parts } = phraseOf(error);
  const shortened = (text: string, i: number): string =>
    (i === parts.length - 1 ? text.replace(/\.$/, "") : text).replace(/\s+/g, " ").slice(0, most);
  return new Phrase(parts.map((part, i) => (typeof part === "string" ? shortened(part, i) : part)));
}

/** The rows that --bad-rows skip has left out of one source. */
export class SkippedRows {
  count = 0;
  /** Messages that differ only in the values that they quote are one reason. */
  private readonly reasons = new Map<string, { count: number; example: Phrase }>();

  add(error: unknown, place: string): void {
    const kind = messageOf(error)
      .replace(/\s+/g, " ")
      .replace(place, "")
      .replace(/(;|: ['"[{\d]).*|'[^']*'|\S*\/\S*|\d+/g, "")
      .slice(0, 60);
    const reason = this.reasons.get(kind) ?? { count: 0, example: briefly(error, place.length + 300) };
    this.reasons.set(kind, reason);
    reason.count++;
    this.count++;
  }

  /** The commonest reasons, each with its first row. */
  get why(): Phrase {
    const reasons = [...this.reasons.values()].sort((a, b) => b.count - a.count);
    const lines = reasons.slice(0, MOST_REASONS).map(({ count, example }) => phrase`\n  ${count} like ${example}`);
    const others = reasons.slice(MOST_REASONS).reduce((total, { count }) => total + count, 0);
    return joined([...lines, others > 0 ? `\n  ${others} for other reasons` : ""], "");
  }
}

/** The fields that the task's prompt reads and this row does not have. */
export function missingFields(task: Task, row: AnyRow): string[] {
  const missing: string[] = [];
  const get = (target: AnyRow, key: string | symbol): unknown => {
    if (typeof key === "string" && !(key in target) && key !== "toJSON") missing.push(key);
    return Reflect.get(target, key);
  };
  try {
    task.prompt?.(new Proxy(row, { get }));
  } catch {
    // Some rows cannot stand behind a proxy. A prompt that fails by itself is reported where it is made.
  }
  return missing;
}

/** Watching a prompt costs a second call, so only the first rows are watched. */
const WATCHED_ROWS = 100;

/** Whether the task's code allows for a missing field: by its schema, a default, a condition or `?.`. */
function allowsAbsence({ task, origin, name }: LoadedTask, field: string): boolean {
  const { shape = {} } = (task.schema ?? {}) as { shape?: object };
  const code = `${task.prompt}${origin === "module" ? readFileSync(name, "utf8") : ""}`;
  const word = `\\b${field.replace(/\W/g, "\\$&")}\\b`;
  const guarded = `${word}["'\\]]*\\s*(\\?|\\|\\||&&|[!=]==? *(undefined|null))|[{,]\\s*${word}\\s*=[^=>]|(if \\(|!|typeof )[\\w.]*${word}`;
  return field in shape || new RegExp(guarded).test(code);
}

/** Finds the fields that a prompt reads and no row has. A `join` would hide that, and leave a gap in every prompt. */
export class UnknownFields {
  /** The task that reads each such field. */
  private readonly readers = new Map<string, LoadedTask>();
  private readonly known = new Set<string>();
  private watched = 0;

  see(task: LoadedTask, row: AnyRow): void {
    if (!isObject(row)) return;
    if (this.watched++ < WATCHED_ROWS) {
      for (const name of Object.getOwnPropertyNames(row)) this.known.add(name);
      for (const name of missingFields(task.task, row)) if (!this.known.has(name)) this.readers.set(name, task);
    }
    for (const name of this.readers.keys()) if (name in row) this.readers.delete(name);
  }

  /** Call this after the last row. It throws, unless the task allows for the field's absence and the name is no misspelling. */
  check(notify: Notify): void {
    for (const [name, task] of this.readers) {
      const fault = `The task's prompt reads "${name}", which no row has`;
      const meant = this.known.size > 0 ? suggestion(name, [...this.known]) : "";
      if (meant || !allowsAbsence(task, name)) {
        const fields = [...this.known].slice(0, 12).join(", ") || "none";
        throw new UserError(
          `${fault}. The fields are ${fields}.${meant} If the field is optional, test "${name}" in row first.`,
        );
      }
      notify(note(`${fault}, so it does without.`));
    }
  }
}
