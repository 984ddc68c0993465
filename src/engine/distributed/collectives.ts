/** The functions of native/distributed, which is built when ranks first need it. */
import { createRequire } from "node:module";
import { setTimeout as sleep } from "node:timers/promises";
import { blame, messageOf } from "../../util/errors.js";
import type { Notify } from "../../util/events.js";
import { compileCollectives } from "../runtime/compile.js";
import { type Engine, loadedLibtorch } from "../runtime/engine.js";

/** A function that returns undefined until its work is done, and throws if the work failed. */
export type Poll<T> = () => T | undefined;

export interface Collectives {
  /** Opens the store for the life of the process. `listener` is a socket that already listens, or the one address to listen on. */
  openStore(host: string, port: number, isHost: boolean, timeoutMs: number, listener?: number | string): Poll<true>;
  /** Sets a key, then reads others. A missing key reads as empty. */
  exchange(key: string, value: string, keys: string[]): Poll<string[]>;
  joinGloo(name: string, rank: number, size: number, address?: string): Poll<true>;
  joinNccl(name: string, device: string): Poll<true>;
  /** Gathers every rank's bytes. All ranks must pass the same number of them. */
  gather(bytes: Uint8Array): Poll<Buffer[]>;
  /** Polls the sum that the operator grpo_ma_ranks::start_sum began. */
  pollSum: Poll<true>;
  /** Leaves the groups. Those with work under way are abandoned, since closing them would wait for it. */
  leave(isIdle: boolean): void;
}

export async function loadCollectives(engine: Engine, notify: Notify): Promise<Collectives> {
  const path = await compileCollectives(await loadedLibtorch(), engine.device !== "cpu", notify);
  return blame("Cannot load the collectives", () => createRequire(import.meta.url)(path) as Collectives);
}

/** Polls often at first and then seldom, so that a short wait stays short and a long one costs nothing. */
export async function finished<T>(poll: Poll<T>, signal: AbortSignal): Promise<T> {
  const start = performance.now();
  for (;;) {
    signal.throwIfAborted();
    const result = poll();
    if (result !== undefined) return result;
    await sleep(Math.min(20, (performance.now() - start) / 20));
  }
}

/** Returns c10d's message without its place in the source, its advice and its last full stop. */
export function firstLine(error: unknown): string {
  return messageOf(error)
    .replace(/^\[[^\]]*\] /, "")
    .replace(/(\. This is typically|\.?\n).*|\.$/s, "");
}
