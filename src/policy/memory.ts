/** The memory plan: it refuses work that cannot fit before any weight is loaded, and says how to cut up work that can. */
import type { ResponseSettings, Settings } from "../config/schema.js";
import { frozenType, type StoredWeights } from "../hub/model.js";
import type { Architecture } from "../models/architecture.js";
import { TOWER_PATCHES } from "../models/image-features.js";
import { chunkTokens } from "../nn/head.js";
import type { Prompts } from "../prompts/encode.js";
import { PAGE, type SamplingMemory } from "../rollout/local-sampler.js";
import type { TreeShape } from "../rollout/sampler.js";
import { type Stage, stagesFor, treeSize } from "../rollout/stages.js";
import type { Engine } from "../runtime/engine.js";
import { UserError } from "../util/errors.js";
import { gigabytes, largest, sum } from "../util/numbers.js";
import type { StoredPolicy } from "./load.js";
import type { LoraPlan } from "./lora-plan.js";
import type { BatchLimits } from "./micro-batches.js";

/** Node, libtorch and a tokenizer, or CUDA's context and workspaces. */
const RUNTIME_BYTES = 0.5e9;
/** The heap cannot reuse every hole that freed tensors leave. */
const SLACK = 1.25;
/** On a CPU, products of this many rows already run at full speed. */
const ENOUGH_ON_CPU = 512;

/** The bytes that each kind of work takes beside the weights. The estimates lean high. */
export class Estimates {
  private readonly itemBytes: number;

  constructor(
    private readonly engine: Engine,
    private readonly architecture: Architecture,
  ) {
    this.itemBytes = engine.dtype === "float32" ? 4 : 2;
  }

  /** What one block saves for its backward pass, for one token. Stock operators save about twice what the kernels do. */
  private block(rank: number): number {
    const { blocks, modules } = this.architecture;
    const numbers = largest(blocks.map((block) => block.activations)) + (rank * modules.linears.size) / blocks.length;
    return numbers * this.itemBytes * (this.engine.kernels ? 1 : 2);
  }

  /** Sampling one tree whose branches all reach their limits. */
  tree(stages: readonly Stage[], prompt: number): number {
    const { blocks, vocabSize } = this.architecture;
    const { leaves, tokens } = treeSize(stages);
    const perToken = sum(blocks.flatMap((block) => block.handoffs).map((handoff) => handoff.perToken));
    // The cache grows by half at a time, and a draw holds a row of logits in five forms, one of them fp64.
    const cache = 1.5 * (prompt + tokens + leaves * stages.length * PAGE) * perToken * this.itemBytes;
    return cache + SLACK * (prompt * this.block(0) + leaves * vocabSize * 24);
  }

  /** A forward and backward pass. `rank` is LoRA's, or 0 when every weight is trained. */
  pass(tokens: number, rank: number, recompute: boolean): number {
    const { blocks, hiddenSize, vocabSize } = this.architecture;
    const block = this.block(rank);
    const kept = recompute ? block + blocks.length * hiddenSize * this.itemBytes : blocks.length * block;
    const head = 4 * vocabSize * (4 * Math.min(tokens, chunkTokens(this.engine)) + (rank === 0 ? 2 * hiddenSize : 0));
    return SLACK * (tokens * (kept + block) + head);
  }

  /** The vision tower on views of so many tokens: with no gradient, or with activations recomputed or stored. */
  tower(tokens: number, mode: "frozen" | "recomputed" | "stored"): number {
    const { vision } = this.architecture;
    if (!vision || tokens === 0) return 0;
    // A layer's input is about a thirtieth of what the layer makes.
    const layers = { frozen: 1, recomputed: 2 + vision.layers / 30, stored: 1 + vision.layers }[mode];
    return (
      SLACK * layers * Math.max(tokens, TOWER_PATCHES / vision.patchesPerToken) * vision.activations * this.itemBytes
    );
  }
}

interface Need {
  bytes: number;
  /** What takes the memory, and the settings that would shrink it. */
  what: string;
  remedy: string;
}

function countOf(tensors: Iterable<{ shape: readonly number[] }>): number {
  return sum(Array.from(tensors, ({ shape }) => shape.reduce((product, size) => product * size, 1)));
}

function frozenBytes(engine: Engine, stored: StoredWeights): number {
  return sum(
    Array.from(stored.values(), (entry) => countOf([entry]) * (frozenType(engine, entry) === "float32" ? 4 : 2)),
  );
}

/** What one tree on the longest prompt can take. */
function samplingNeed(bytes: Estimates, prompts: Prompts, settings: ResponseSettings, shape: TreeShape = []): Need {
  const trees = prompts.sections.map((tags) => bytes.tree(stagesFor(tags, settings, ...shape), prompts.longest));
  const fewer = shape.some((count) => count > 1) ? "--thoughts, --answers, " : "";
  return {
    bytes: largest(trees) + bytes.tower(prompts.largestView, "frozen"),
    what: "sampling from one prompt",
    remedy: `Lower ${fewer}--max-thought-tokens or ${prompts.largestView > 0 ? "--max-pixels" : "--max-prompt-tokens"}`,
  };
}

/** Returns what the budget leaves beside `held`, having checked that each passing need fits into that. */
function spareMemory(engine: Engine, held: Need, passing: readonly Need[]): number {
  const fixed = held.bytes + RUNTIME_BYTES;
  for (const need of [{ ...held, bytes: 0 }, ...passing]) {
    if (fixed + need.bytes <= engine.memoryBudget) continue;
    throw new UserError(
      `This run needs about ${gigabytes(fixed + need.bytes)} for ${need.what}, and its memory budget is ` +
        `${gigabytes(engine.memoryBudget)}. ${need.remedy}, or raise --memory-gb if there is more.`,
    );
  }
  return engine.memoryBudget - fixed;
}

function samplingMemory(bytes: Estimates, spare: number): SamplingMemory {
  return { shareOf: (stages, prompt) => bytes.tree(stages, prompt) / spare };
}

/** For `eval` and `generate`. */
export function planSampling(
  engine: Engine,
  stored: StoredPolicy,
  prompts: Prompts,
  settings: ResponseSettings,
): SamplingMemory {
  const bytes = new Estimates(engine, stored.files.architecture);
  const weights = frozenBytes(engine, stored.weights) + 4 * countOf(stored.adapter?.tensors.values() ?? []);
  const held = { bytes: weights, what: "the weights", remedy: "Use a smaller model" };
  return samplingMemory(bytes, spareMemory(engine, held, [samplingNeed(bytes, prompts, settings)]));
}

/** The most that a training step can ask for. */
export interface Workload {
  needsReference: boolean;
  /** The trees that it samples, if it does. */
  shape?: TreeShape;
  /** Tokens of the longest sequence and of the largest tree, with their prompt. */
  pathTokens: number;
  treeTokens: number;
}

export interface MemoryInputs {
  settings: Settings<"sft">;
  stored: StoredPolicy;
  lora: LoraPlan | undefined;
  prompts: Prompts;
  evalSets: readonly { prompts: Prompts }[];
}

export interface MemoryPlan {
  sampling: SamplingMemory;
  microBatch: BatchLimits;
  /** Whether a backward pass over so many tokens must compute its activations again, in the decoder or in the tower. */
  recomputes(tokens: number): boolean;
  recomputesTower(tokens: number): boolean;
  estimate: { weights: number; peak: number; budget: number; recompute: boolean };
}

export function planTraining(engine: Engine, inputs: MemoryInputs, workload: Workload): MemoryPlan {
  const { settings, stored, lora, prompts } = inputs;
  const bytes = new Estimates(engine, stored.files.architecture);
  const frozen = lora || workload.needsReference ? frozenBytes(engine, stored.weights) : 0;
  // A trained number has a gradient and two moments, and a starting adapter a frozen copy.
  const weights =
    frozen + (lora ? lora.parameters * (lora.continues ? 20 : 16) : countOf(stored.weights.values()) * 16);
  const most = settings.microBatchTokens;
  const enough = engine.device === "cpu" ? ENOUGH_ON_CPU : most;
  const together = Math.min(settings.promptsPerStep * workload.treeTokens, enough + workload.treeTokens);
  const tokens = Math.max(workload.pathTokens, Math.min(most, together));
  const pass = (count: number, recompute: boolean): number => bytes.pass(count, lora?.rank ?? 0, recompute);
  const lower = tokens > workload.pathTokens ? "--micro-batch-tokens" : "--max-thought-tokens or --max-prompt-tokens";
  const trees = workload.shape && samplingNeed(bytes, prompts, settings, workload.shape);
  const tower = bytes.tower(prompts.largestView, settings.trainVisionTower ? "recomputed" : "frozen");
  const remedy = lora ? "Lower --lora-r, use a smaller model" : "Train with LoRA (--use-peft)";
  const spare = spareMemory(engine, { bytes: weights, what: "the weights and the optimizer", remedy }, [
    { bytes: pass(tokens, true), what: `a pass over ${tokens} tokens`, remedy: `Lower ${lower}` },
    ...(trees ? [trees] : []),
    { bytes: tower, what: "the vision tower", remedy: "Lower --max-pixels" },
    ...inputs.evalSets.map((set) => samplingNeed(bytes, set.prompts, settings)),
  ]);

  const recomputes = (count: number): boolean => pass(count, false) > spare;
  const recompute = recomputes(tokens);
  const passing = Math.max(pass(tokens, recompute), Math.min(spare, settings.promptsPerStep * (trees?.bytes ?? 0)));
  const budget = engine.memoryBudget;
  return {
    sampling: samplingMemory(bytes, spare),
    microBatch: { most, enough },
    recomputes,
    recomputesTower: (count) => bytes.tower(count, "stored") > spare,
    estimate: { weights, peak: budget - spare + passing, budget, recompute },
  };
}
