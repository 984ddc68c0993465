/** The lifetimes of tensors. A tensor belongs to the innermost open scope, or to an Owner; the garbage collector frees none. */
// Users of the library get this reference with our types, whatever `lib` they have set.
/// <reference lib="esnext.disposable" preserve="true" />
import { bridge, type Handle } from "./bridge.js";

export interface Owned extends Handle {
  home: Set<Owned> | undefined;
}

const open: Set<Owned>[] = [];

function move(tensor: Owned, home: Set<Owned> | undefined): void {
  tensor.home?.delete(tensor);
  tensor.home = home;
  home?.add(tensor);
}

function release(home: Set<Owned>): void {
  if (home.size > 0) bridge().free(Array.from(home, (tensor) => tensor.handle));
  home.clear();
}

/** Returns the tensors in a value, looking through arrays and plain objects. */
function tensorsIn(value: unknown): Owned[] {
  if (typeof value !== "object" || value === null) return [];
  if ("home" in value && "handle" in value) return [value as Owned];
  if (Array.isArray(value)) return value.flatMap(tensorsIn);
  return Object.getPrototypeOf(value) === Object.prototype ? Object.values(value).flatMap(tensorsIn) : [];
}

export function register(tensor: Owned): void {
  const home = open.at(-1);
  if (!home) {
    bridge().free([tensor.handle]);
    throw new Error("A tensor was made outside any scope, where nothing would free it.");
  }
  move(tensor, home);
}

export function free(tensor: Owned): void {
  move(tensor, undefined);
  bridge().free([tensor.handle]);
}

function within<T>(work: () => T, receiver: Set<Owned> | undefined): T {
  const home = new Set<Owned>();
  open.push(home);
  try {
    const result = work();
    if (result instanceof Promise) throw new Error("A scope must be synchronous.");
    if (receiver) for (const tensor of tensorsIn(result)) if (tensor.home === home) move(tensor, receiver);
    return result;
  } finally {
    open.pop();
    release(home);
  }
}

/** Frees every tensor that `work` makes, also on a throw, but hands those that it returns to the enclosing scope. */
export function scope<T>(work: () => T): T {
  return within(work, open.at(-1));
}

/** A scope in which autograd records nothing. */
export function noGrad<T>(work: () => T): T {
  const before = bridge().setGradMode(false);
  try {
    return scope(work);
  } finally {
    bridge().setGradMode(before);
  }
}

/** A scope whose returned tensors are freed together with `other`, by its scope or its owner. */
export function keepWith<T>(other: Owned, work: () => T): T {
  return within(work, other.home);
}

/** Holds tensors that outlive scopes, such as weights and caches. */
export class Owner implements Disposable {
  private readonly held = new Set<Owned>();

  /** A scope whose returned tensors become this owner's. */
  keep<T>(work: () => T): T {
    return within(work, this.held);
  }

  [Symbol.dispose](): void {
    release(this.held);
  }
}
