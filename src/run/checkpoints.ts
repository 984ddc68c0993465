import { randomUUID } from "node:crypto";
import { existsSync, readdirSync, renameSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { must, UserError } from "../util/errors.js";
import { readJson, writeJson } from "../util/files.js";
import { buildFolder } from "../util/folders.js";
import { type CheckpointState, checkpointState, FORMAT_VERSION, STATE_FILE } from "./format.js";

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

/** Undefined unless every file is there at its recorded size. */
export function wholeCheckpoint(run: string, step: number): Checkpoint | undefined {
  const folder = join(run, checkpointName(step));
  try {
    const state = readJson(join(folder, STATE_FILE), checkpointState);
    const isWhole = Object.entries(state.files).every(
      ([name, size]) => existsSync(join(folder, name)) && statSync(join(folder, name)).size === size,
    );
    return isWhole && state.step === step ? { folder, state } : undefined;
  } catch (error) {
    if (error instanceof UserError) return undefined;
    throw error;
  }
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

/** Records that the logs have grown since the checkpoint, by lines that belong to its step. */
export function restate(run: string, step: number, logBytes: CheckpointState["logBytes"]): void {
  const { folder, state } = must(wholeCheckpoint(run, step));
  writeJson(join(folder, STATE_FILE), { ...state, logBytes });
}

export async function writeCheckpoint(
  run: string,
  state: Omit<CheckpointState, "formatVersion" | "files">,
  writeFiles: (folder: string) => void,
): Promise<void> {
  // Training goes on from the newest whole checkpoint, so a folder already at this step is a broken one.
  removeCheckpoint(run, state.step);
  await buildFolder(join(run, checkpointName(state.step)), (folder) => {
    writeFiles(folder);
    const files = Object.fromEntries(readdirSync(folder).map((name) => [name, statSync(join(folder, name)).size]));
    writeJson(join(folder, STATE_FILE), { formatVersion: FORMAT_VERSION, ...state, files });
  });
}
