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

/**
 * Reports such reads until it is disposed. The trap is put in each object's prototype, which only a read of a missing
 * field reaches. A proxy in the object's own place would have another identity, and could not be cloned.
 */
export function watchReads(samples: readonly Sample[], report: (read: StrayRead) => void): Disposable {
  const prototypes = new Map<object, object | null>();
  function watch(value: unknown, of: StrayRead["of"], position: number): void {
    if (!isObject(value) || prototypes.has(value)) return;
    const get = (target: object, field: string | symbol, receiver: unknown): unknown => {
      if (typeof field === "string" && !(field in target) && !PROBES.has(field)) report({ position, of, field });
      return Reflect.get(target, field, receiver);
    };
    const prototype = Reflect.getPrototypeOf(value);
    prototypes.set(value, prototype);
    Reflect.setPrototypeOf(value, new Proxy(Object.create(prototype), { get }));
  }
  for (const [position, sample] of samples.entries()) {
    watch(sample.row, "row", position);
    watch(sample, "sample", position);
  }
  return {
    [Symbol.dispose](): void {
      for (const [value, prototype] of prototypes) Reflect.setPrototypeOf(value, prototype);
    },
  };
}
