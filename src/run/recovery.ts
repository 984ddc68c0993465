/** Chooses the checkpoint to resume from, or to use as a model. Its files are hashed only here, just before they are read. */
import { randomUUID } from "node:crypto";
import { copyFileSync, existsSync, linkSync, mkdirSync, readdirSync, rmSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { listTensors } from "../model/hub/safetensors.js";
import { messageOf, UserError } from "../util/errors.js";
import { type Notify, warning } from "../util/events.js";
import { checksumOf, jsonObject, readJson } from "../util/files.js";
import { isFolder } from "../util/folders.js";
import { option, phrase } from "../util/phrase.js";
import { Resources } from "../util/resources.js";
import {
  type Checkpoint,
  checkpointName,
  checkpointSteps,
  hasModel,
  isOfModel,
  stepOfCheckpoint,
  storedState,
} from "./checkpoints.js";
import { OPTIMIZER_FILE, REFERENCE_FILE, STATE_FILE } from "./format.js";
import { mayBeTraining } from "./lock.js";
import { RunFolder } from "./run-folder.js";

/** Says what is wrong with the first damaged one of these files. JSON, and weights with no checksum, need only parse. */
function damageIn(folder: string, names: readonly string[], checksums: Record<string, string>): string | undefined {
  for (const name of names) {
    const path = join(folder, name);
    if (!existsSync(path)) return `${name} is missing`;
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

/** Says what is wrong with the model in a checkpoint, if anything. The files that only resuming needs do not count. */
export function damageInModel(folder: string): string | undefined {
  const state = storedState(folder);
  return state && damageIn(folder, Object.keys(state.files).filter(isOfModel), state.checksums);
}

/** The checkpoint of this step if training can go on from it, and otherwise what is wrong with it. */
function resumableCheckpoint(run: string, step: number): Checkpoint | string {
  const folder = join(run, checkpointName(step));
  const state = storedState(folder);
  if (state?.step !== step) return `${STATE_FILE} is ${existsSync(join(folder, STATE_FILE)) ? "damaged" : "missing"}`;
  return damageIn(folder, Object.keys(state.files), state.checksums) ?? { folder, state };
}

const modelFault = (folder: string): string | undefined =>
  damageInModel(folder) ?? (hasModel(folder) ? undefined : "its weights are missing or cut");

/** The folder of the best checkpoint whose model is sound, or of the newest such one if none was evaluated. */
export function checkpointToUse(run: RunFolder, notify: Notify): string {
  const [present, marked] = [checkpointSteps(run.path), run.best()?.step];
  const ranked = run.ranking(present).map(({ step }) => step);
  const faults: string[] = [];
  let chosen: string | undefined;
  for (const step of new Set([...(marked === undefined ? [] : [marked]), ...ranked, ...present.toReversed()])) {
    const folder = join(run.path, checkpointName(step));
    const fault = modelFault(folder);
    if (!fault) {
      chosen = folder;
      break;
    }
    const why = existsSync(folder) ? `it is damaged: ${fault}` : "it is gone";
    faults.push(`Passing over ${checkpointName(step)} of ${run.path}, since ${why}.`);
  }
  // A run that is training may have replaced a checkpoint while it was being checked.
  if (faults.length > 0 && checkpointSteps(run.path).join() !== present.join()) return checkpointToUse(run, notify);
  for (const fault of faults) notify(warning(fault));
  if (chosen) return chosen;
  throw new UserError(
    `The run ${run.path} has ${present.length > 0 ? "only damaged checkpoints" : "no checkpoint yet"}.`,
  );
}

/** Gives `copy` the model's files, as hard links where the file system has them. */
function linkModel(checkpoint: string, copy: string): void {
  mkdirSync(copy);
  for (const name of readdirSync(checkpoint).filter((name) => name !== OPTIMIZER_FILE && name !== REFERENCE_FILE)) {
    try {
      linkSync(join(checkpoint, name), join(copy, name));
    } catch {
      copyFileSync(join(checkpoint, name), join(copy, name));
    }
  }
}

function heldPath(name: string, resources: Resources, notify: Notify): string {
  if (!isFolder(name)) return name;
  const isRun = mayBeTraining(name);
  if (!isRun && !(stepOfCheckpoint(name) && mayBeTraining(dirname(resolve(name))))) return name;
  while (true) {
    const checkpoint = isRun ? checkpointToUse(new RunFolder(resolve(name)), notify) : resolve(name);
    const copy = `${checkpoint}.${randomUUID()}.held`;
    resources.defer(() => existsSync(copy) && rmSync(copy, { recursive: true }));
    try {
      linkModel(checkpoint, copy);
      if (existsSync(checkpoint)) return copy;
    } catch {
      // Whoever cannot write in the run's folder reads the checkpoint itself.
      if (existsSync(checkpoint)) return checkpoint;
    }
    if (!isRun) return name;
  }
}

/**
 * A run that is still training may remove a checkpoint between a command's choosing it and reading it. For such a run,
 * `model` and `adapter` come back as copies in the run's folder, which stay until the result is disposed.
 */
export function holdCheckpoints(
  { model, adapter }: { model: string; adapter?: string },
  notify: Notify,
): { model: string; adapter?: string } & Disposable {
  using resources = new Resources();
  const held = heldPath(model, resources, notify);
  return resources.moveTo({
    model: held,
    adapter: adapter === model ? held : adapter && heldPath(adapter, resources, notify),
  });
}

export interface Recovery {
  /** The newest checkpoint that training can go on from. */
  checkpoint: Checkpoint | undefined;
  /** The newer checkpoints, newest first, each with what is wrong with it. */
  passedOver: { step: number; fault: string }[];
}

/** The state of the logs plays no part in the choice, since weights cost more to make again than lines. */
export function checkpointToResume(run: RunFolder): Recovery {
  const passedOver: Recovery["passedOver"] = [];
  for (const step of checkpointSteps(run.path).reverse()) {
    const checkpoint = resumableCheckpoint(run.path, step);
    if (typeof checkpoint !== "string") return { checkpoint, passedOver };
    passedOver.push({ step, fault: checkpoint });
  }
  return { checkpoint: undefined, passedOver };
}

/**
 * Handles a run that has checkpoints but can go on from none. Starting it again at step 0 would throw its work away, so
 * this refuses. The exception is a run whose weights have already reached `steps`, for which it returns their step.
 */
export function finishedStepOrRefusal(run: RunFolder, { passedOver }: Recovery, steps: number): number {
  const sound = passedOver.find(({ step }) => !modelFault(join(run.path, checkpointName(step))));
  if (sound && sound.step >= steps) return sound.step;
  const faults = passedOver.slice(0, 3).map(({ step, fault }) => `in ${checkpointName(step)}, ${fault}`);
  const onward = sound
    ? phrase`To train the weights further with a new optimizer, pass
        ${option("model", join(run.path, checkpointName(sound.step)))} and another ${option("out")}.`
    : phrase`To start again, choose another ${option("out")}.`;
  throw new UserError(phrase`Cannot resume ${run.path}: ${faults.join("; ")}. Nothing has been changed. ${onward}`, {
    code: "CANNOT_RESUME",
  });
}
