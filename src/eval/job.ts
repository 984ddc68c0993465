/** What `evaluate` and `generate` share: settings and a loaded sampler. */

import { openChat } from "../chat/chat.js";
import { resolveSettings } from "../config/resolve.js";
import type { SamplingSettings, Settings } from "../config/schema.js";
import { ALONE, type Ranks } from "../distributed/ranks.js";
import { withProvenPaths } from "../policy/fast-paths.js";
import { findPolicy, loadPolicy, openSource } from "../policy/load.js";
import { planSampling } from "../policy/memory.js";
import { trainedWith } from "../policy/source.js";
import type { PromptContext, Prompts } from "../prompts/encode.js";
import { withTaskName } from "../prompts/workspace.js";
import { localSampler } from "../rollout/local-sampler.js";
import { type Engine, startEngine } from "../runtime/engine.js";
import type { Owner } from "../tensor/scope.js";
import { type Hooks, silent } from "../util/events.js";
import type { Job } from "./respond.js";

/** A checkpoint is used as it was trained, unless the options say otherwise. */
export function settingsWithDefaults<C extends "eval" | "generate">(
  command: C,
  options: { model?: string; adapter?: string; task?: string | object },
): Settings<C> {
  return resolveSettings(command, { ...trainedWith(options, command), ...withTaskName(options) });
}

export interface LoadedModel {
  engine: Engine;
  jobFor(sampling: SamplingSettings, ranks?: Ranks): Job;
}

export async function loadForSampling(
  settings: Settings<"eval" | "generate">,
  tags: readonly string[],
  encode: (context: PromptContext) => Prompts,
  owner: Owner,
  hooks: Hooks,
): Promise<LoadedModel> {
  const notify = hooks.onProgress ?? silent;
  const source = await openSource(settings, notify);
  const { architecture } = source.files;
  const chat = openChat(source.files, tags, settings);
  const prompts = encode({ chat, architecture, settings, notify });
  const stored = await findPolicy(source, notify);
  const engine = await withProvenPaths(await startEngine(settings, notify), architecture, notify);
  const memory = planSampling(engine, stored, prompts, settings);
  const model = loadPolicy(engine, stored, owner);
  return {
    engine,
    jobFor({ temperature, topK, topP }, ranks = ALONE) {
      const signal = AbortSignal.any([ranks.signal, ...(hooks.signal ? [hooks.signal] : [])]);
      const sampler = localSampler({
        model,
        vocabulary: chat,
        memory,
        temperature,
        topK,
        topP,
        signal,
        notify,
        settings,
      });
      return { sampler, vocabulary: chat, device: engine.device, ranks, prompts, seed: settings.seed, notify, signal };
    },
  };
}
