/** What `evaluate` and `generate` share: settings and a loaded sampler. */

import { resolveSettings } from "../config/resolve.js";
import type { SamplingSettings, Settings } from "../config/schema.js";
import { ALONE, type Ranks } from "../engine/distributed/ranks.js";
import { type Engine, startEngine } from "../engine/runtime/engine.js";
import type { Owner } from "../engine/tensor/scope.js";
import { openChat } from "../model/chat/chat.js";
import { withProvenPaths } from "../policy/fast-paths.js";
import { findPolicy, loadPolicy, openSource, type Source } from "../policy/load.js";
import { planSampling } from "../policy/memory/memory-plan.js";
import { trainedWith } from "../policy/source.js";
import { localSampler } from "../rollout/local-sampler.js";
import type { Job } from "../rollout/respond.js";
import type { Sampler } from "../rollout/sampler.js";
import { refuseStrata, vllmSampler } from "../rollout/vllm/vllm-sampler.js";
import { type Hooks, silent } from "../util/events.js";
import type { PromptContext, Prompts } from "./encode.js";
import { serveSource } from "./served-model.js";
import { withTaskName } from "./workspace.js";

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

interface Loading extends Pick<Job, "prompts" | "vocabulary" | "notify" | "signal"> {
  settings: Settings<"eval" | "generate">;
  source: Source;
  rewardModelBytes?: number;
}

interface Samplers {
  engine: Engine;
  samplerFor(drawing: SamplingSettings & { signal: AbortSignal }): Sampler;
}

async function inProcess(loading: Loading, owner: Owner): Promise<Samplers> {
  const { settings, source, prompts, vocabulary, notify, rewardModelBytes } = loading;
  const stored = await findPolicy(source, notify);
  const engine = await withProvenPaths(await startEngine(settings, notify), source.files.architecture, notify);
  const memory = planSampling(engine, stored, prompts, settings, rewardModelBytes);
  const model = loadPolicy(engine, stored, owner);
  return { engine, samplerFor: (drawing) => localSampler({ ...drawing, model, vocabulary, memory, notify, settings }) };
}

/** The engine is there for the ranks alone. */
async function onServer({ settings, source, vocabulary, notify, signal }: Loading): Promise<Samplers> {
  const served = await serveSource(source, settings, notify, signal);
  const engine = await startEngine({ ...settings, device: "cpu" }, notify);
  return { engine, samplerFor: (drawing) => vllmSampler({ ...drawing, ...served, vocabulary, settings }) };
}

export async function loadForSampling(
  settings: Settings<"eval" | "generate">,
  tags: readonly string[],
  encode: (context: PromptContext) => Prompts,
  owner: Owner,
  hooks: Hooks,
  rewardModelBytes?: number,
): Promise<LoadedModel> {
  const notify = hooks.onProgress ?? silent;
  if (settings.useVllm) refuseStrata(settings);
  const source = await openSource(settings, notify);
  const { architecture } = source.files;
  const chat = openChat(source.files, tags, settings);
  const prompts = encode({ chat, architecture, settings, notify });
  const loading = { settings, source, prompts, vocabulary: chat, notify, signal: hooks.signal, rewardModelBytes };
  const { engine, samplerFor } = await (settings.useVllm ? onServer(loading) : inProcess(loading, owner));
  return {
    engine,
    jobFor({ temperature, topK, topP, siblingSampling }, ranks = ALONE) {
      const signal = AbortSignal.any([ranks.signal, ...(hooks.signal ? [hooks.signal] : [])]);
      const sampler = samplerFor({ temperature, topK, topP, siblingSampling, signal });
      const [{ device }, { seed }] = [engine, settings];
      return { sampler, siblingSampling, vocabulary: chat, device, ranks, prompts, seed, notify, signal };
    },
  };
}
