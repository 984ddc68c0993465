/** Notices a reward that reads a field which is not there, such as `row.answr`, and so compares with undefined. */
import { isObject } from "../../data/row.js";
import type { Sample } from "../task.js";

export interface StrayRead {
  /** The sample's position in the list that was watched. */
  position: number;
  of: "row" | "sample";
  field: string;
}

/** What JSON.stringify, await, console.log and their like ask of any object. */
const PROBES = new Set(["toJSON", "then", "href", "length"]);

/** Calls that overlap may share a row or a sample. The first sets its trap, and the last takes it away. */
const watched = new WeakMap<object, { prototype: object | null; watchers: number }>();

/**
 * Reports such reads until it is disposed. The trap is put in each object's prototype, which only a read of a missing
 * field reaches. A proxy in the object's own place would have another identity, and could not be cloned.
 */
export function watchReads(samples: readonly Sample[], report: (read: StrayRead) => void): Disposable {
  const own = new Set<object>();
  function watch(value: unknown, of: StrayRead["of"], position: number): void {
    if (!isObject(value) || own.has(value)) return;
    own.add(value);
    const entry = watched.get(value) ?? { prototype: Reflect.getPrototypeOf(value), watchers: 0 };
    watched.set(value, entry);
    if (entry.watchers++ > 0) return;
    const get = (target: object, field: string | symbol, receiver: unknown): unknown => {
      if (typeof field === "string" && !(field in target) && !PROBES.has(field)) report({ position, of, field });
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
