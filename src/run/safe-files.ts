/** Ways to replace a run's files that lose nothing, and that leave no half of a file if the process is killed. */
import { randomUUID } from "node:crypto";
import { closeSync, existsSync, fsyncSync, mkdirSync, openSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";

/** Ends the name of whatever a run has taken out of use. No command removes such a file or folder. */
export const SET_ASIDE = ".set-aside";

/** A name beside `path` for something that is being written or removed. */
export const partialPath = (path: string): string => `${path}.${randomUUID()}.partial`;

/** Renames a file or folder to PATH.set-aside, or to PATH.set-aside-2 and so on if that is taken. Returns the new path. */
export function setAside(path: string): string | undefined {
  if (!existsSync(path)) return undefined;
  let target = path + SET_ASIDE;
  for (let number = 2; existsSync(target); number++) target = `${path}${SET_ASIDE}-${number}`;
  renameSync(path, target);
  return target;
}

/** Writes a file of any size with one piece in memory at a time. Readers see the old content or the new. */
export function writePieces(path: string, pieces: Iterable<string | Uint8Array>): void {
  const partial = partialPath(path);
  mkdirSync(dirname(path), { recursive: true });
  const file = openSync(partial, "w");
  try {
    for (const piece of pieces) writeFileSync(file, piece);
    fsyncSync(file);
    renameSync(partial, path);
  } finally {
    closeSync(file);
    rmSync(partial, { force: true });
  }
}
