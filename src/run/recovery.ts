/** Which checkpoint to trust. Files are hashed only here, when a checkpoint is about to be read. */
import { join } from "node:path";
import { listTensors } from "../model/hub/safetensors.js";
import { messageOf, UserError } from "../util/errors.js";
import type { Notify } from "../util/events.js";
import { warning } from "../util/events.js";
import { jsonObject, readJson } from "../util/files.js";
import { type Checkpoint, checkpointName, checkpointSteps, storedState, wholeCheckpoint } from "./checkpoints.js";
import { checksumOf } from "./checksum.js";
import { type CheckpointState, LOGS, OPTIMIZER_FILE, REFERENCE_FILE } from "./format.js";
import { soundnessOf } from "./logs.js";
import type { RunFolder } from "./run-folder.js";

/** A file with no checksum has only its header checked. A JSON file may have been edited on purpose. */
function damageIn(folder: string, names: readonly string[], { checksums }: CheckpointState): string | undefined {
  for (const name of names) {
    const path = join(folder, name);
    try {
      if (name.endsWith(".json")) readJson(path, jsonObject);
      else if (checksums[name] && checksumOf(path) !== checksums[name]) return `${name} does not match its checksum`;
      else if (name.endsWith(".safetensors")) listTensors(path);
    } catch (error) {
      return messageOf(error).replace(/\.( Download or save it again\.)?$/, "");
    }
  }
  return undefined;
}

/** What is wrong with the model in a checkpoint. It can do without the files that only resuming needs. */
export function damageInModel(folder: string): string | undefined {
  const state = storedState(folder);
  const isOfModel = (name: string): boolean => name !== OPTIMIZER_FILE && name !== REFERENCE_FILE;
  return state && damageIn(folder, Object.keys(state.files).filter(isOfModel), state);
}

/** The folder of the best checkpoint, or else of the newest, that is not damaged. */
export function checkpointToUse(run: RunFolder, notify: Notify): string {
  const marked = run.best()?.step;
  const present = checkpointSteps(run.path);
  const steps = present.filter((step) => step === marked || wholeCheckpoint(run.path, step));
  const warn = (step: number, why: string): void =>
    notify(warning(`Passing over ${checkpointName(step)} of ${run.path}, since ${why}.`));
  if (marked === undefined) {
    for (const step of present.filter((other) => other > (steps.at(-1) ?? 0))) warn(step, "it is not whole");
  } else if (!present.includes(marked)) warn(marked, "it is gone");
  const ranked = marked === undefined ? [] : [marked, ...run.ranking(steps).map(({ step }) => step)];
  for (const step of new Set([...ranked.filter((step) => steps.includes(step)), ...steps.toReversed()])) {
    const folder = join(run.path, checkpointName(step));
    const damage = damageInModel(folder);
    if (!damage) return folder;
    warn(step, `it is damaged: ${damage}`);
  }
  const lack = present.length > 0 ? "only damaged checkpoints" : "no checkpoint yet";
  throw new UserError(`The run ${run.path} has ${lack}.`);
}

export interface Recovery {
  checkpoint: Checkpoint | undefined;
  /** Whether the logs are no longer as they were at that checkpoint, so that its lengths say nothing about them. */
  hasDamagedLogs: boolean;
  warnings: string[];
}

/**
 * The newest checkpoint whose files and logs are sound, since taking the later steps again makes the run whole. If
 * the logs fit no checkpoint, the weights matter more than the lost lines, and the newest sound ones are taken.
 */
export function checkpointToResume(run: RunFolder): Recovery {
  const isSound = LOGS.map((log) => ({ log, upTo: soundnessOf(run.logPath(log), log !== "rollouts") }));
  const damagedLog = ({ state }: Checkpoint): string | undefined =>
    isSound.find(({ log, upTo }) => !upTo(state.logBytes[log]))?.log;
  const steps = checkpointSteps(run.path);
  const whole = steps.flatMap((step) => wholeCheckpoint(run.path, step) ?? []);
  const damages = new Map<Checkpoint, string>();
  const isIntact = (one: Checkpoint): boolean => {
    const damage = damages.get(one) ?? damageIn(one.folder, Object.keys(one.state.files), one.state);
    if (damage) damages.set(one, damage);
    return !damage;
  };
  const checkpoint = whole.findLast((one) => !damagedLog(one) && isIntact(one)) ?? whole.findLast(isIntact);

  const done = checkpoint?.state.step ?? 0;
  const partial = steps.filter((step) => step > done && !whole.some(({ state }) => state.step === step));
  const passedOver = whole
    .filter(({ state }) => state.step > done)
    .map((one) => {
      const why = damages.has(one) ? `it is damaged: ${damages.get(one)}` : `${damagedLog(one)}.jsonl is damaged`;
      return `Passing over ${checkpointName(one.state.step)}, since ${why}.`;
    });
  const lost = checkpoint && damagedLog(checkpoint);
  const warnings = [
    ...(partial.length > 0 ? [`Not whole: ${partial.map(checkpointName).join(", ")}.`] : []),
    ...passedOver,
    ...(lost ? [`${lost}.jsonl is damaged before every checkpoint, so it keeps only the lines that can be read.`] : []),
  ];
  return { checkpoint, hasDamagedLogs: Boolean(lost), warnings };
}
