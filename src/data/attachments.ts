/** The images and masks that rows name, among the other files of their data set. */
import { posix, resolve } from "node:path";
import { type Listed, requireFile } from "../model/hub/repository.js";
import { must } from "../util/errors.js";
import type { SourceRow } from "./row.js";

const ATTACHMENT = /\.(png|jpe?g|webp|gif|tiff?|heic|heif|avif|mat)$/i;
const MAX_PATH_LENGTH = 1024;

function pathsIn(value: unknown): string[] {
  if (typeof value === "object" && value !== null) return Object.values(value).flatMap(pathsIn);
  if (typeof value !== "string" || value.length > MAX_PATH_LENGTH || !ATTACHMENT.test(value.trim())) return [];
  return [posix.normalize(value.trim().replaceAll("\\", "/"))];
}

/**
 * Gives a row of the data file `file` the means to fetch what it names. Its paths start from that file's folder, or else from
 * the data set's root. Failing both, whatever ends in the path is fetched, for the tasks that look in nearby folders.
 */
export function attachmentFinder(dataset: Listed): (row: SourceRow, file: string) => SourceRow {
  const byName = new Map<string, Set<string>>();
  for (const file of dataset.files.filter((file) => ATTACHMENT.test(file))) {
    const name = posix.basename(file);
    byName.set(name, (byName.get(name) ?? new Set<string>()).add(file));
  }
  if (byName.size === 0) return (row) => row;
  const namesakes = (path: string): Set<string> => byName.get(posix.basename(path)) ?? new Set();
  const exists = (path: string): boolean => namesakes(path).has(path);

  return (row, file) => {
    const paths = pathsIn(row.data);
    if (paths.length === 0) return row;
    const own = posix.dirname(file);
    const start = [own, "."].find((folder) => paths.some((path) => exists(posix.join(folder, path)))) ?? own;
    const wanted = paths.flatMap((path) => {
      const exact = posix.join(start, path);
      return exists(exact) ? [exact] : [...namesakes(path)].filter((other) => other.endsWith(`/${path}`));
    });
    const fetch = async (): Promise<void> => {
      for (const path of wanted) await requireFile(dataset, path);
    };
    return { ...row, folder: resolve(must(row.folder), posix.relative(own, start)), fetch };
  };
}
