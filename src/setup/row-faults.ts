/** What is wrong with a data set's rows, gathered while they are read and told once. */
import type { AnyRow, Task } from "../scoring/task.js";
import { messageOf, phraseOf, UserError } from "../util/errors.js";

/** A row that the task cannot use. A file that cannot be read, or a full disk, is no such thing and is never skipped. */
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

const MOST_REASONS = 3;

/** The rows that --bad-rows skip has left out of one source. */
export class SkippedRows {
  count = 0;
  /** Messages that differ only in the values that they quote are one reason. */
  private readonly reasons = new Map<string, { count: number; example: string }>();

  add(error: unknown, place: string): void {
    const example = messageOf(error).replace(/\s+/g, " ").replace(/\.$/, "");
    const kind = example
      .replace(place, "")
      .replace(/(;|: ['"[{\d]).*|'[^']*'|\S*\/\S*|\d+/g, "")
      .slice(0, 60);
    const reason = this.reasons.get(kind) ?? { count: 0, example: example.slice(0, place.length + 300) };
    this.reasons.set(kind, reason);
    reason.count++;
    this.count++;
  }

  /** The commonest reasons, each with its first row. */
  get why(): string {
    const reasons = [...this.reasons.values()].sort((a, b) => b.count - a.count);
    const lines = reasons.slice(0, MOST_REASONS).map(({ count, example }) => `\n  ${count} like ${example}`);
    const others = reasons.slice(MOST_REASONS).reduce((total, { count }) => total + count, 0);
    return lines.join("") + (others > 0 ? `\n  ${others} for other reasons` : "");
  }
}

/** The fields that the task's prompt asks this row for in vain. */
export function missingFields(task: Task, row: AnyRow): string[] {
  const missing: string[] = [];
  const get = (target: AnyRow, key: string | symbol): unknown => {
    if (typeof key === "string" && !(key in target) && key !== "toJSON") missing.push(key);
    return Reflect.get(target, key);
  };
  try {
    task.prompt(new Proxy(row, { get }));
  } catch {
    // Some rows cannot stand behind a proxy. A prompt that fails by itself is reported where it is made.
  }
  return missing;
}

/** Watching a prompt costs a second call, so only the first rows are watched. */
const WATCHED_ROWS = 100;

/** Finds the fields that a prompt reads and no row has, which a default or a `join` would otherwise hide. */
export class UnknownFields {
  readonly names = new Set<string>();
  private readonly known = new Set<string>();
  private watched = 0;

  see(task: Task, row: AnyRow): void {
    if (typeof row !== "object" || row === null) return;
    if (this.watched++ < WATCHED_ROWS) {
      for (const name of Object.getOwnPropertyNames(row)) this.known.add(name);
      for (const name of missingFields(task, row)) if (!this.known.has(name)) this.names.add(name);
    }
    for (const name of this.names) if (name in row) this.names.delete(name);
  }
}
