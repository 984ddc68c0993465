/**
 * Lets one process make a cached file or folder while the others wait, also across machines that share the cache.
 *
 * proper-lockfile works alike, but importing it installs signal handlers in the whole process. With them a signal no
 * longer ends a blocking call, and a caller whose `process.once("SIGINT")` came first is killed before it can save.
 */
import { randomUUID } from "node:crypto";
import { mkdirSync, readdirSync, renameSync, rmSync, statSync, utimesSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { Notify } from "./events.js";
import { note } from "./events.js";

const TOUCH_MS = 1000;
/** A claim that nobody has touched for this long belongs to a process that was killed. */
const STALE_MS = 20_000;

/** Makes a change to the file system. Returns false if another process got to the path first. */
function attempt(change: () => void): boolean {
  try {
    change();
    return true;
  } catch (error) {
    if (["EEXIST", "ENOENT", "ENOTEMPTY"].includes((error as NodeJS.ErrnoException).code ?? "")) return false;
    throw error;
  }
}

/** Removes unfinished attempts. Each is renamed first, so a process that still writes one loses all of it and not a part. */
function removeLeftovers(path: string): void {
  for (const name of readdirSync(dirname(path))) {
    if (!name.startsWith(`${basename(path)}.`) || !name.endsWith(".partial")) continue;
    const doomed = `${path}.${randomUUID()}.partial`;
    attempt(() => {
      renameSync(join(dirname(path), name), doomed);
      rmSync(doomed, { recursive: true, force: true });
    });
  }
}

/**
 * `make` must work under a name `${path}.*.partial` and then rename it. That keeps the result whole; the claim only
 * saves work, so it does no harm if two processes ever hold it.
 */
export async function makeOnce(
  path: string,
  isMade: () => boolean,
  make: () => Promise<void>,
  notify: Notify,
): Promise<void> {
  const claim = `${path}.claim`;
  const release = (): void => rmSync(claim, { recursive: true, force: true });
  const age = (): number => Math.abs(Date.now() - (statSync(claim, { throwIfNoEntry: false })?.mtimeMs ?? Date.now()));
  for (let turn = 0; !isMade(); turn++) {
    mkdirSync(dirname(path), { recursive: true });
    if (!attempt(() => mkdirSync(claim))) {
      if (turn === 20) notify(note(`Waiting for another process, which is making ${path}.`));
      if (age() > STALE_MS) release();
      await sleep(100);
      continue;
    }
    let touched = Date.now();
    let lapsed = false;
    const touch = (): void => {
      lapsed ||= Date.now() - touched > STALE_MS;
      touched = Date.now();
      lapsed = !attempt(() => utimesSync(claim, touched / 1000, touched / 1000)) || lapsed;
    };
    const timer = setInterval(touch, TOUCH_MS);
    try {
      if (isMade()) return;
      removeLeftovers(path);
      return await make();
    } catch (error) {
      touch();
      if (!lapsed && !isMade()) throw error;
    } finally {
      clearInterval(timer);
      if (!lapsed) release();
    }
  }
}
