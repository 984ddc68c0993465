/** Bridge calls block, so long work gives signals, progress and rewards their turn between them. */
import { setImmediate } from "node:timers/promises";
import pTimeout from "p-timeout";

export async function yieldToEventLoop(signal?: AbortSignal): Promise<void> {
  await setImmediate();
  signal?.throwIfAborted();
}

/** Stops waiting for work that does not watch the signal itself. */
export function unlessAborted<T>(work: Promise<T>, signal?: AbortSignal): Promise<T> {
  return pTimeout(work, { milliseconds: Infinity, signal });
}
