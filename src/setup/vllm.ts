/** Puts a model's adapter on a vLLM server: a stored one once, and one that is being trained whenever it has changed. */
import { hash, randomUUID } from "node:crypto";
import { setMaxListeners } from "node:events";
import { rmSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, resolve } from "node:path";
import type { MachineSettings, Settings } from "../config/schema.js";
import type { VllmServerSettings } from "../config/settings/machine-settings.js";
import type { Ranks } from "../engine/distributed/ranks.js";
import { startEngine } from "../engine/runtime/engine.js";
import { HEAD_MODULE } from "../model/architecture.js";
import { openAdapter, type StoredAdapter, writeAdapter } from "../model/hub/adapter.js";
import type { ModelFiles } from "../model/hub/model.js";
import type { PixelLimits } from "../model/vision/vision.js";
import { ROUNDING_GAP } from "../objective/mismatch.js";
import type { TargetSequence } from "../objective/terms.js";
import type { Learner } from "../policy/learner.js";
import type { ModelSource } from "../policy/load.js";
import type { LoraPlan } from "../policy/lora-plan.js";
import type { StepPasses } from "../policy/step-passes.js";
import type { SamplerChat } from "../rollout/branches.js";
import type { Prompts } from "../rollout/responses.js";
import { LORA_RANKS, type ServerNeeds } from "../rollout/vllm/serve-command.js";
import { checkRoom, refuseHighTemperature, refuseStrata, samplingFields } from "../rollout/vllm/vllm-sampler.js";
import { imagesOf, NO_TOWER, type ServedAdapter, VllmServer } from "../rollout/vllm/vllm-server.js";
import { blameAsync, must, UserError } from "../util/errors.js";
import { type Notify, silent } from "../util/events.js";
import { cachedFolder } from "../util/folders.js";
import { largest, mean, range } from "../util/numbers.js";
import { option, phrase } from "../util/phrase.js";
import { checkModules, checkStored } from "./vllm-probes.js";

/** A server mostly computes in bf16, whatever the trainer does. */
const LARGEST_GAP = ROUNDING_GAP.bfloat16;
/** A check of the server's model samples at most so many sequences, of so many tokens each. */
const PROBE = { sequences: 16, tokens: 32 };

interface ServingInputs {
  settings: Settings<"train">;
  stored: { files: ModelFiles; adapter?: StoredAdapter };
  lora: LoraPlan | undefined;
  prompts: Prompts;
  evalSets: readonly { prompts: Prompts }[];
  chat: SamplerChat;
  notify: Notify;
}

/** A tree that is sampled ahead takes its old log-probabilities from the server. */
const samplesAhead = (settings: Settings<"train">): boolean =>
  settings.stepsPerGeneration > 1 || settings.maxStaleness > 0;

/**
 * Which log-probabilities to ask the server for. The trainer's apply the temperature and no top-k or top-p, where the
 * server's apply all of them ("processed") or none ("raw").
 */
function logprobsFor(settings: Settings<"train">): ServerNeeds["logprobs"] {
  const { temperature, topK, topP } = settings;
  if (topK === 0 && topP === 1) return temperature === 1 ? undefined : "processed";
  if (temperature === 1) return "raw";
  const otherwise = samplesAhead(settings)
    ? phrase` with neither ${option("stepsPerGeneration")} nor ${option("maxStaleness")}`
    : "";
  throw new UserError(
    phrase`With ${option("topK")} or ${option("topP")} and a ${option("temperature")} other than 1, vLLM's
        log-probabilities are not those that the loss needs. Leave one of them out, or pass
        ${option("vllmImportanceSamplingCorrection", false)}${otherwise}.`,
  );
}

/** A starting adapter may also have layers that are not trained. */
const modulesOf = ({ stored, lora }: ServingInputs): string[] =>
  stored.adapter?.modules ?? [...must(lora).shapes.keys()];

function visionNeeds(
  { architecture: { vision } }: ModelFiles,
  modules: readonly string[],
  limits: PixelLimits,
): ServerNeeds["vision"] {
  if (!vision) return undefined;
  // The processor's arguments are the same for an image of any size.
  const { processorKwargs } = vision.plan({ width: 1000, height: 1000 }, limits);
  return { processorKwargs, adaptsTower: modules.some((module) => vision.modules.linears.has(module)) };
}

function needsOf(inputs: ServingInputs): ServerNeeds {
  const { settings, stored, lora, prompts } = inputs;
  if (!lora)
    throw new UserError(
      phrase`${option("useVllm")} sends the server a LoRA adapter, so it does not take ${option("usePeft", false)}.`,
    );
  if (lora.rank > largest(LORA_RANKS))
    throw new UserError(phrase`vLLM takes a ${option("loraR")} of at most ${largest(LORA_RANKS)}.`);
  const vision = visionNeeds(stored.files, modulesOf(inputs), settings);
  if (vision?.adaptsTower && prompts.largestView > 0) throw new UserError(NO_TOWER);
  refuseStrata(settings);
  refuseHighTemperature(settings);
  if ((settings.vllmImportanceSamplingClipMin ?? 0) >= (settings.vllmImportanceSamplingClipMax ?? Infinity)) {
    throw new UserError(
      phrase`${option("vllmImportanceSamplingClipMin")} must be below ${option("vllmImportanceSamplingClipMax")}.`,
    );
  }
  const usesLogprobs = settings.vllmImportanceSamplingCorrection || samplesAhead(settings);
  const logprobs = usesLogprobs ? logprobsFor(settings) : undefined;
  return {
    repository: stored.files.repository,
    loraRank: lora.rank,
    adapters: Math.ceil(settings.maxStaleness / (settings.stepsPerGeneration * settings.numIterations)) + 1,
    adaptsHead: modulesOf(inputs).includes(HEAD_MODULE),
    vision,
    logprobs,
  };
}

/** An adapter that stays on the server, however the weights change, until this is disposed. */
export interface HeldAdapter extends Disposable {
  adapter: ServedAdapter;
  /** Aborts when the run ends. */
  signal: AbortSignal;
}

/** Keeps the server on the weights that are being trained. After an update, the next sample first sends the adapter. */
export class AdapterSync implements Disposable {
  readonly server: VllmServer;
  private readonly folder: string;
  private run: string = randomUUID();
  /** The adapters in the folder, by name, each with the number of its holds. */
  private readonly written = new Map<string, number>();
  private readonly ended = new AbortController();

  constructor(private readonly inputs: ServingInputs) {
    const { settings, stored, prompts, evalSets, notify } = inputs;
    this.folder = settings.vllmAdapterFolder ?? tmpdir();
    this.server = new VllmServer(settings, needsOf(inputs), notify, (server, signal) => {
      for (const set of [{ prompts }, ...evalSets]) checkRoom(server, set.prompts, settings);
      return checkModules(server, { modules: modulesOf(inputs), files: stored.files, folder: this.folder }, signal);
    });
  }

  /** Gives all ranks one name for their adapter, so that the server batches their requests together. */
  async shareName(ranks: Ranks): Promise<void> {
    this.run = must((await ranks.gather(this.run))[0]);
  }

  /** The first rank that needs the adapter writes it. By then no rank uses an earlier one that is not held, since all meet at an update. */
  async adapterOf({ policy, optimizer }: Learner): Promise<ServedAdapter> {
    const { stored } = this.inputs;
    const name = `grpo-ma-${this.run}-${optimizer.updates}`;
    const path = resolve(this.folder, name);
    const unused = [...this.written].flatMap(([other, holds]) => (other !== name && holds === 0 ? [other] : []));
    for (const other of unused) {
      this.written.delete(other);
      await this.server.unload(other);
      this.remove(other);
    }
    await blameAsync(phrase`Cannot write the adapter for vLLM in ${option("vllmAdapterFolder")}`, () =>
      cachedFolder(path, silent, async (folder) => writeAdapter(folder, must(policy.adapter), stored.files, 0)),
    );
    this.written.set(name, this.written.get(name) ?? 0);
    return { name, path, policyVersion: optimizer.updates };
  }

  /** Puts the present weights on the server, for sampling that goes on while they are updated. */
  async hold(learner: Learner, stop: AbortSignal): Promise<HeldAdapter> {
    const signal = AbortSignal.any([stop, this.ended.signal]);
    const adapter = await this.adapterOf(learner);
    await this.server.send(adapter, signal);
    const count = (change: number): void =>
      void this.written.set(adapter.name, must(this.written.get(adapter.name)) + change);
    count(1);
    return { adapter, signal, [Symbol.dispose]: () => count(-1) };
  }

  /**
   * Stops the run if `gap`, a step's mean difference between the server's and the trainer's log-probabilities, shows that
   * the server runs another model. LoRA's dropout, the temperature, top-k and top-p can widen that gap too, so a large
   * one is measured again without them, on new samples from where the step's `sequences` start.
   */
  async checkModel(
    gap: number,
    sequences: readonly TargetSequence[],
    { learner, passes, ranks }: { learner: Learner; passes: StepPasses; ranks: Ranks },
  ): Promise<void> {
    if (!(gap > LARGEST_GAP)) return;
    const adapter = await this.adapterOf(learner);
    const fields = samplingFields({ temperature: 1, topK: 0, topP: 1 }, { ...this.inputs.chat, bannedIds: [] });
    const signal = AbortSignal.any([ranks.signal]);
    setMaxListeners(0, signal);
    const probes = await Promise.all(
      sequences.slice(0, PROBE.sequences).map(async (sequence, seed) => {
        const prompt = sequence.tokens.slice(0, sequence.positions[0]);
        const request = { ...fields, prompt, seed, max_tokens: Math.min(PROBE.tokens, sequence.positions.length) };
        const images = await imagesOf(sequence);
        const { tokens, logprobs } = await this.server.complete({ ...request, images }, adapter, signal);
        const positions = range(tokens.length, prompt.length);
        return [{ tokens: [...prompt, ...tokens], views: sequence.views, positions, logprobs }];
      }),
    );
    const gaps = (await passes.logProbsUnder(learner.policy, probes, 1)).flatMap(([{ logprobs }, ours]) =>
      ours.map((logProb, i) => Math.abs(logProb - must(logprobs[i]))),
    );
    const measured = mean((await ranks.gather(gaps)).flat());
    if (!(measured > LARGEST_GAP)) return;
    const fault =
      `gives log-probabilities that are ${measured.toPrecision(2)} a token from the trainer's, which rounding cannot ` +
      "explain. It is running another model, revision or quantisation, so the step was not trained on";
    throw new UserError(this.server.client.advice(fault));
  }

  private remove(name: string): void {
    rmSync(resolve(this.folder, name), { recursive: true, force: true });
  }

  [Symbol.dispose](): void {
    this.ended.abort();
    this.server[Symbol.dispose]();
    for (const name of this.written.keys()) this.remove(name);
  }
}

/** The adapter's name follows from its file, so that ranks agree on it and other weights get another. */
function asServed({ tensors }: StoredAdapter): ServedAdapter {
  const file = resolve(must([...tensors.values()][0]).path);
  const { size, mtimeMs } = statSync(file);
  return { name: `grpo-ma-${hash("sha256", `${file} ${size} ${mtimeMs}`).slice(0, 16)}`, path: dirname(file) };
}

/**
 * Connects `eval` or `generate` to a server, so that they load no weights. The adapter stays on the server for the
 * next evaluation.
 */
export async function serveSource(
  { files, adapter }: ModelSource,
  settings: VllmServerSettings & MachineSettings & PixelLimits,
  notify: Notify,
  signal?: AbortSignal,
): Promise<{ server: VllmServer; adapter?: () => Promise<ServedAdapter> }> {
  const stored = adapter === undefined ? undefined : await openAdapter(adapter, files.architecture, notify);
  const served = stored && asServed(stored);
  const head = stored?.modules.filter((module) => module === HEAD_MODULE) ?? [];
  const needs = {
    repository: files.repository,
    loraRank: stored?.rank,
    adaptsHead: head.length > 0,
    vision: visionNeeds(files, stored?.modules ?? [], settings),
  };
  const server = new VllmServer(settings, needs, notify, async (met, stop) => {
    if (!stored) return;
    await startEngine({ ...settings, device: "cpu" }, notify);
    await checkModules(met, { modules: head, files, folder: tmpdir() }, stop);
    await checkStored(met, stored, must(served).path, stop);
  });
  await server.connect(signal);
  return { server, adapter: served && (async () => served) };
}
