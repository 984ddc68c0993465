import { dirname, resolve } from "node:path";
import { given, parseSettings } from "../config/options.js";
import type { SettingsInput } from "../config/schema.js";
import { startEngine } from "../engine/runtime/engine.js";
import { Owner } from "../engine/tensor/scope.js";
import { planFolder } from "../export/model-folder.js";
import { usageOf } from "../export/usage.js";
import { findStoredModel, loadStoredModel, openSource } from "../policy/load.js";
import { sourceRun } from "../policy/source.js";
import { stepOfCheckpoint } from "../run/checkpoints.js";
import { holdCheckpoints } from "../run/recovery.js";
import { RunFolder } from "../run/run-folder.js";
import { type Worsening, worseningAt, worseningText } from "../run/run-result.js";
import { UserError } from "../util/errors.js";
import { type Hooks, type Notify, silent, warning, withHooks } from "../util/events.js";
import type { JsonObject } from "../util/files.js";
import { isVacant } from "../util/folders.js";
import { option, phrase } from "../util/phrase.js";

export type ExportOptions = SettingsInput<"export">;

export interface Exported {
  out: string;
  /** Present if the model is a run's checkpoint that scores worse than the model did before that run. */
  worse?: Worsening;
}

function checkpointAt(path: string): { folder: RunFolder; step: number } | undefined {
  const step = stepOfCheckpoint(path);
  return step === undefined ? undefined : { folder: new RunFolder(dirname(path)), step };
}

function worseningOf({ folder, step }: { folder: RunFolder; step: number }, notify: Notify): Worsening | undefined {
  const worse = step ? worseningAt(folder, step) : undefined;
  if (worse) notify(warning(`${worseningText(worse, step)} Exporting that step all the same.`));
  return worse;
}

/** Writes a Hugging Face model folder or a GGUF file, with the adapter merged in, and returns its path. */
export function exportModel(options: ExportOptions, hooks: Hooks = {}): Promise<Exported> {
  return withHooks(hooks, async ({ onProgress: notify = silent }) => {
    // The adapter is merged into the values that it was trained on.
    const { loadIn4bit, loadIn8bit }: JsonObject = sourceRun(options)?.config ?? {};
    const settings = parseSettings("export", { loadIn4bit, loadIn8bit, ...given(options) });
    if (!isVacant(settings.out))
      throw new UserError(phrase`${settings.out} already exists. Choose another ${option("out")}.`, {
        code: "OUT_EXISTS",
      });
    if (settings.format !== "gguf" && /\.gguf$/i.test(settings.out)) {
      notify(warning(phrase`${settings.out} will be a folder. For a GGUF file, pass ${option("format", "gguf")}.`));
    }
    using held = holdCheckpoints(settings, notify);
    const source = await openSource({ ...settings, model: held.model, adapter: held.adapter }, notify);
    const checkpoint = checkpointAt(source.adapter ?? source.files.repository.id);
    const worse = checkpoint && worseningOf(checkpoint, notify);
    const usage = await usageOf(settings, checkpoint, notify);
    // Hugging Face's GGUF package is slow to import, so no other command waits for it.
    const plan = settings.format === "gguf" ? (await import("../export/gguf/gguf-export.js")).planGguf : planFolder;
    const write = plan(settings, source.files, usage, notify);
    const stored = await findStoredModel(source, notify);
    using owner = new Owner();
    await write(loadStoredModel(await startEngine({ device: "cpu", dtype: "float32" }, notify), stored, owner));
    return { out: resolve(settings.out), ...(worse && { worse }) };
  });
}
