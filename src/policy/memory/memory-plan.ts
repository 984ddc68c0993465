/** The memory plan: it refuses work that cannot fit before any weight is loaded, and says how to cut up work that can. */
import type { MachineSettings, ResponseSettings, Settings } from "../../config/schema.js";
import type { Engine } from "../../engine/runtime/engine.js";
import { frozenBytes } from "../../model/hub/model.js";
import { pageSizeFor } from "../../model/nn/cache.js";
import type { TargetSequence } from "../../objective/terms.js";
import { demandOfShape } from "../../rollout/demand.js";
import type { SamplingLimits } from "../../rollout/local-sampler.js";
import type { Prompts } from "../../rollout/responses.js";
import type { TreeShape } from "../../rollout/sampler.js";
import { stagesOf, treeSize } from "../../rollout/stages.js";
import { UserError } from "../../util/errors.js";
import { gigabytes, largest } from "../../util/numbers.js";
import { joined, option, phrase, type Wording } from "../../util/phrase.js";
import type { StoredModel } from "../load.js";
import type { LoraPlan } from "../lora-plan.js";
import type { BatchLimits, MicroBatch } from "../micro-batches.js";

import { countOf, Estimates } from "./estimates.js";
import { type PassSize, sizeAtMost, sizeOf, type Workload } from "./pass-size.js";

export type { Workload };

/** On a CPU, products of 512 rows run at full speed, and those of 256 nearly so. */
const ENOUGH_ON_CPU = { enough: 512, enoughBelow: 256 };
/** A sampler gains no speed from more rows than these, or from more tokens of prompts in a pass. */
const MOST_ROWS = { cpu: 192, gpu: 1024 };
const PREFILL_TOKENS = { cpu: 512, gpu: 8192 };
/** Image features may take half of what the work leaves free, up to this. */
const MOST_FEATURE_BYTES = 4e9;

interface Need {
  bytes: number;
  /** What takes the memory, and the settings that would shrink it. */
  what: string;
  remedy: Wording;
}

/** A GPU's default budget is of its free memory, which loaded reward models are already no part of. */
function withRewardModels(held: Need, bytes: number, engine: Engine, { memoryGb }: MachineSettings): Need {
  if (bytes === 0 || (engine.device !== "cpu" && !memoryGb)) return held;
  return { ...held, bytes: held.bytes + bytes, what: `${held.what}, beside ${gigabytes(bytes)} of reward models` };
}

/** Sampling trees of one shape on the longest prompt, with every branch at its limit. */
class Trees {
  readonly longestPath: number;
  private readonly one: { cachedTokens: number; rows: number };
  /** Of the pages that a tree is promised, a CPU spends memory only on those that are written. */
  private readonly takenTokens: number;

  constructor(
    private readonly bytes: Estimates,
    private readonly prompts: Prompts,
    settings: ResponseSettings,
    private readonly shape: TreeShape = [],
  ) {
    const stages = prompts.sections.map((sections) => stagesOf({ sections, agent: prompts.agent }, settings, shape));
    this.longestPath = prompts.longest + largest(stages.map((each) => treeSize(each).pathTokens));
    const pageSize = pageSizeFor(bytes.engine, this.longestPath);
    const demands = stages.map((each) => demandOfShape(each, prompts.longest, pageSize));
    this.one = {
      cachedTokens: pageSize * largest(demands.map(({ pages }) => pages)),
      rows: largest(demands.map(({ rows }) => rows)),
    };
    const tokens = prompts.longest + largest(stages.map((each) => treeSize(each).tokens));
    const written = pageSize * (Math.ceil(tokens / pageSize) + this.one.rows - 1);
    this.takenTokens = bytes.engine.device === "cpu" ? Math.min(written, this.one.cachedTokens) : this.one.cachedTokens;
  }

  private limitsOf(count: number): SamplingLimits {
    const prefillTokens = PREFILL_TOKENS[this.bytes.engine.device === "cpu" ? "cpu" : "gpu"];
    return { cachedTokens: count * this.one.cachedTokens, rows: count * this.one.rows, prefillTokens };
  }

  bytesOf(count: number): number {
    const limits = this.limitsOf(count);
    const tower = this.bytes.tower(this.prompts.largestView, "frozen");
    const taken = { ...limits, cachedTokens: count * this.takenTokens };
    return taken.cachedTokens * this.bytes.cacheState("token") + this.bytes.sampling(taken, this.longestPath) + tower;
  }

  /** How many go on at once. */
  countWithin(spare: number): number {
    let count = Math.max(1, Math.floor(MOST_ROWS[this.bytes.engine.device === "cpu" ? "cpu" : "gpu"] / this.one.rows));
    while (count > 1 && this.bytesOf(count) > spare) count--;
    return count;
  }

  limitsWithin(spare: number): SamplingLimits {
    return this.limitsOf(this.countWithin(spare));
  }

  get need(): Need {
    const keys = [
      ...(this.shape.some((count) => count > 1) ? ["thoughts", "answers"] : []),
      ...(this.prompts.agent ? ["maxTurns", "maxResultTokens"] : []),
      "maxThoughtTokens",
    ];
    const last = option(this.prompts.largestView > 0 ? "maxPixels" : "maxPromptTokens");
    const remedy = phrase`Lower ${joined(
      keys.map((key) => option(key)),
      ", ",
    )} or ${last}`;
    return { bytes: this.bytesOf(1), what: "sampling from one prompt", remedy };
  }
}

/** Returns what the budget leaves beside `held`, having checked that each passing need fits into that. */
function spareMemory({ engine, runtime }: Estimates, held: Need, passing: readonly Need[]): number {
  const fixed = held.bytes + runtime;
  for (const need of [{ ...held, bytes: 0 }, ...passing]) {
    if (fixed + need.bytes <= engine.memoryBudget) continue;
    throw new UserError(
      phrase`This run needs about ${gigabytes(fixed + need.bytes)} for ${need.what}, and its memory budget is
          ${gigabytes(engine.memoryBudget)}. ${need.remedy}, or raise ${option("memoryGb")} if there is more.`,
      { code: "OUT_OF_MEMORY" },
    );
  }
  return engine.memoryBudget - fixed;
}

/** For `eval` and `generate`. */
export function planSampling(
  engine: Engine,
  stored: StoredModel,
  prompts: Prompts,
  settings: ResponseSettings & MachineSettings,
  rewardModelBytes = 0,
): SamplingLimits {
  const bytes = new Estimates(engine, stored.files.architecture);
  const weights = frozenBytes(engine, stored.weights) + 4 * countOf(stored.adapter?.tensors.values() ?? []);
  const held = { bytes: weights, what: "the weights", remedy: "Use a smaller model" };
  const trees = new Trees(bytes, prompts, settings);
  return trees.limitsWithin(
    spareMemory(bytes, withRewardModels(held, rewardModelBytes, engine, settings), [trees.need]),
  );
}

export interface MemoryInputs {
  settings: Settings<"sft">;
  stored: StoredModel;
  lora: LoraPlan | undefined;
  prompts: Prompts;
  evalSets: readonly { prompts: Prompts }[];
  /** Of other models that stay loaded, such as reward models. */
  otherModelBytes: number;
}

export interface MemoryPlan {
  /** For the steps' trees, and for the evaluations' single branches. */
  sampling: SamplingLimits;
  evaluation: SamplingLimits;
  microBatch: BatchLimits;
  /** So many tokens of trunks keep their graphs while their children run. */
  trunkTokens: number;
  /** For a frozen tower's features, from step to step. */
  featureBytes: number;
  /** Whether a backward pass must compute its activations again, in the decoder or in the tower. */
  recomputes(batch: MicroBatch<TargetSequence>): boolean;
  recomputesTower(tokens: number): boolean;
  estimate: { weights: number; peak: number; budget: number; recompute: boolean };
}

export function planTraining(engine: Engine, inputs: MemoryInputs, workload: Workload): MemoryPlan {
  const { settings, stored, lora, prompts } = inputs;
  const bytes = new Estimates(engine, stored.files.architecture);
  const frozen = lora || workload.needsReference ? frozenBytes(engine, stored.weights) : 0;
  // A trained number has a gradient and two moments, and a starting adapter a frozen copy. A sampler on stock operators
  // has the adapter once more, with zeros between its layers.
  const weights =
    frozen +
    (lora
      ? lora.parameters * (16 + (lora.continues ? 4 : 0) + (engine.kernels ? 0 : 6))
      : countOf(stored.weights.values()) * 16);
  const most = settings.microBatchTokens;
  const microBatch = { most, ...(engine.device === "cpu" ? ENOUGH_ON_CPU : { enough: most }) };
  const trunkTokens = most - Math.min(most, microBatch.enough);
  const worst = sizeAtMost(engine, workload, prompts.longest, settings.promptsPerStep, microBatch);
  const tokens = Math.max(worst.tokens, Math.min(most, worst.recomputed));
  const pass = (size: PassSize, recompute: boolean): number => bytes.pass(size, most, lora?.rank ?? 0, recompute);
  const trees = workload.shape && new Trees(bytes, prompts, settings, workload.shape);
  const evaluations = inputs.evalSets.map((set) => ({
    rows: set.prompts.count,
    trees: new Trees(bytes, set.prompts, settings),
  }));
  const tower = bytes.tower(prompts.largestView, settings.trainVisionTower ? "recomputed" : "frozen");
  const remedy = lora
    ? phrase`Lower ${option("loraR")}, use a smaller model`
    : phrase`Train with LoRA (${option("usePeft")})`;
  const held = { bytes: weights, what: "the weights and the optimizer", remedy };
  const spare = spareMemory(bytes, withRewardModels(held, inputs.otherModelBytes, engine, settings), [
    {
      bytes: pass(worst, true),
      what: `a pass over ${tokens} tokens`,
      remedy: phrase`Lower ${option("microBatchTokens")}, ${option("maxThoughtTokens")} or ${option("maxPromptTokens")}`,
    },
    ...(trees ? [trees.need] : []),
    { bytes: tower, what: "the vision tower", remedy: phrase`Lower ${option("maxPixels")}` },
    ...evaluations.map((set) => set.trees.need),
  ]);

  const recompute = pass(worst, false) > spare;
  const sampling = (set: { rows: number; trees: Trees }): number =>
    set.trees.bytesOf(Math.min(set.rows, set.trees.countWithin(spare)));
  const steps = trees ? [{ rows: settings.promptsPerStep, trees }] : [];
  const passing = largest([pass(worst, recompute), ...[...steps, ...evaluations].map(sampling)]);
  const [longest] = evaluations.map((set) => set.trees).sort((a, b) => b.longestPath - a.longestPath);
  const single = longest ?? new Trees(bytes, prompts, settings);
  const budget = engine.memoryBudget;
  return {
    sampling: (trees ?? single).limitsWithin(spare),
    evaluation: single.limitsWithin(spare),
    microBatch,
    trunkTokens,
    featureBytes: recompute ? 0 : Math.min(MOST_FEATURE_BYTES, (spare - Math.max(passing, tower)) / 2),
    recomputes: (batch) => pass(sizeOf(engine, batch, trunkTokens), false) > spare,
    recomputesTower: (count) => bytes.tower(count, "stored") > spare,
    estimate: { weights, peak: budget - spare + passing, budget, recompute },
  };
}
