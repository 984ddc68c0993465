/** The one way in which a command opens its model: the small files and the prompts first, then weights and a sampler. */

import type { MachineSettings, ResponseSettings, SamplingSettings, Settings } from "../config/schema.js";
import { ALONE, joinRanks, type Ranks } from "../engine/distributed/ranks.js";
import { type Engine, startEngine } from "../engine/runtime/engine.js";
import { bridge } from "../engine/tensor/bridge.js";
import { Owner } from "../engine/tensor/scope.js";
import type { Architecture } from "../model/architecture.js";
import { openChat } from "../model/chat/chat.js";
import { withProvenPaths } from "../policy/fast-paths.js";
import { createLearner, type Learner } from "../policy/learner.js";
import { findStoredModel, loadStoredModel, type ModelSource, openSource } from "../policy/load.js";
import { type MemoryInputs, type MemoryPlan, planSampling, planTraining } from "../policy/memory/memory-plan.js";
import type { Workload } from "../policy/memory/pass-size.js";
import { StepPasses } from "../policy/step-passes.js";
import type { SamplerChat } from "../rollout/branches.js";
import { type LocalSampling, localSampler } from "../rollout/local-sampler.js";
import type { Responder } from "../rollout/respond.js";
import type { Prompts } from "../rollout/responses.js";
import type { Sampler } from "../rollout/sampler.js";
import { refuseStrata, type VllmSampling, vllmSampler } from "../rollout/vllm/vllm-sampler.js";
import type { LoadedTask } from "../scoring/loaded-task.js";
import { tagsOf } from "../scoring/sections.js";
import { must } from "../util/errors.js";
import { type Hooks, type Notify, silent } from "../util/events.js";
import { Resources } from "../util/resources.js";
import { unlessAborted } from "../util/turns.js";
import type { PromptContext } from "./encode.js";
import type { Spec, TaskCommand, TrainingCommand } from "./resolve.js";
import { AdapterSync, serveSource } from "./vllm.js";

/** A model's configuration, tokenizer and template, which take no weights and no engine. */
export interface ModelText extends PromptContext {
  source: ModelSource;
  /** The date that the chat template sees. */
  now: Date;
}

/** With no time zone, so that `new Date` gives a chat template the same day wherever the run is resumed. */
export function wallClock(date: Date): string {
  return new Date(date.getTime() - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 19);
}

export async function readModel(
  spec: Spec<Exclude<TaskCommand, "score">>,
  tasks: readonly LoadedTask[],
  notify: Notify,
): Promise<ModelText> {
  const { command, settings, resumed } = spec;
  if ("useVllm" in settings && settings.useVllm) refuseStrata(settings);
  const source = await openSource(settings, notify);
  // A run keeps the date on which it began, and `eval` shows its model that same date.
  const run = command === "eval" ? spec.source?.config : resumed;
  const now = new Date(run?.startedAt ?? wallClock(new Date()));
  const chat = openChat(
    source.files,
    tasks.flatMap((task) => tagsOf(task.sections)),
    { ...settings, now },
  );
  return { source, now, chat, architecture: source.files.architecture, settings, notify };
}

export interface OpenModel extends Disposable {
  /** A wait for the other ranks ends when `signal` aborts. */
  ranks: Ranks;
  /** Aborts when the caller stops the command or another rank falls silent. */
  signal: AbortSignal;
  /** Gives single responses, as evaluations need. `hooks` take the place of those that the model was opened with. */
  responder(sampling: SamplingSettings, hooks?: Hooks): Responder;
}

/** Where trees are sampled: in this process, or on a vLLM server. */
type Backend =
  Pick<LocalSampling, "model" | "memory" | "images" | "featureStore"> | Pick<VllmSampling, "server" | "adapter">;

interface Opening {
  settings: ResponseSettings & MachineSettings & { rankTimeout?: number };
  chat: SamplerChat;
}

function samplerOn(
  backend: Backend,
  { settings, chat }: Opening,
  sampling: SamplingSettings,
  notify: Notify,
  signal: AbortSignal,
): Sampler {
  const { temperature, topK, topP, siblingSampling } = sampling;
  const shared = { temperature, topK, topP, siblingSampling, chat, settings, signal };
  return "server" in backend ? vllmSampler({ ...shared, ...backend }) : localSampler({ ...shared, ...backend, notify });
}

/** Meets the other ranks, if the command has any. Waiting for them ends when the caller's signal aborts. */
async function meetRanks(
  engine: Engine,
  { rankTimeout }: Opening["settings"],
  hooks: Hooks,
  resources: Resources,
): Promise<Ranks> {
  const notify = hooks.onProgress ?? silent;
  if (!rankTimeout) return { ...ALONE, signal: hooks.signal ?? ALONE.signal };
  const group = resources.use(await joinRanks(engine, { timeoutSeconds: rankTimeout }, notify));
  const signal = AbortSignal.any([group.signal, ...(hooks.signal ? [hooks.signal] : [])]);
  return {
    ...ALONE,
    rank: group.rank,
    size: group.size,
    signal,
    gather: (value) => unlessAborted(group.gather(value), signal),
    sum: (tensors) => unlessAborted(group.sum(tensors), signal),
  };
}

function responding(
  opening: Opening,
  { device }: Engine,
  backend: Backend,
  ranks: Ranks,
  hooks: Hooks,
): Omit<OpenModel, keyof Disposable> {
  const { settings, chat } = opening;
  function responder(sampling: SamplingSettings, own?: Hooks): Responder {
    const [notify, signal] = [(own ?? hooks).onProgress ?? silent, own?.signal ?? ranks.signal];
    const sampler = samplerOn(backend, opening, sampling, notify, signal);
    return {
      sampler,
      siblingSampling: sampling.siblingSampling,
      chat,
      device,
      ranks,
      seed: settings.seed,
      notify,
      signal,
    };
  }
  return { ranks, signal: ranks.signal, responder };
}

async function engineFor(settings: MachineSettings, architecture: Architecture, notify: Notify): Promise<Engine> {
  return withProvenPaths(await startEngine(settings, notify), architecture, notify);
}

/** Opens a model to sample from, for prompts as long as these. `otherModelBytes` are what reward models take. */
export async function openModel(
  { settings }: Spec<"eval" | "generate" | "loadModel">,
  { source, chat, architecture }: ModelText,
  prompts: Prompts,
  hooks: Hooks,
  otherModelBytes = 0,
): Promise<OpenModel> {
  const notify = hooks.onProgress ?? silent;
  using resources = new Resources();
  let engine: Engine;
  let backend: Backend;
  if (settings.useVllm) {
    backend = await serveSource(source, settings, notify, hooks.signal);
    // The engine then serves only the ranks, and leaves the GPU to the server.
    engine = await startEngine({ ...settings, device: "cpu" }, notify);
  } else {
    const stored = await findStoredModel(source, notify);
    engine = await engineFor(settings, architecture, notify);
    const memory = planSampling(engine, stored, prompts, settings, otherModelBytes);
    backend = { memory, model: loadStoredModel(engine, stored, resources.use(new Owner())) };
  }
  const ranks = await meetRanks(engine, settings, hooks, resources);
  return resources.moveTo(responding({ settings, chat }, engine, backend, ranks, hooks));
}

/** A model with what training needs beside it. */
export interface TrainableModel extends OpenModel {
  memory: MemoryPlan;
  learner: Learner;
  passes: StepPasses;
  /** Gives the sampler of a step's trees, which shares its image features with the step's passes. */
  treeSampler(sampling: SamplingSettings): Sampler;
  /** Present if a vLLM server does the sampling. */
  vllm?: AdapterSync;
}

export async function openTrainableModel(
  inputs: MemoryInputs & { chat: SamplerChat },
  workload: Workload,
  hooks: Hooks,
): Promise<TrainableModel> {
  const { stored, lora } = inputs;
  const settings: Settings<TrainingCommand> = inputs.settings;
  const notify = hooks.onProgress ?? silent;
  using resources = new Resources();
  const vllm =
    "useVllm" in settings && settings.useVllm
      ? resources.use(new AdapterSync({ ...inputs, settings: settings as Settings<"train">, notify }))
      : undefined;
  const engine = await engineFor(settings, stored.files.architecture, notify);
  const memory = planTraining(engine, inputs, workload);
  await vllm?.server.connect(hooks.signal);
  resources.defer(() => bridge().releaseMemory());
  const learner = createLearner(
    { engine, stored, lora, settings, needsReference: workload.needsReference },
    resources.use(new Owner()),
  );
  resources.use(learner.optimizer);

  const ranks = await meetRanks(engine, settings, hooks, resources);
  const { signal } = ranks;
  await vllm?.shareName(ranks);
  const passes = resources.use(new StepPasses(learner, memory, settings, { rank: ranks.rank, signal, notify }));
  const backendFor = (local: Pick<LocalSampling, "memory" | "images">): Backend =>
    vllm
      ? { server: vllm.server, adapter: () => vllm.adapterOf(learner) }
      : { ...local, model: learner.policy, featureStore: passes.featureStore };
  const [forTrees, forEvaluation] = [
    { memory: memory.sampling, images: passes.images },
    { memory: memory.evaluation },
  ].map(backendFor);
  return resources.moveTo({
    ...responding(inputs, engine, must(forEvaluation), ranks, hooks),
    memory,
    learner,
    passes,
    vllm,
    treeSampler: (sampling: SamplingSettings) => samplerOn(must(forTrees), inputs, sampling, notify, signal),
  });
}
