/** The trees that the local sampler decodes together, with their cache. It lasts until the last of them is whole. */
import type { SamplingSettings } from "../config/schema.js";
import { isOutOfMemory } from "../engine/runtime/engine.js";
import { noGrad, Owner, scope } from "../engine/tensor/scope.js";
import { op, type Tensor } from "../engine/tensor/tensor.js";
import { Upload } from "../engine/tensor/upload.js";
import type { Decoder } from "../model/decoder.js";
import { Cache, type CacheState, pageSizeFor } from "../model/nn/cache.js";
import { forward } from "../model/nn/chain.js";
import { type CacheSize, PageTable } from "../model/nn/pages.js";
import { type FeatureStore, ImageFeatures } from "../model/vision/image-features.js";
import { must, phraseOf } from "../util/errors.js";
import { type Notify, warning } from "../util/events.js";
import { largest } from "../util/numbers.js";
import { phrase } from "../util/phrase.js";
import type { Draw, SamplerChat, TreeRequest } from "./branches.js";
import { DecodeGraphs, padToBucket } from "./decode-graphs.js";
import { cacheSizeFor, demandOfTree, type SamplingLimits } from "./demand.js";
import { stageBatchDraws } from "./draw.js";
import { type Batch, Scheduler } from "./scheduler.js";
import { treeSize } from "./stages.js";

export interface BatchInputs {
  model: Decoder;
  chat: SamplerChat;
  memory: SamplingLimits;
  images?: ImageFeatures;
  featureStore?: FeatureStore;
  notify: Notify;
}

const longestPathOf = (requests: readonly TreeRequest[]): number =>
  largest(requests.map(({ tokens, stages }) => tokens.length + treeSize(stages).pathTokens));

export class RunningBatch<R extends TreeRequest & { sampling: SamplingSettings }> implements Disposable {
  readonly scheduler: Scheduler<R>;
  private readonly table: PageTable;
  private readonly cacheStates: CacheState[];
  /** The most tokens that a sequence can come to. */
  private readonly longestPath: number;
  private readonly owner = new Owner();
  /** The first pass makes these. */
  private prepared?: { model: Decoder; banned: Tensor };
  private cache?: Cache;
  private cacheSize?: CacheSize;
  private graphs?: DecodeGraphs;

  /** The cache is as large as these requests need, within the memory limits. It grows if others join. */
  constructor(
    private readonly inputs: BatchInputs,
    requests: readonly R[],
  ) {
    const { model, chat, memory } = inputs;
    this.cacheStates = model.architecture.blocks.flatMap((block) => block.cacheStates);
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
    this.scheduler.reusesPrefixes = this.cacheStates.every(({ per }) => per === "token");
  }

  /** Runs the model on a batch, and gives the next token of each branch in `batch.drawing`. */
  async run(batch: Batch): Promise<Draw[][]> {
    const { inputs, scheduler } = this;
    this.prepared ??= {
      model: inputs.model.forSampling(this.owner),
      banned: this.owner.keep(() => inputs.model.indices(inputs.chat.bannedIds)),
    };
    const [{ model, banned }, cache] = [this.prepared, this.allocateCache()];
    const { layout, rows, drawing, decoding } = batch;
    using ofThisPass = new ImageFeatures(undefined, undefined, inputs.featureStore);
    const features = await (inputs.images ?? ofThisPass).compute(inputs.model, layout.views);
    const graphs = decoding ? this.graphs : undefined;
    if (graphs) padToBucket(batch, cache.pageSize);

    const upload = new Upload();
    const pass = model.stage(layout, rows.length > 0 ? rows : [0], { sampling: { ...batch, cache }, features }, upload);
    const ofModel = { signature: upload.signature, words: upload.words };
    const draw = stageBatchDraws(drawing, (branch) => scheduler.requestOf(branch).sampling, upload);
    return noGrad(() => {
      cache.copy(this.table.takeCopies());
      upload.send(model.engine.device);
      const compute = (): Tensor => noGrad(() => forward(pass()));
      return draw(model, graphs?.run(upload, ofModel, compute) ?? compute(), banned);
    });
  }

  /** Gives a cache of the scheduler's capacity. If that has grown, the old cache is copied and freed. */
  private allocateCache(): Cache {
    const { capacity } = this.scheduler;
    if (this.cache && this.cacheSize === capacity) return this.cache;
    const { engine, architecture } = this.inputs.model;
    const cache = new Cache(engine, this.cacheStates, new PageTable(capacity), this.longestPath);
    using old = this.cache;
    [this.cache, this.cacheSize] = [cache, capacity];
    for (const state of old ? this.cacheStates : []) {
      const rows = must(old).pool(state);
      scope(() => void op("copy_", cache.pool(state).narrow(0, 0, rows.size(0)), rows));
    }
    // A recorded graph holds the addresses of its cache.
    this.graphs?.[Symbol.dispose]();
    this.graphs = undefined;
    if (engine.graphs && !architecture.blocks.some((block) => block.isDynamic)) {
      this.graphs = new DecodeGraphs(engine.graphs, (error) => {
        // A later batch may have the room that this one lacks.
        if (!isOutOfMemory(error)) engine.graphs = undefined;
        this.inputs.notify(warning(phrase`Decoding without CUDA graphs, since recording failed: ${phraseOf(error)}`));
      });
    }
    return cache;
  }

  [Symbol.dispose](): void {
    for (const held of [this.graphs, this.cache, this.owner]) held?.[Symbol.dispose]();
  }
}
