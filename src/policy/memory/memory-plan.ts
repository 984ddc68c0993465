/**
 * The memory plan says how to cut work up so that it stays within the budget, and refuses work that cannot. It needs only
 * the shapes and types of the weights, so it can run before they are downloaded.
 */
import type { ResponseSettings, Settings } from "../../config/schema.js";
import type { Engine } from "../../engine/runtime/engine.js";
import { narrowWeights } from "../../model/hub/model.js";
import type { TargetSequence } from "../../objective/terms.js";
import type { SamplingLimits } from "../../rollout/demand.js";
import { largestShape } from "../../rollout/stages.js";
import { must } from "../../util/errors.js";
import { largest } from "../../util/numbers.js";
import { planLora } from "../lora-plan.js";
import type { BatchLimits, MicroBatch } from "../micro-batches.js";
import { countOf, Estimates } from "./estimates.js";
import { allNeeds, frozenBytesUnder, fusedLoraBytes, type Needs, peakOf, type SamplingInputs } from "./needs.js";
import { sizeOf, type Workload } from "./pass-size.js";
import { type Changes, type Choices, halvings, refuseIfOver, totalOf } from "./refusal.js";
import { largestThat, SamplingMemory } from "./sampling-memory.js";
import { type MemoryInputs, MICRO_BATCH_TOKENS, sampledAtOnce, TrainingMemory } from "./training-memory.js";

/** A GPU that is short of memory takes the first of these that fits. One that has plenty gains nothing past the most. */
const PASS_TOKENS_ON_GPU = { fewer: [MICRO_BATCH_TOKENS, 2048, 1024, 512], most: 16384 };
/** The shares of a GPU's spare memory that a cache may keep between steps, and that passes may take of the rest. */
const [KEPT_SHARE, PASS_SHARE] = [0.25, 0.9];
/** Image features may take half of what the work leaves free, up to this many bytes. */
const MOST_FEATURE_BYTES = 4e9;
/** A refusal advises no values below these, since a run with less would be of little use. */
const LEAST_ADVISED = {
  microBatchTokens: 32,
  maxThoughtTokens: 64,
  maxAnswerTokens: 32,
  maxResultTokens: 128,
  branches: 2,
  loraR: 4,
};

/** The ways to hold a model's frozen weights in fewer bits. */
function fewerBits({ stored: { files }, settings }: SamplingInputs): Choices {
  if (
    files.quantization?.method === "bitsandbytes" ||
    files.loadInBits === 4 ||
    ("useVllm" in settings && settings.useVllm)
  )
    return [];
  return files.loadInBits ? [{ loadIn8bit: false, loadIn4bit: true }] : [{ loadIn8bit: true }, { loadIn4bit: true }];
}

const advisable = ({ mayAdvise = () => true }: SamplingInputs, choices: Choices): Choices =>
  choices.filter((changes) => Object.keys(changes).every(mayAdvise));

function shorterResponses(settings: ResponseSettings): Choices[] {
  const keys = ["maxThoughtTokens", "maxAnswerTokens", "maxResultTokens"] as const;
  return keys.map((key) => halvings(key, settings[key], LEAST_ADVISED[key]));
}

/** Plans sampling with no training, as in `eval`, `generate` and `loadModel`. */
export function planSampling(engine: Engine, inputs: SamplingInputs): SamplingLimits {
  const { settings, stored, prompts } = inputs;
  const bytes = new Estimates(engine, stored.files.architecture);
  const adapterBytes = countOf(stored.adapter?.tensors.values() ?? []) * (4 + fusedLoraBytes(engine));
  const frozen = frozenBytesUnder(engine, stored);
  const needsUnder = (changes: Changes): Needs & { sampling: SamplingMemory } => {
    const held = [{ bytes: frozen(changes) + adapterBytes, what: "the weights" }];
    const sampling = new SamplingMemory(bytes, prompts, { ...settings, ...changes });
    return { sampling, ...allNeeds(bytes, inputs, { held, passing: [sampling.need] }, sampling.pathTokens) };
  };
  const others = [fewerBits(inputs), ...shorterResponses(settings)].map((choices) => advisable(inputs, choices));
  refuseIfOver({ peak: (changes) => peakOf(needsUnder(changes)), harmless: [], others }, engine.memoryBudget);
  const needs = needsUnder({});
  return needs.sampling.limitsWithin(engine.memoryBudget - totalOf(needs.held));
}

export interface MemoryPlan {
  /** The sampler's limits for the trees of a step, and for the single responses of an evaluation. */
  sampling: SamplingLimits;
  evaluation: SamplingLimits;
  microBatch: BatchLimits;
  /** Shared prefixes of up to this many tokens keep their autograd graphs while their children run. */
  trunkTokens: number;
  /** The room in which a frozen vision tower's features are kept from step to step. */
  featureBytes: number;
  /** Whether a backward pass must compute its activations again, in the decoder or in the tower. */
  recomputes(batch: MicroBatch<TargetSequence>): boolean;
  recomputesTower(tokens: number): boolean;
  estimate: { weights: number; peak: number; budget: number; recompute: boolean };
}

/** Refuses a run that is over the budget, having searched the settings for values with which it would fit. */
function refuseTrainingIfOver(
  budget: number,
  inputs: MemoryInputs,
  workload: Workload,
  memoryOf: (inputs: MemoryInputs, workload: Workload, changes: Changes) => TrainingMemory,
): void {
  const { stored } = inputs;
  const settings = inputs.settings as Settings<"train">;
  // The pilot of `plan` has trees of a shape of its own, which these settings do not decide.
  const hasOwnShape = workload.shape !== undefined && String(workload.shape) === String(largestShape(settings));
  const lora = inputs.lora ?? must(planLora({ ...settings, usePeft: true }, stored));
  function memoryUnder(changes: Changes): TrainingMemory {
    const changed = { ...settings, ...changes };
    const rank = Number(changes.loraR ?? lora.rank);
    const ranked = changed.usePeft ? { ...lora, rank, parameters: (lora.parameters * rank) / lora.rank } : undefined;
    const shape = hasOwnShape ? largestShape(changed) : workload.shape;
    return memoryOf({ ...inputs, settings: changed, lora: ranked }, { ...workload, shape }, changes);
  }
  function fewerBranches(key: "thoughts" | "answers", limit: "autoMaxThoughts" | "autoMaxAnswers"): Choices {
    const [name, value] = settings[key] === "auto" ? [limit, settings[limit]] : [key, settings[key]];
    const choices = hasOwnShape ? halvings(name, value, LEAST_ADVISED.branches) : [];
    // A setting that the trees do not use, such as `answers` under plain GRPO, would be refused if it were given.
    return choices.filter((changes) => memoryUnder(changes).trees?.treeTokens !== memoryUnder({}).trees?.treeTokens);
  }
  const ranks = stored.adapter ? [] : halvings("loraR", lora.rank, LEAST_ADVISED.loraR);
  const others = [
    fewerBits(inputs).map((changes) => (inputs.lora ? changes : { usePeft: true, ...changes })),
    ...shorterResponses(settings),
    fewerBranches("thoughts", "autoMaxThoughts"),
    fewerBranches("answers", "autoMaxAnswers"),
    inputs.lora ? ranks : [{}, ...ranks].map((changes) => ({ usePeft: true, ...changes })),
  ];
  const smallerPasses = halvings(
    "microBatchTokens",
    settings.microBatchTokens ?? MICRO_BATCH_TOKENS,
    LEAST_ADVISED.microBatchTokens,
  );
  refuseIfOver(
    {
      peak: (changes) => peakOf(memoryUnder(changes).needs),
      harmless: advisable(inputs, smallerPasses),
      others: others.map((choices) => advisable(inputs, choices)),
    },
    budget,
  );
}

type PassPlan = Pick<MemoryPlan, "microBatch" | "trunkTokens"> & { bytes: number; recompute: boolean };

/** Sizes the training passes for `room` bytes. `given` is the user's limit on the tokens of a pass. */
function planPasses(engine: Engine, memory: TrainingMemory, room: number, given: number | undefined): PassPlan {
  const { microBatch, worstPass, step } = memory;
  // Passes that shared less room than this would wait on the launches of their kernels, which costs more than recomputing.
  const least = Math.max(MICRO_BATCH_TOKENS, step.pathTokens);
  const fits = (tokens: number): boolean => memory.storing(tokens) <= PASS_SHARE * room;
  if (engine.device === "cpu" || !fits(least)) {
    const recompute = memory.pass(worstPass, false) > room;
    const trunkTokens = microBatch.most - Math.min(microBatch.most, microBatch.enough);
    return { microBatch, trunkTokens, recompute, bytes: memory.pass(worstPass, recompute) };
  }
  // A tree that fits goes through in one pass. A larger one shares the room between its trunks and their children.
  const stored = largestThat(fits, least, 2 * Math.max(least, given ?? PASS_TOKENS_ON_GPU.most));
  const most = given ?? Math.min(stored, PASS_TOKENS_ON_GPU.most);
  // Each trunk that kept its graph would also keep a cast copy of the trained weights.
  const trunkTokens = memory.copiedBytes > 0 ? 0 : Math.max(stored - most, Math.floor(stored / 2));
  const enough = Math.min(most, stored);
  const bytes = memory.storing(Math.min(stored, most + step.pathTokens));
  return {
    microBatch: { most, enough, enoughBelow: Math.min(most, stored - trunkTokens) },
    trunkTokens,
    recompute: false,
    bytes,
  };
}

export function planTraining(engine: Engine, inputs: MemoryInputs, workload: Workload): MemoryPlan {
  const { settings, stored, prompts } = inputs;
  const budget = engine.memoryBudget;
  const bytes = new Estimates(engine, stored.files.architecture);
  const [parameters, frozen] = [countOf(stored.weights.values()), frozenBytesUnder(engine, stored)];
  const isNarrow = narrowWeights(engine, stored.weights).size > 0;
  const memoryOf = (of: MemoryInputs, work: Workload, changes: Changes = {}): TrainingMemory =>
    new TrainingMemory(bytes, { parameters, frozenBytes: frozen(changes), isNarrow }, of, work);
  const fitsBudget = ({ needs }: TrainingMemory): boolean => totalOf(peakOf(needs)) <= budget;
  const sizes = engine.device === "cpu" || settings.microBatchTokens ? [] : PASS_TOKENS_ON_GPU.fewer;
  const memory =
    sizes
      .map((microBatchTokens) => memoryOf({ ...inputs, settings: { ...settings, microBatchTokens } }, workload))
      .find(fitsBudget) ?? memoryOf(inputs, workload);
  const { weights, trees, evaluations, needs } = memory;
  if (!fitsBudget(memory)) refuseTrainingIfOver(budget, inputs, workload, memoryOf);

  const spare = budget - totalOf(needs.held);
  const largestNeed = largest(needs.passing.map((need) => need.bytes));
  const passesIn = (room: number): PassPlan => planPasses(engine, memory, room, settings.microBatchTokens);
  // A GPU with memory to spare keeps a step's cache, so that it need not allocate that and record its graphs again.
  const ofStep = trees?.limitsOf(sampledAtOnce(settings));
  const cacheBytes = trees && ofStep ? trees.bytesOf(ofStep) : Infinity;
  const mayKeep = engine.device !== "cpu" && inputs.lora && !("useVllm" in settings && settings.useVllm);
  const hasRoom = cacheBytes <= Math.min(KEPT_SHARE * spare, spare - largestNeed);
  const keepsCache = mayKeep && hasRoom && !passesIn(spare - cacheBytes).recompute;
  const kept = keepsCache ? cacheBytes : 0;
  const room = spare - kept;
  const { microBatch, trunkTokens, recompute, ...passes } = passesIn(room);

  const samplings = [...(trees ? [{ rows: sampledAtOnce(settings), sampling: trees }] : []), ...evaluations];
  const passing = largest([
    kept + Math.max(passes.bytes, largestNeed),
    ...samplings.map(({ rows, sampling }) => sampling.bytesOf(sampling.limitsWithin(spare, rows))),
  ]);
  const [longest] = evaluations.map((set) => set.sampling).sort((a, b) => b.pathTokens - a.pathTokens);
  const single = longest ?? new SamplingMemory(bytes, prompts, settings);
  return {
    sampling: { ...(trees ?? single).limitsWithin(spare), keptTokens: keepsCache ? ofStep?.cachedTokens : 0 },
    evaluation: single.limitsWithin(spare),
    microBatch,
    trunkTokens,
    featureBytes: recompute ? 0 : Math.min(MOST_FEATURE_BYTES, (spare - passing) / 2),
    recomputes: (batch) => memory.pass(sizeOf(engine, batch, trunkTokens), false) > room,
    recomputesTower: (count) => bytes.tower(count, "stored") > room,
    estimate: { weights, peak: budget - spare + passing, budget, recompute },
  };
}
