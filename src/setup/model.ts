/** The one way in which a command opens its model: the small files and the prompts first, then weights and a sampler. */

import { rulesFor } from "../config/options.js";
import type { MachineSettings, ResponseSettings, SamplingSettings, Settings } from "../config/schema.js";
import { ALONE, joinRanks, type Ranks } from "../engine/distributed/ranks.js";
import { type Engine, startEngine } from "../engine/runtime/engine.js";
import { bridge } from "../engine/tensor/bridge.js";
import { Owner } from "../engine/tensor/scope.js";
import type { Architecture } from "../model/architecture.js";
import { openChat } from "../model/chat/chat.js";
import type { Decoder } from "../model/decoder.js";
import { withProvenPaths } from "../policy/fast-paths.js";
import { createLearner, type Learner } from "../policy/learner.js";
import { loadStoredModel, type ModelSource, openSource, type StoredModel } from "../policy/load.js";
import { type MemoryPlan, planSampling, planTraining } from "../policy/memory/memory-plan.js";
import { declaredSizes, type ModelOutline, outlineOf } from "../policy/memory/outline.js";
import type { Workload } from "../policy/memory/pass-size.js";
import type { MemoryInputs } from "../policy/memory/training-memory.js";
import { StepPasses } from "../policy/step-passes.js";
import type { SamplerChat } from "../rollout/branches.js";
import type { SamplingLimits } from "../rollout/demand.js";
import { localSampler } from "../rollout/local-sampler.js";
import type { Responder } from "../rollout/respond.js";
import type { Prompts } from "../rollout/responses.js";
import type { SampleRequest, Sampler } from "../rollout/sampler.js";
import { stagesOf, treeSize } from "../rollout/stages.js";
import { checkRoom, refuseStrata, vllmSampler } from "../rollout/vllm/vllm-sampler.js";
import { holdCheckpoints } from "../run/recovery.js";
import type { LoadedTask } from "../scoring/loaded-task.js";
import type { Scorer } from "../scoring/rewards/scorer.js";
import { tagsOf } from "../scoring/sections.js";
import { withPrograms } from "../serve/programs.js";
import { must } from "../util/errors.js";
import { unlessAborted } from "../util/event-loop.js";
import { type Hooks, type Notify, silent } from "../util/events.js";
import { largest } from "../util/numbers.js";
import { Resources } from "../util/resources.js";
import { type PromptContext, promptLimit } from "./encode.js";
import type { Spec, TaskCommand, TrainingCommand } from "./resolve.js";
import { AdapterSync, serveSource } from "./vllm.js";

/** A model's configuration, tokenizer and template, which take no weights and no engine. */
export interface ModelText extends PromptContext {
  source: ModelSource;
  /** The date that the chat template sees. */
  now: Date;
}

/** Writes a date with no time zone, so that `new Date` gives a chat template the same day wherever the run is resumed. */
export function wallClock(date: Date): string {
  return new Date(date.getTime() - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 19);
}

/** `checkpoint` is the folder that a resumed run continues from, which holds its starting adapter's tokenizer files. */
export async function readModel(
  spec: Spec<Exclude<TaskCommand, "score">>,
  tasks: readonly LoadedTask[],
  notify: Notify,
  checkpoint?: string,
): Promise<ModelText> {
  const { command, settings, resumed } = spec;
  if ("useVllm" in settings && settings.useVllm) refuseStrata(settings);
  const source = await openSource(settings, notify, checkpoint);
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

/** Reads a model to sample from. Until the result is disposed, a run that is still training cannot remove its checkpoint. */
export async function readHeldModel(
  spec: Spec<"eval" | "generate" | "loadModel">,
  tasks: readonly LoadedTask[],
  notify: Notify,
): Promise<ModelText & Disposable> {
  using resources = new Resources();
  const { model, adapter } = resources.use(holdCheckpoints(spec.settings, notify));
  return resources.moveTo(await readModel({ ...spec, settings: { ...spec.settings, model, adapter } }, tasks, notify));
}

export interface OpenModel extends Disposable {
  /** The run's ranks, whose waits end when `signal` aborts. */
  ranks: Ranks;
  /** Aborts when the caller stops the command or another rank falls silent. */
  signal: AbortSignal;
  /** Returns a sampler of single responses, as evaluations need. `hooks` take the place of those that the model was opened with. */
  responder(sampling: SamplingSettings, hooks?: Hooks): Responder;
}

interface Opening {
  settings: ResponseSettings & MachineSettings & { rankTimeout?: number };
  chat: SamplerChat;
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
  sampler: Sampler,
  ranks: Ranks,
  hooks: Hooks,
): Omit<OpenModel, keyof Disposable> {
  const { settings, chat } = opening;
  function responder(sampling: SamplingSettings, own?: Hooks): Responder {
    const [notify, signal] = [(own ?? hooks).onProgress ?? silent, own?.signal ?? ranks.signal];
    return { sampler, sampling, chat, device, ranks, seed: settings.seed, notify, signal };
  }
  return { ranks, signal: ranks.signal, responder };
}

async function engineFor(settings: MachineSettings, architecture: Architecture, notify: Notify): Promise<Engine> {
  return withProvenPaths(await startEngine(settings, notify), architecture, notify);
}

/** The reward models of a command, of which only the small files have been read so far. */
type RewardModels = Pick<Scorer, "modelFiles" | "loadModels">;

const sizesOf = (models?: RewardModels): MemoryInputs["otherModels"] => (models?.modelFiles ?? []).map(declaredSizes);

/** Returns a test of whether a refusal may advise changing a setting: the command must allow that, and keep its rows. */
export function advisableSettings(
  { command, resumed }: Spec<Exclude<TaskCommand, "score">>,
  text: ModelText,
  sets: readonly Prompts[],
): (key: string) => boolean {
  // Where long prompts are skipped at a limit that the responses' limits leave, shorter responses would let longer prompts in.
  const isAtLimit = !text.settings.maxPromptTokens && sets.some(({ longest }) => longest >= promptLimit(text));
  return (key) => (!resumed || rulesFor(command, key).mayChange === true) && !(isAtLimit && /^max\w+Tokens$/.test(key));
}

/**
 * Plans from the model's config, so that a refusal comes before any weight is downloaded. It then plans again from the
 * weight files, which may hold other types than the config says, or a head that it calls tied.
 */
async function fetchIfItFits<Plan>(
  outline: ModelOutline,
  rewardModels: RewardModels | undefined,
  plan: (model: MemoryInputs["stored"]) => Plan,
): Promise<[StoredModel, Plan]> {
  plan(outline);
  const stored = await outline.fetch();
  const final = plan(stored);
  await rewardModels?.loadModels();
  return [stored, final];
}

/** `loadModel` and `serve` plan their memory before they have a prompt, for one of this many tokens. */
export const PLANNED_TOKENS = 512;

interface Planned {
  settings: ResponseSettings;
  prompts: Prompts;
  limits: SamplingLimits;
  plan(prompts: Prompts): SamplingLimits;
}

/**
 * Plans again for requests that are larger than planned, which throws if one cannot fit. Only calls with the same limits
 * are decoded together, so lowered limits hold for every call until the sampler is idle.
 */
function replanning(sampler: Sampler, { settings, prompts, limits: first, plan }: Planned): Sampler {
  const response = treeSize(
    stagesOf({ sections: must(prompts.sections[0]), agent: prompts.agent }, settings),
  ).pathTokens;
  let [limits, calls] = [first, 0];
  return {
    async sample(requests, shape, options) {
      const extraOf = ({ stages }: SampleRequest): number => (stages ? treeSize(stages).pathTokens - response : 0);
      const longest = largest(requests.map((request) => request.tokens.length + Math.max(0, extraOf(request))));
      const largestView = largest([0, ...requests.flatMap(({ views = [] }) => views.map(({ count }) => count))]);
      const own = longest > prompts.longest || largestView > 0 ? plan({ ...prompts, longest, largestView }) : first;
      if (calls++ === 0) limits = first;
      if (own.cachedTokens < limits.cachedTokens || own.rows < limits.rows) {
        const cachedTokens = Math.min(own.cachedTokens, limits.cachedTokens);
        // The rows fall to a power of two, so that ever longer prompts seldom have to wait for a new batch.
        limits = { ...own, cachedTokens, rows: 2 ** Math.floor(Math.log2(Math.min(own.rows, limits.rows))) };
      }
      return sampler.sample(requests, shape, { ...options, memory: limits }).finally(() => calls--);
    },
  };
}

/** Opens a model to sample from, for prompts as long as these. */
export async function openModel(
  spec: Spec<"eval" | "generate" | "loadModel">,
  text: ModelText,
  prompts: Prompts,
  hooks: Hooks,
  rewardModels?: RewardModels,
): Promise<OpenModel> {
  const [{ settings }, { source, chat, architecture }] = [spec, text];
  const notify = hooks.onProgress ?? silent;
  using resources = new Resources();
  let engine: Engine;
  let sampler: Sampler;
  if (settings.useVllm) {
    const served = await serveSource(source, settings, notify, hooks.signal);
    if (spec.command !== "loadModel") checkRoom(served.server, prompts, settings);
    sampler = vllmSampler({ ...served, chat, settings });
    await rewardModels?.loadModels();
    // The engine then serves only the ranks, and leaves the GPU to the server.
    engine = await startEngine({ ...settings, device: "cpu" }, notify);
  } else {
    const outline = await outlineOf(source, notify);
    engine = await engineFor(settings, architecture, notify);
    const inputs = {
      settings,
      otherModels: sizesOf(rewardModels),
      mayAdvise: advisableSettings(spec, text, [prompts]),
    };
    const plan = (stored: MemoryInputs["stored"], of = prompts): SamplingLimits =>
      planSampling(engine, { ...inputs, stored, prompts: of });
    const [stored, limits] = await fetchIfItFits(outline, rewardModels, plan);
    const model = loadStoredModel(engine, stored, resources.use(new Owner()));
    const local = localSampler({ model, chat, settings, memory: limits });
    const planned = { prompts, limits, settings, plan: (larger: Prompts) => plan(stored, larger) };
    sampler = spec.command === "loadModel" ? replanning(local, planned) : local;
  }
  const ranks = await meetRanks(engine, settings, hooks, resources);
  return resources.moveTo(responding({ settings, chat }, engine, withPrograms(sampler), ranks, hooks));
}

/** A model with what training needs beside it. */
export interface TrainableModel extends OpenModel {
  memory: MemoryPlan;
  learner: Learner;
  teacher?: Decoder;
  passes: StepPasses;
  /** Samples the steps' trees and the evaluations, from the weights as they are. */
  sampler: Sampler;
  /** Sends the adapter to the vLLM server, if one does the sampling. */
  vllm?: AdapterSync;
}

export interface TrainingInputs extends Omit<MemoryInputs, "otherModels"> {
  stored: ModelOutline;
  teacher?: ModelOutline;
  chat: SamplerChat;
  rewardModels?: RewardModels;
}

const memoryInputsOf = (inputs: TrainingInputs): MemoryInputs => ({
  ...inputs,
  otherModels: sizesOf(inputs.rewardModels),
});

/** What earlier runs leave in the process: more of libtorch's code, and a larger JavaScript heap. */
const LEFT_OVER_BYTES = 0.08e9;

/** Refuses a run that would be over its memory budget after other runs in this process. It downloads no weights. */
export async function checkMemory(inputs: TrainingInputs, workload: Workload, notify: Notify): Promise<void> {
  const { architecture } = inputs.stored.files;
  const engine = await engineFor(inputs.settings, architecture, notify);
  const startBytes = (engine.startBytes ?? 0) + LEFT_OVER_BYTES;
  planTraining({ ...engine, startBytes }, memoryInputsOf(inputs), workload);
}

export async function openTrainableModel(
  inputs: TrainingInputs,
  workload: Workload,
  hooks: Hooks,
): Promise<TrainableModel> {
  const { lora } = inputs;
  const settings: Settings<TrainingCommand> = inputs.settings;
  const notify = hooks.onProgress ?? silent;
  using resources = new Resources();
  const vllm =
    "useVllm" in settings && settings.useVllm
      ? resources.use(new AdapterSync({ ...inputs, settings: settings as Settings<"train">, notify }))
      : undefined;
  const engine = await engineFor(settings, inputs.stored.files.architecture, notify);
  const plan = (stored: MemoryInputs["stored"]): MemoryPlan =>
    planTraining(engine, { ...memoryInputsOf(inputs), stored }, workload);
  const [stored, memory] = await fetchIfItFits(inputs.stored, inputs.rewardModels, plan);
  await vllm?.server.connect(hooks.signal);
  resources.defer(() => bridge().releaseMemory());
  const learner = createLearner(
    { engine, stored, lora, settings, needsReference: workload.needsReference },
    resources.use(new Owner()),
  );
  resources.use(learner.optimizer);
  const taught = await inputs.teacher?.fetch();
  const teacher =
    taught &&
    loadStoredModel(await engineFor(settings, taught.files.architecture, notify), taught, resources.use(new Owner()));

  const ranks = await meetRanks(engine, settings, hooks, resources);
  const { signal } = ranks;
  await vllm?.shareName(ranks);
  const passes = resources.use(new StepPasses(learner, memory, settings, { rank: ranks.rank, signal, notify }));
  const shared = { chat: inputs.chat, settings };
  const plain = vllm
    ? vllmSampler({ ...shared, server: vllm.server, adapter: () => vllm.adapterOf(learner) })
    : resources.use(
        localSampler({
          ...shared,
          model: learner.policy,
          memory: memory.evaluation,
          featureStore: passes.featureStore,
          policyVersion: () => learner.optimizer.updates,
        }),
      );
  const sampler = withPrograms(plain);
  return resources.moveTo({
    ...responding(inputs, engine, sampler, ranks, hooks),
    memory,
    learner,
    teacher,
    passes,
    vllm,
    sampler,
  });
}
