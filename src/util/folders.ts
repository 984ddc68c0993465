import { randomUUID } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, renameSync, rmSync, statSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import type { Notify } from "./events.js";
import { makeOnce } from "./once.js";

export function userCache(): string {
  return process.env.XDG_CACHE_HOME || join(homedir(), ".cache");
}

export function isFolder(path: string): boolean {
  return existsSync(path) && statSync(path).isDirectory();
}

/** True where nothing would be lost by writing a folder at `path`. */
export function isVacant(path: string): boolean {
  return !existsSync(path) || (isFolder(path) && readdirSync(path).length === 0);
}

/** Fills a folder under another name and then renames it, so that `path` is either absent or whole. */
export async function buildFolder(path: string, fill: (folder: string) => Promise<void> | void): Promise<void> {
  const partial = `${resolve(path)}.${randomUUID()}.partial`;
  mkdirSync(partial, { recursive: true });
  try {
    await fill(partial);
    renameSync(partial, path);
  } finally {
    rmSync(partial, { recursive: true, force: true });
  }
}

/** Builds a cached folder unless it exists. Processes that want it at once wait for the first. */
export async function cachedFolder(
  path: string,
  notify: Notify,
  fill: (folder: string) => Promise<void>,
): Promise<string> {
  const make = (): Promise<void> =>
    buildFolder(path, async (folder) => {
      // If this process is suspended for long, another removes its folder. Removing the mark then fails, and stops a partial result.
      const mark = join(folder, ".building");
      writeFileSync(mark, "");
      await fill(folder);
      rmSync(mark);
    });
  await makeOnce(path, () => !isVacant(path), make, notify);
  return path;
}
