/**
 * The memory plan says how to cut work up so that it stays within the budget, and refuses work that cannot. It needs only
 * the shapes and types of the weights, so it can run before they are downloaded.
 */
import type { ResponseSettings, Settings } from "../../config/schema.js";
import type { Engine } from "../../engine/runtime/engine.js";
import { frozenBytes, narrowWeights } from "../../model/hub/model.js";
import { quantizedTo } from "../../model/hub/quantize.js";
import { pageSizeFor, pagesInUse } from "../../model/nn/cache.js";
import type { TargetSequence } from "../../objective/terms.js";
import type { SamplingLimits } from "../../rollout/demand.js";
import { demandOfShape, untilFork } from "../../rollout/demand.js";
import type { Prompts } from "../../rollout/responses.js";
import type { TreeShape } from "../../rollout/sampler.js";
import { largestShape, stagesOf, treeSize } from "../../rollout/stages.js";
import { must } from "../../util/errors.js";
import { largest, sum } from "../../util/numbers.js";
import { type LoraPlan, planLora } from "../lora-plan.js";
import type { BatchLimits, MicroBatch } from "../micro-batches.js";
import { countOf, dequantizingBytes, Estimates } from "./estimates.js";
import type { ModelOutline, ModelSizes } from "./outline.js";
import { type PassSize, sizeAtMost, sizeOf, type Workload } from "./pass-size.js";
import { type Changes, type Choices, halvings, type Need, refuseIfOver, totalOf } from "./refusal.js";

/** On a CPU, products of 512 rows run at full speed, and those of 256 nearly so. */
const ENOUGH_ON_CPU = { enough: 512, enoughBelow: 256 };
/** The most tokens in a pass, where neither the user nor a GPU's memory gives another number. */
const MICRO_BATCH_TOKENS = 4096;
/** A GPU that is short of memory takes the first of these that fits. One that has plenty gains nothing past the most. */
const PASS_TOKENS_ON_GPU = { fewer: [MICRO_BATCH_TOKENS, 2048, 1024, 512], most: 16384 };
/** The shares of a GPU's spare memory that a cache may keep between steps, and that passes may take of the rest. */
const [KEPT_SHARE, PASS_SHARE] = [0.25, 0.9];
/** A sampler gains no speed from more rows than these, or from more tokens of prompts in a pass. */
const MOST_ROWS = { cpu: 192, gpu: 1024 };
const PREFILL_TOKENS = { cpu: 512, gpu: 8192 };
/** Image features may take half of what the work leaves free, up to this many bytes. */
const MOST_FEATURE_BYTES = 4e9;
/** A reward model's pass takes no further conversation once it has this many tokens. */
const REWARD_PASS_TOKENS = 1024;
/** A refusal advises no values below these, since a run with less would be of little use. */
const LEAST_ADVISED = {
  microBatchTokens: 32,
  maxThoughtTokens: 64,
  maxAnswerTokens: 32,
  maxResultTokens: 128,
  branches: 2,
  loraR: 4,
};

/** Returns the largest whole number up to `most` that fits, or `least` if no larger one does. */
function largestThat(fits: (count: number) => boolean, least: number, most: number): number {
  if (least >= most) return least;
  const middle = Math.ceil((least + most) / 2);
  return fits(middle) ? largestThat(fits, middle, most) : largestThat(fits, least, middle - 1);
}

/** The memory of sampling trees of one shape on the longest prompt, with every branch at its limit. */
class SamplingMemory {
  /** The tokens of the longest sequence and of the largest tree, each with its prompt. */
  readonly pathTokens: number;
  readonly treeTokens: number;
  private readonly oneTree: { cachedTokens: number; rows: number };
  /** Of the cache pages that a tree is promised, a CPU spends memory only on those that are written. */
  private readonly residentTokens: number;
  /** The cache that a tree takes while its thoughts are sampled. It is less than a whole tree's only where pages are scarce. */
  private readonly startTokens: number;
  private readonly kind: "cpu" | "gpu";

  /** `copiedBytes` is the size of the weights that the sampler holds a second time. */
  constructor(
    private readonly bytes: Estimates,
    private readonly prompts: Prompts,
    settings: ResponseSettings,
    shape: TreeShape = [],
    private readonly copiedBytes = 0,
  ) {
    const stages = prompts.sections.map((sections) => stagesOf({ sections, agent: prompts.agent }, settings, shape));
    this.kind = bytes.engine.device === "cpu" ? "cpu" : "gpu";
    this.pathTokens = prompts.longest + largest(stages.map((each) => treeSize(each).pathTokens));
    this.treeTokens = prompts.longest + largest(stages.map((each) => treeSize(each).tokens));
    const pageSize = pageSizeFor(bytes.engine, this.pathTokens);
    const demands = stages.map((each) => demandOfShape(each, prompts.longest, pageSize));
    const cachedTokens = pageSize * largest(demands.map(({ pages }) => pages));
    this.oneTree = { cachedTokens, rows: largest(demands.map(({ rows }) => rows)) };
    const written = pageSize * (Math.ceil(this.treeTokens / pageSize) + this.oneTree.rows - 1);
    const onGpu = pagesInUse(bytes.engine, { pages: cachedTokens / pageSize, sequences: this.oneTree.rows });
    this.residentTokens = this.kind === "cpu" ? Math.min(written, cachedTokens) : pageSize * onGpu;
    // A CPU prefills too slowly for pre-emption to pay, and with no page table it is rows that take the memory.
    const startPages = stages.map((each) => demandOfShape(untilFork(each), prompts.longest, pageSize).pages);
    const preempts = this.kind === "gpu" && bytes.engine.flash !== "stretches";
    this.startTokens = preempts ? pageSize * largest(startPages) : cachedTokens;
  }

  /** By default, the cache holds all the trees whole. */
  limitsOf(trees: number, cachedTokens = trees * this.oneTree.cachedTokens): SamplingLimits {
    return { cachedTokens, rows: trees * this.oneTree.rows, prefillTokens: PREFILL_TOKENS[this.kind] };
  }

  bytesOf(limits: SamplingLimits): number {
    const cachedTokens = (limits.cachedTokens * this.residentTokens) / this.oneTree.cachedTokens;
    return (
      cachedTokens * this.bytes.cacheState("token") +
      this.bytes.sampling({ ...limits, cachedTokens }, this.pathTokens) +
      this.bytes.tower(this.prompts.largestView, "frozen") +
      this.copiedBytes
    );
  }

  /** Returns limits for as many trees as can start in `spare` bytes, from 1 to `most`, and as much cache as then fits. */
  limitsWithin(spare: number, most = Infinity): SamplingLimits {
    const { cachedTokens: whole, rows } = this.oneTree;
    const leastFor = (trees: number): number => Math.max(whole, trees * this.startTokens);
    const fits = (trees: number, tokens: number): boolean => this.bytesOf(this.limitsOf(trees, tokens)) <= spare;
    const mostTrees = Math.min(most, Math.floor(MOST_ROWS[this.kind] / rows));
    const trees = largestThat((count) => fits(count, leastFor(count)), 1, mostTrees);
    return this.limitsOf(
      trees,
      largestThat((tokens) => fits(trees, tokens), leastFor(trees), trees * whole),
    );
  }

  get need(): Need {
    return { bytes: this.bytesOf(this.limitsOf(1)), what: "sampling from one prompt" };
  }
}

export interface SamplingInputs {
  settings: ResponseSettings;
  stored: ModelSizes & Pick<ModelOutline, "adapter">;
  prompts: Prompts;
  /** The frozen models that stay loaded beside this one, such as reward models. */
  otherModels: readonly ModelSizes[];
  /** Names the settings that a refusal may advise to change. By default it may advise any. */
  mayAdvise?(key: string): boolean;
}

/** What stays in memory for the whole run, and the kinds of work that take turns in the rest. */
interface Needs {
  held: Need[];
  passing: Need[];
}

function bytesToHold(engine: Engine, { files, weights }: ModelSizes): number {
  // Weights that are held in bf16 under fp32 arithmetic are widened a block at a time.
  const widened = (4 * countOf(narrowWeights(engine, weights))) / files.architecture.blocks.length;
  return frozenBytes(engine, weights) + dequantizingBytes(engine, weights.values()) + widened;
}

/** Returns a function that gives the bytes of the frozen weights, under changes that may quantise them. */
function frozenBytesUnder(engine: Engine, model: ModelSizes): (changes: Changes) => number {
  // A mixture of experts has tens of thousands of weights, and a search for advice asks hundreds of times.
  const known = new Map<number | undefined, number>();
  return ({ loadIn4bit, loadIn8bit }) => {
    const bits = loadIn4bit ? 4 : loadIn8bit ? 8 : undefined;
    if (!known.has(bits)) known.set(bits, bytesToHold(engine, { ...model, weights: quantizedTo(bits, model.weights) }));
    return must(known.get(bits));
  };
}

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

/** A GPU's fast paths are proven for each architecture when its model is loaded, so another model's plan cannot count on them. */
const withoutFastPaths = (engine: Engine): Engine => ({ ...engine, flash: undefined });

/** Adds the process's own size and the other models, which read sequences of up to `pathTokens`, to a model's needs. */
function allNeeds(bytes: Estimates, { otherModels }: SamplingInputs, own: Needs, pathTokens: number): Needs {
  const plain = withoutFastPaths(bytes.engine);
  const passes = otherModels.map(({ files }) => ({
    bytes: new Estimates(plain, files.architecture).forward(REWARD_PASS_TOKENS + pathTokens, pathTokens),
    what: "a reward model's pass",
  }));
  const weights = { bytes: sum(otherModels.map((model) => bytesToHold(plain, model))), what: "reward models" };
  return {
    held: [...own.held, weights, { bytes: bytes.runtime, what: "the process itself" }],
    passing: [...own.passing, ...passes],
  };
}

function peakOf({ held, passing }: Needs): Need[] {
  return [...held, passing.reduce((most, need) => (need.bytes > most.bytes ? need : most))];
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

/** A sampler on stock operators holds the adapter once more, with zeros between its layers: this many bytes a parameter. */
const fusedLoraBytes = ({ kernels }: Engine): number => (kernels ? 0 : 6);

export interface MemoryInputs extends SamplingInputs {
  settings: Settings<"sft">;
  lora: LoraPlan | undefined;
  teacher?: SamplingInputs["stored"];
  evalSets: readonly { prompts: Prompts }[];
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

const sampledAtOnce = (settings: Settings<"sft"> & { stepsPerGeneration?: number }): number =>
  settings.promptsPerStep * (settings.stepsPerGeneration ?? 1);

/** The memory of a training run under one choice of settings, whatever the budget. */
class TrainingMemory {
  readonly weights: number;
  readonly microBatch: BatchLimits;
  readonly worstPass: PassSize;
  readonly trees: SamplingMemory | undefined;
  readonly evaluations: { rows: number; sampling: SamplingMemory }[];
  readonly tower: number;
  readonly needs: Needs;
  /** The size of the trained weights in the type of the arithmetic, when every weight is trained. */
  readonly copiedBytes: number;
  /** What the largest step has to train on. */
  readonly step: Workload;

  /** `model` holds the number of the model's parameters, and their size when frozen. */
  constructor(
    private readonly bytes: Estimates,
    private readonly model: { parameters: number; frozenBytes: number; isNarrow: boolean },
    private readonly inputs: MemoryInputs,
    workload: Workload,
  ) {
    const { engine } = bytes;
    const { settings, lora, prompts } = inputs;
    // A trained parameter takes 16 bytes with its gradient and two moments. A starting adapter also has a frozen copy.
    const trained = lora
      ? lora.parameters * (16 + (lora.continues ? 4 : 0) + fusedLoraBytes(engine))
      : model.parameters * 16;
    this.weights = trained + (lora || workload.needsReference ? model.frozenBytes : 0);
    this.copiedBytes = lora || engine.kernels ? 0 : model.parameters * bytes.itemBytes;
    const sampling = (of: Prompts, shape?: TreeShape): SamplingMemory =>
      new SamplingMemory(bytes, of, settings, shape, this.copiedBytes);
    this.trees = workload.shape && sampling(prompts, workload.shape);
    this.evaluations = inputs.evalSets.map((set) => ({ rows: set.prompts.count, sampling: sampling(set.prompts) }));

    const most = settings.microBatchTokens ?? MICRO_BATCH_TOKENS;
    const { pathTokens, treeTokens } = this.trees ?? workload;
    this.step = { ...workload, pathTokens, treeTokens };
    this.microBatch = { most, ...(engine.device === "cpu" ? ENOUGH_ON_CPU : { enough: most }) };
    this.worstPass = sizeAtMost(engine, this.step, prompts.longest, settings.promptsPerStep, this.microBatch);
    this.tower = bytes.tower(prompts.largestView, settings.trainVisionTower ? "recomputed" : "frozen");

    const samplings = [this.trees ?? [], this.evaluations.map((set) => set.sampling)].flat();
    const passTokens = Math.max(this.worstPass.tokens, Math.min(most, this.worstPass.recomputed));
    const imageTokens = prompts.largestView > 0 ? sampledAtOnce(settings) * prompts.longest : 0;
    const held = [
      { bytes: this.weights, what: "the weights and the optimizer" },
      { bytes: bytes.features(imageTokens), what: "a step's images" },
    ];
    const passing = [
      { bytes: this.pass(this.worstPass, true), what: `a pass over ${passTokens} tokens` },
      { bytes: this.tower, what: "the vision tower" },
      ...samplings.map(({ need }) => need),
      ...this.otherPasses(this.worstPass),
    ];
    if (inputs.teacher) {
      const adapter = 4 * countOf(inputs.teacher.adapter?.tensors.values() ?? []);
      held.push({ bytes: bytesToHold(withoutFastPaths(engine), inputs.teacher) + adapter, what: "the teacher" });
    }
    const longest = largest([pathTokens, ...samplings.map((each) => each.pathTokens)]);
    this.needs = allNeeds(bytes, inputs, { held, passing }, longest);
  }

  /** The passes with no gradient that run on the same micro-batches. */
  private otherPasses(size: PassSize): Need[] {
    const { settings, lora, teacher } = this.inputs;
    const needs: Need[] = [];
    if (settings.learningRate === "auto") {
      // The trained weights are copied while an update is tried out.
      const copy = 4 * (lora?.parameters ?? this.model.parameters);
      needs.push({ bytes: copy + this.pass(size, true), what: "trying an update" });
    }
    if (teacher) {
      const bytes = new Estimates(withoutFastPaths(this.bytes.engine), teacher.files.architecture);
      needs.push({ bytes: bytes.pass(size, this.microBatch.most, 1, true), what: "the teacher's pass" });
    }
    return needs;
  }

  /** Returns the bytes of passes over this many tokens at once, with none recomputed. No sequence may be longer. */
  storing(tokens: number): number {
    const { settings, prompts } = this.inputs;
    const step = { ...this.step, treeTokens: Math.min(tokens, this.step.treeTokens) };
    const limits = { most: tokens, enough: tokens };
    const size = sizeAtMost(this.bytes.engine, step, prompts.longest, settings.promptsPerStep, limits);
    return largest([this.pass(size, false), ...this.otherPasses(size).map((need) => need.bytes)]);
  }

  pass(size: PassSize, recompute: boolean): number {
    const { bytes, inputs } = this;
    // Autograd would save the widened copy of each weight, and there is no room for those.
    if (this.model.isNarrow && !recompute) return Infinity;
    // In bf16, autograd saves the cast copy of each trained weight.
    const casts = recompute || bytes.itemBytes === 4 ? 0 : this.copiedBytes;
    return casts + bytes.pass(size, this.microBatch.most, inputs.lora?.rank ?? 0, recompute);
  }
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
