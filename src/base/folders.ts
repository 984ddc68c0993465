import { randomUUID } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, renameSync, rmSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { join, resolve } from "node:path";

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

/** Builds a cached folder unless it exists. Of two processes that build it at once, the first to finish wins. */
export async function cachedFolder(path: string, fill: (folder: string) => Promise<void>): Promise<string> {
  try {
    if (isVacant(path)) await buildFolder(path, fill);
  } catch (error) {
    if (isVacant(path)) throw error;
  }
  return path;
}
