/** What `evaluate` and `generate` share: settings, prompts and a loaded sampler. */
import type { Notify } from "../base/events.js";
import { largest } from "../base/numbers.js";
import { openChat } from "../chat/chat.js";
import { given, resolveSettings } from "../config/resolve.js";
import type { Settings } from "../config/schema.js";
import { countOf, frozenBytes, spareMemory } from "../load/budget.js";
import { findPolicy, loadPolicy, openSource } from "../load/policy.js";
import { encodePrompts, type TaskRow } from "../load/prompts.js";
import { trainedWith } from "../load/source.js";
import { treeBytes } from "../rollout/sampler.js";
import { stagesFor } from "../rollout/stages.js";
import { DEFAULT_SECTIONS, tagsOf } from "../tasks/format.js";
import { OBJECT_TASK } from "../tasks/registry.js";
import { startEngine } from "../tensor/engine.js";
import type { Owner } from "../tensor/scope.js";
import type { Job } from "./respond.js";

/** A checkpoint is used as it was trained, unless the options say otherwise. */
export function settingsWithDefaults<C extends "eval" | "generate">(
  command: C,
  options: { model?: string; adapter?: string; task?: string | object },
): Settings<C> {
  const task = typeof options.task === "object" ? OBJECT_TASK : options.task;
  return resolveSettings(command, { ...trainedWith(options), ...given({ ...options, task }) });
}

export async function loadJob(
  settings: Settings<"eval" | "generate">,
  rows: readonly TaskRow[],
  sections: readonly string[] | undefined,
  owner: Owner,
  notify: Notify,
): Promise<Omit<Job, "samples">> {
  const source = await openSource(settings, notify);
  const { architecture } = source.files;
  const chat = openChat(source.files, tagsOf(sections ?? DEFAULT_SECTIONS));
  const prompts = encodePrompts(rows, { chat, architecture, sections, settings, notify });
  const stages = stagesFor(sections ?? DEFAULT_SECTIONS, settings, 1, 1);
  const stored = await findPolicy(source, notify);
  const engine = await startEngine(settings, notify);
  const weights = frozenBytes(engine, stored.weights) + 4 * countOf(stored.adapter?.tensors.values() ?? []);
  const response = treeBytes({ engine, architecture }, stages, largest(prompts.map((prompt) => prompt.tokens.length)));
  const spareBytes = spareMemory(engine, { bytes: weights, what: "the weights", remedy: "Use a smaller model" }, [
    { bytes: response, what: "one response", remedy: "Lower --max-thought-tokens or --max-prompt-tokens" },
  ]);
  const { temperature, topK, topP, seed } = settings;
  const model = loadPolicy(engine, stored, owner);
  return { sampler: { model, vocabulary: chat, stages, spareBytes, temperature, topK, topP }, prompts, seed, notify };
}
