/** What a sampler needs for a tree, and how many trees it can have under way in a given room. */
import type { ResponseSettings } from "../../config/schema.js";
import { pageSizeFor, pagesInUse } from "../../model/nn/cache.js";
import type { SamplingLimits } from "../../rollout/demand.js";
import { demandOfShape, untilFork } from "../../rollout/demand.js";
import type { Prompts } from "../../rollout/responses.js";
import type { TreeShape } from "../../rollout/sampler.js";
import { stagesOf, treeSize } from "../../rollout/stages.js";
import { largest } from "../../util/numbers.js";
import type { Estimates } from "./estimates.js";
import type { Need } from "./refusal.js";

/** A sampler gains no speed from more rows than these, or from more tokens of prompts in a pass. */
const MOST_ROWS = { cpu: 192, gpu: 1024 };
const PREFILL_TOKENS = { cpu: 512, gpu: 8192 };

/** Returns the largest whole number up to `most` that fits, or `least` if no larger one does. */
export function largestThat(fits: (count: number) => boolean, least: number, most: number): number {
  if (least >= most) return least;
  const middle = Math.ceil((least + most) / 2);
  return fits(middle) ? largestThat(fits, middle, most) : largestThat(fits, least, middle - 1);
}

/** The memory of sampling trees of one shape on the longest prompt, with every branch at its limit. */
export class SamplingMemory {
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
