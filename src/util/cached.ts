import { must } from "./errors.js";

/** Computes each key's value once, and keeps them all. */
export function cached<Key, Value>(compute: (key: Key) => Value): (key: Key) => Value {
  const known = new Map<Key, Value>();
  return (key) => known.get(key) ?? must(known.set(key, compute(key)).get(key));
}
