import { randomUUID } from "node:crypto";
import { existsSync, readdirSync, renameSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { must, UserError } from "../util/errors.js";
import { jsonObject, readJson, validate, writeJson } from "../util/files.js";
import { buildFolder } from "../util/folders.js";
import { checksumOf } from "./checksum.js";
import { type CheckpointState, checkpointState, FORMAT_VERSION, STATE_FILE } from "./format.js";
import { migrateState } from "./migrate.js";

export interface Checkpoint {
  folder: string;
  state: CheckpointState;
}

export const checkpointName = (step: number): string => `checkpoint-${step}`;

/** The steps that have a folder, whole or not, oldest first. */
export function checkpointSteps(run: string): number[] {
  return readdirSync(run)
    .flatMap((name) => name.match(/^checkpoint-([1-9]\d*)$/)?.[1] ?? [])
    .map(Number)
    .sort((a, b) => a - b);
}

/** Undefined if the folder has no state that can be read. */
export function storedState(folder: string): CheckpointState | undefined {
  const path = join(folder, STATE_FILE);
  try {
    return validate(checkpointState, migrateState(readJson(path, jsonObject)), path);
  } catch (error) {
    if (error instanceof UserError) return undefined;
    throw error;
  }
}

/** Undefined unless every file is there at its recorded size. recovery.ts looks at what the files hold. */
export function wholeCheckpoint(run: string, step: number): Checkpoint | undefined {
  const folder = join(run, checkpointName(step));
  const state = storedState(folder);
  if (state?.step !== step) return undefined;
  const sizeOf = (name: string): number | undefined => statSync(join(folder, name), { throwIfNoEntry: false })?.size;
  return Object.entries(state.files).every(([name, size]) => sizeOf(name) === size) ? { folder, state } : undefined;
}

export function newestCheckpoint(run: string): Checkpoint | undefined {
  const step = checkpointSteps(run).findLast((candidate) => wholeCheckpoint(run, candidate));
  return step === undefined ? undefined : wholeCheckpoint(run, step);
}

/** Removes what a killed process left of a file or a checkpoint that it was writing or removing. */
export function removeUnfinished(run: string): void {
  for (const name of readdirSync(run)) {
    if (/\.[\da-f-]{36}\.partial$|^checkpoint-\d+\.[\w-]+\.partial$/.test(name))
      rmSync(join(run, name), { recursive: true });
  }
}

/** It loses its name first, so that no part of it is ever left under that name. */
export function removeCheckpoint(run: string, step: number): void {
  const folder = join(run, checkpointName(step));
  if (!existsSync(folder)) return;
  const doomed = `${folder}.${randomUUID()}.partial`;
  renameSync(folder, doomed);
  rmSync(doomed, { recursive: true });
}

/** Changes what a checkpoint says about the run, such as when lines that belong to its step have been logged since. */
export function restate(run: string, step: number, changes: Pick<CheckpointState, "logBytes" | "byClock">): void {
  const { folder, state } = must(wholeCheckpoint(run, step));
  writeJson(join(folder, STATE_FILE), { ...state, ...changes });
}

export async function writeCheckpoint(
  run: string,
  state: Omit<CheckpointState, "formatVersion" | "files" | "checksums">,
  writeFiles: (folder: string) => void,
): Promise<void> {
  // Training goes on from the newest sound checkpoint, so a folder already at this step is a broken one.
  removeCheckpoint(run, state.step);
  await buildFolder(join(run, checkpointName(state.step)), (folder) => {
    writeFiles(folder);
    const byName = <T>(measure: (path: string) => T): Record<string, T> =>
      Object.fromEntries(readdirSync(folder).map((name) => [name, measure(join(folder, name))]));
    const [files, checksums] = [byName((path) => statSync(path).size), byName(checksumOf)];
    writeJson(join(folder, STATE_FILE), { formatVersion: FORMAT_VERSION, ...state, files, checksums });
  });
}
