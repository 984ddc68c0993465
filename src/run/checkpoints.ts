/** A run's checkpoint folders: listing, writing and removing them. */
import { readdirSync, renameSync, rmSync, statSync } from "node:fs";
import { basename, join } from "node:path";
import { UserError } from "../util/errors.js";
import { checksumOf, jsonObject, readJson, validate, writeJson } from "../util/files.js";
import { buildFolder } from "../util/folders.js";
import {
  type CheckpointState,
  checkpointState,
  FORMAT_VERSION,
  OPTIMIZER_FILE,
  REFERENCE_FILE,
  STATE_FILE,
} from "./format.js";
import { migrateState } from "./migrate.js";
import { partialPath, setAside } from "./safe-files.js";

export interface Checkpoint {
  folder: string;
  state: CheckpointState;
}

export const checkpointName = (step: number): string => `checkpoint-${step}`;

/** The step in the name of a checkpoint's folder, also if the folder has been set aside or is a reader's copy. */
export function stepOfCheckpoint(folder: string): number | undefined {
  const [, digits] = basename(folder).match(/^checkpoint-([1-9]\d*)(\.|$)/) ?? [];
  return digits === undefined ? storedState(folder)?.step : Number(digits);
}

/** The steps that have a checkpoint folder, sound or not, oldest first. */
export function checkpointSteps(run: string): number[] {
  return readdirSync(run)
    .flatMap((name) => name.match(/^checkpoint-([1-9]\d*)$/)?.[1] ?? [])
    .map(Number)
    .sort((a, b) => a - b);
}

/** A checkpoint's state.json, or undefined if that is missing or damaged. */
export function storedState(folder: string): CheckpointState | undefined {
  const path = join(folder, STATE_FILE);
  try {
    return validate(checkpointState, migrateState(readJson(path, jsonObject)), path);
  } catch (error) {
    if (error instanceof UserError) return undefined;
    throw error;
  }
}

export const isOfModel = (name: string): boolean => ![OPTIMIZER_FILE, REFERENCE_FILE, STATE_FILE].includes(name);

/** Whether the model's files are all there. This is quick, since it reads none of them. */
export function hasModel(folder: string): boolean {
  const sizeOf = (name: string): number | undefined => statSync(join(folder, name), { throwIfNoEntry: false })?.size;
  const files = storedState(folder)?.files;
  if (!files) return ["adapter_model.safetensors", "model.safetensors"].some(sizeOf);
  // A JSON file may have been edited on purpose, so its size may differ.
  return Object.entries(files).every(
    ([name, size]) => !isOfModel(name) || (name.endsWith(".json") ? sizeOf(name) : sizeOf(name) === size),
  );
}

/** The folder of the newest checkpoint that has its model. */
export function newestCheckpoint(run: string): string | undefined {
  return checkpointSteps(run)
    .map((step) => join(run, checkpointName(step)))
    .findLast(hasModel);
}

/** Renames the folder before it empties it, so that a kill never leaves part of a checkpoint under its name. */
export function removeCheckpoint(run: string, step: number): void {
  const folder = join(run, checkpointName(step));
  const doomed = partialPath(folder);
  renameSync(folder, doomed);
  rmSync(doomed, { recursive: true });
}

export async function writeCheckpoint(
  run: string,
  state: Omit<CheckpointState, "formatVersion" | "files" | "checksums">,
  writeFiles: (folder: string) => void,
): Promise<void> {
  const path = join(run, checkpointName(state.step));
  setAside(path);
  await buildFolder(path, (folder) => {
    writeFiles(folder);
    const byName = <T>(measure: (path: string) => T): Record<string, T> =>
      Object.fromEntries(readdirSync(folder).map((name) => [name, measure(join(folder, name))]));
    const [files, checksums] = [byName((path) => statSync(path).size), byName(checksumOf)];
    writeJson(join(folder, STATE_FILE), { formatVersion: FORMAT_VERSION, ...state, files, checksums });
  });
}
