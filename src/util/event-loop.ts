/** Bridge calls block, so long work gives signals, progress and rewards their turn between them. */
import { setImmediate } from "node:timers/promises";
import pTimeout from "p-timeout";

/**
 * Reading a server's answer and sending the request that follows from it takes several turns of the event loop. With only
 * one turn between passes, a server that samples ahead would wait for several passes. An idle turn takes microseconds.
 */
const TURNS = 8;

export async function yieldToEventLoop(signal?: AbortSignal): Promise<void> {
  for (let turn = 0; turn < TURNS; turn++) await setImmediate();
  signal?.throwIfAborted();
}

/** Stops waiting for work that does not watch the signal itself. */
export function unlessAborted<T>(work: Promise<T>, signal?: AbortSignal): Promise<T> {
  return pTimeout(work, { milliseconds: Infinity, signal });
}
