/** The memory plan: it refuses work that cannot fit before any weight is loaded, and says how to cut up work that can. */
import type { ResponseSettings, Settings } from "../config/schema.js";
import { frozenType, type StoredWeights } from "../hub/model.js";
import type { Architecture } from "../models/architecture.js";
import { TOWER_PATCHES } from "../models/image-features.js";
import { TILE_QUERIES, tilesOf } from "../nn/attention/tiles.js";
import type { Handoff } from "../nn/block.js";
import { pageSizeFor } from "../nn/cache.js";
import { chunkTokens } from "../nn/head.js";
import { keyCount, type Layout } from "../nn/layout.js";
import type { Prompts } from "../prompts/encode.js";
import { demandOfShape } from "../rollout/demand.js";
import type { SamplingLimits } from "../rollout/local-sampler.js";
import type { TreeShape } from "../rollout/sampler.js";
import { stagesFor, treeSize } from "../rollout/stages.js";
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
/** A sampler gains no speed from more rows than these, or from more tokens of prompts in a pass. */
const MOST_ROWS = { cpu: 192, gpu: 1024 };
const PREFILL_TOKENS = { cpu: 512, gpu: 8192 };

/** Of a pass: its tokens, and, without our kernel, the keys that a layer gathers and the pairs of query and key under a mask. */
interface PassSize {
  tokens: number;
  keys: number;
  pairs: number;
}

function sizeOf(engine: Engine, { tokens, spans }: Layout): PassSize {
  if (engine.kernels || engine.flash)
    return { tokens: tokens.length, keys: sum(spans.map((span) => keyCount(span.keys))), pairs: 0 };
  const masked = tilesOf(spans).filter((tile) => !tile.isRoot);
  return {
    tokens: tokens.length,
    keys: sum(masked.map((tile) => tile.keys)),
    pairs: sum(masked.map((tile) => tile.count * tile.keys)),
  };
}

/** The same before any layout is known, for so many tokens in trees of a workload. */
function sizeAtMost(engine: Engine, tokens: number, { pathTokens, treeTokens, shape = [] }: Workload): PassSize {
  const branches = Math.max(0, tokens - pathTokens);
  const leaves =
    shape.reduce((product, count) => product * count, 1) * Math.min(1, branches / (treeTokens - pathTokens || 1));
  const gatherings = engine.flash ? Math.ceil(tokens / treeTokens) * leaves : Math.ceil(branches / TILE_QUERIES);
  return { tokens, keys: (engine.flash ? tokens : branches) + gatherings * pathTokens, pairs: branches * pathTokens };
}

/** The bytes that each kind of work takes beside the weights. The estimates lean high. */
export class Estimates {
  private readonly itemBytes: number;

  constructor(
    readonly engine: Engine,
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

  /** What blocks hand on, for each token or for each branch. */
  handoff(per: Handoff["per"]): number {
    const handoffs = this.architecture.blocks
      .flatMap((block) => block.handoffs)
      .filter((handoff) => handoff.per === per);
    return sum(handoffs.map((handoff) => countOf([handoff]) * (handoff.dtype ? 4 : this.itemBytes)));
  }

  /** What one layer gathers of the keys and values, for each key. Our kernel reads them where they lie. */
  private gathered(): number {
    const { blocks } = this.architecture;
    return this.engine.kernels ? 0 : this.handoff("token") / blocks.length;
  }

  /** The masks of so many queries with so many keys each: as bytes on the host and the device, and as numbers. */
  private masks(queries: number, keys: number): number {
    return this.engine.kernels || this.engine.flash ? 0 : queries * keys * (3 + this.itemBytes);
  }

  /** A sampler's pass beside its cache: over a piece of a prompt, or over so many rows with so many cached tokens. */
  sampling({ rows, cachedTokens, prefillTokens }: SamplingLimits, longestPath: number): number {
    const { engine, architecture } = this;
    const { vocabSize, hiddenSize } = architecture;
    const tokens = Math.min(prefillTokens, rows * longestPath);
    const gathered = engine.flash ? 0 : this.gathered() * cachedTokens;
    const layers = Math.max(tokens, rows) * this.block(0) + this.masks(tokens, longestPath) + gathered;
    // A draw holds a row of logits in five forms, one of them fp64.
    const draws = Math.min(rows, chunkTokens(engine)) * vocabSize * 24;
    const wideHead = this.itemBytes === 2 && !engine.wideProduct ? 4 * vocabSize * hiddenSize : 0;
    return SLACK * Math.max(layers, draws) + wideHead + rows * this.handoff("branch");
  }

  /** A forward and backward pass. `rank` is LoRA's, or 0 when every weight is trained. */
  pass({ tokens, keys, pairs }: PassSize, rank: number, recompute: boolean): number {
    const { blocks, hiddenSize, vocabSize } = this.architecture;
    const block = tokens * this.block(rank) + keys * this.gathered();
    const kept = recompute ? block + tokens * blocks.length * hiddenSize * this.itemBytes : blocks.length * block;
    const head = 4 * vocabSize * (4 * Math.min(tokens, chunkTokens(this.engine)) + (rank === 0 ? 2 * hiddenSize : 0));
    return SLACK * (kept + block + head + this.masks(pairs, 1));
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

/** Sampling trees of one shape on the longest prompt, with every branch at its limit. */
class Trees {
  readonly longestPath: number;
  private readonly one: { cachedTokens: number; rows: number };

  constructor(
    private readonly bytes: Estimates,
    private readonly prompts: Prompts,
    settings: ResponseSettings,
    private readonly shape: TreeShape = [],
  ) {
    const stages = prompts.sections.map((tags) => stagesFor(tags, settings, ...shape));
    this.longestPath = prompts.longest + largest(stages.map((each) => treeSize(each).pathTokens));
    const pageSize = pageSizeFor(bytes.engine, this.longestPath);
    const demands = stages.map((each) => demandOfShape(each, prompts.longest, pageSize));
    this.one = {
      cachedTokens: pageSize * largest(demands.map(({ pages }) => pages)),
      rows: largest(demands.map(({ rows }) => rows)),
    };
  }

  private limitsOf(count: number): SamplingLimits {
    const prefillTokens = PREFILL_TOKENS[this.bytes.engine.device === "cpu" ? "cpu" : "gpu"];
    return { cachedTokens: count * this.one.cachedTokens, rows: count * this.one.rows, prefillTokens };
  }

  bytesOf(count: number): number {
    const limits = this.limitsOf(count);
    const tower = this.bytes.tower(this.prompts.largestView, "frozen");
    return limits.cachedTokens * this.bytes.handoff("token") + this.bytes.sampling(limits, this.longestPath) + tower;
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
    const fewer = this.shape.some((count) => count > 1) ? "--thoughts, --answers, " : "";
    const last = this.prompts.largestView > 0 ? "--max-pixels" : "--max-prompt-tokens";
    return {
      bytes: this.bytesOf(1),
      what: "sampling from one prompt",
      remedy: `Lower ${fewer}--max-thought-tokens or ${last}`,
    };
  }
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

/** For `eval` and `generate`. */
export function planSampling(
  engine: Engine,
  stored: StoredPolicy,
  prompts: Prompts,
  settings: ResponseSettings,
): SamplingLimits {
  const bytes = new Estimates(engine, stored.files.architecture);
  const weights = frozenBytes(engine, stored.weights) + 4 * countOf(stored.adapter?.tensors.values() ?? []);
  const held = { bytes: weights, what: "the weights", remedy: "Use a smaller model" };
  const trees = new Trees(bytes, prompts, settings);
  return trees.limitsWithin(spareMemory(engine, held, [trees.need]));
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
  /** For the steps' trees, and for the evaluations' single branches. */
  sampling: SamplingLimits;
  evaluation: SamplingLimits;
  microBatch: BatchLimits;
  /** Whether a backward pass must compute its activations again, in the decoder or in the tower. */
  recomputes(layout: Layout): boolean;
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
  const worst = sizeAtMost(engine, tokens, workload);
  const pass = (size: PassSize, recompute: boolean): number => bytes.pass(size, lora?.rank ?? 0, recompute);
  const lower = tokens > workload.pathTokens ? "--micro-batch-tokens" : "--max-thought-tokens or --max-prompt-tokens";
  const trees = workload.shape && new Trees(bytes, prompts, settings, workload.shape);
  const evaluations = inputs.evalSets.map((set) => ({
    rows: set.prompts.count,
    trees: new Trees(bytes, set.prompts, settings),
  }));
  const tower = bytes.tower(prompts.largestView, settings.trainVisionTower ? "recomputed" : "frozen");
  const remedy = lora ? "Lower --lora-r, use a smaller model" : "Train with LoRA (--use-peft)";
  const spare = spareMemory(engine, { bytes: weights, what: "the weights and the optimizer", remedy }, [
    { bytes: pass(worst, true), what: `a pass over ${tokens} tokens`, remedy: `Lower ${lower}` },
    ...(trees ? [trees.need] : []),
    { bytes: tower, what: "the vision tower", remedy: "Lower --max-pixels" },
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
    microBatch: { most, enough },
    recomputes: (layout) => pass(sizeOf(engine, layout), false) > spare,
    recomputesTower: (count) => bytes.tower(count, "stored") > spare,
    estimate: { weights, peak: budget - spare + passing, budget, recompute },
  };
}
