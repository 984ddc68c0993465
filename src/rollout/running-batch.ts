/** The trees that the local sampler decodes together, with their pages. It lasts until the last of them is whole. */
import type { SamplingSettings } from "../config/schema.js";
import type { Decoder } from "../model/decoder.js";
import { pageSizeFor } from "../model/nn/cache.js";
import { PageTable } from "../model/nn/pages.js";
import { type FeatureStore, ImageFeatures } from "../model/vision/image-features.js";
import { largest } from "../util/numbers.js";
import type { Branch, Draw, SamplerChat, TreeRequest } from "./branches.js";
import { cacheSizeFor, demandOfTree, type SamplingLimits } from "./demand.js";
import type { ModelRunner } from "./model-runner.js";
import { type Batch, Scheduler } from "./scheduler.js";
import { treeSize } from "./stages.js";

export interface BatchInputs {
  model: Decoder;
  chat: SamplerChat;
  memory: SamplingLimits;
  images?: ImageFeatures;
  featureStore?: FeatureStore;
}

const longestPathOf = (requests: readonly TreeRequest[]): number =>
  largest(requests.map(({ tokens, stages }) => tokens.length + treeSize(stages).pathTokens));

export class RunningBatch<R extends TreeRequest & { sampling: SamplingSettings }> {
  readonly scheduler: Scheduler<R>;
  /** The most tokens that a sequence can come to. */
  readonly longestPath: number;
  private readonly table: PageTable;

  /** The cache is as large as these requests need, within the memory limits. It grows if others join. */
  constructor(
    private readonly inputs: BatchInputs,
    requests: readonly R[],
  ) {
    const { model, chat, memory } = inputs;
    this.longestPath = longestPathOf(requests);
    const size = cacheSizeFor(requests, memory, pageSizeFor(model.engine, this.longestPath));
    // The old cache is copied into the new one, so the two together must lie within the limits.
    const grown = {
      pageSize: size.pageSize,
      pages: Math.floor(memory.cachedTokens / size.pageSize) - size.pages,
      sequences: Math.floor(memory.rows) - size.sequences,
    };
    this.table = new PageTable(grown.pages >= size.pages && grown.sequences >= size.sequences ? grown : size);
    this.scheduler = new Scheduler(requests, chat, this.table, memory.prefillTokens);
    this.scheduler.capacity = size;
  }

  /** Queues more requests, unless one of them could never fit into this batch's cache. Returns whether it did. */
  join(requests: readonly R[]): boolean {
    const { size } = this.table;
    const demands = requests.map((request) => demandOfTree(request, size.pageSize));
    if (demands.some(({ pages, rows }) => pages > size.pages || rows > size.sequences)) return false;
    // Flash attention's page tables are as wide as the longest path.
    if (this.inputs.model.engine.flash && longestPathOf(requests) > this.longestPath) return false;
    this.scheduler.capacity = size;
    this.scheduler.add(requests);
    this.reusePrefixes();
    return true;
  }

  /** Lets new prompts start from cached prefixes. A recurrent layer has its state only at a sequence's end, so it cannot. */
  reusePrefixes(): void {
    const cacheStates = this.inputs.model.architecture.blocks.flatMap((block) => block.cacheStates);
    this.scheduler.reusesPrefixes = cacheStates.every(({ per }) => per === "token");
  }

  /** Runs the model on a batch, and gives the next token of each branch in `batch.drawing`. */
  async run(runner: ModelRunner, batch: Batch): Promise<Draw[][]> {
    const { inputs, scheduler } = this;
    runner.reserve(scheduler.capacity, this.longestPath);
    using ofThisPass = new ImageFeatures(undefined, undefined, inputs.featureStore);
    const features = await (inputs.images ?? ofThisPass).compute(inputs.model, batch.layout.views);
    const settingsOf = (branch: Branch): SamplingSettings => scheduler.requestOf(branch).sampling;
    return runner.run(batch, { copies: this.table.takeCopies(), settingsOf, features });
  }
}
