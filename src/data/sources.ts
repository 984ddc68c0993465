/** What --data names: files, manifests and data sets on the Hub. */
import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { UserError } from "../util/errors.js";
import type { Notify } from "../util/events.js";
import { isFolder } from "../util/folders.js";
import { affordanceRows } from "./affordance-folders.js";
import { extensionOf, isDataFile, readFileRows } from "./formats.js";
import { hubDataFiles, isHubName } from "./hub-dataset.js";
import { readManifest } from "./manifest.js";
import type { SourceRow } from "./row.js";

const isManifest = (name: string): boolean => /^ya?ml$/.test(extensionOf(name));
const isOnHub = (name: string): boolean =>
  isHubName(name) && !existsSync(name) && !isDataFile(name) && !isManifest(name);

/** The same source, named so that it is found from any working folder. */
export const locateSource = (name: string): string => (isOnHub(name) ? name : resolve(name));

/** The rows of each source in turn. `split` is the one to take from a Hub data set that names none. */
export async function readSource(
  name: string,
  split: string,
  seed: number,
  notify: Notify,
): Promise<AsyncGenerator<SourceRow>[]> {
  const labelled = isFolder(name) ? affordanceRows(name) : undefined;
  if (labelled) return [labelled];
  if (isFolder(name)) throw new UserError(`${name} is a folder. Give each of its data files with its own --data.`);
  if (isOnHub(name)) return (await hubDataFiles(name, split, notify)).map((file) => readFileRows(file));
  return [isManifest(name) ? readManifest(name, seed) : readFileRows(name)];
}
