/** Runs the local sampler's passes, and holds their tensors: the cache, the model as it decodes, and recorded passes. */
import { isOutOfMemory } from "../engine/runtime/engine.js";
import { Replay } from "../engine/tensor/replay.js";
import { noGrad, Owner, scope } from "../engine/tensor/scope.js";
import { op, type Tensor } from "../engine/tensor/tensor.js";
import { Upload } from "../engine/tensor/upload.js";
import type { Decoder, PassOptions } from "../model/decoder.js";
import { Cache } from "../model/nn/cache.js";
import { forward } from "../model/nn/chain.js";
import { type CacheSize, type Copy, PageTable } from "../model/nn/pages.js";
import { must, phraseOf } from "../util/errors.js";
import { type Notify, warning } from "../util/events.js";
import { phrase } from "../util/phrase.js";
import type { Branch, Draw, DrawSettings } from "./branches.js";
import { DecodeGraphs, padToBucket } from "./decode-graphs.js";
import { nameOfSettings, stageBatchDraws } from "./draw.js";
import type { Batch } from "./scheduler.js";

interface RunInputs extends Pick<PassOptions, "features"> {
  /** The copies that forks need before the pass. */
  copies: readonly Copy[];
  settingsOf(branch: Branch): DrawSettings;
}

export class ModelRunner implements Disposable {
  /** The size of the cache, once there is one. */
  size?: CacheSize;
  private readonly owner = new Owner();
  private prepared?: { model: Decoder; banned: Tensor };
  private cache?: Cache;
  private graphs?: DecodeGraphs;
  /** Takes the place of graphs on the CPU's kernels. */
  private replay?: Replay;
  /** Graphs hold the head and the draw for the first settings only, since a server's calls may each have their own. */
  private recordedSettings?: string;

  constructor(
    private readonly model: Decoder,
    private readonly bannedIds: readonly number[],
    private readonly notify: Notify,
  ) {}

  /** Whether the cache will do for this size, and for sequences of `longestPath` tokens. */
  holds({ pageSize, pages, sequences }: CacheSize, longestPath: number): boolean {
    const { size, cache } = this;
    if (!cache || size?.pageSize !== pageSize || size.pages < pages || size.sequences < sequences) return false;
    return Math.ceil(cache.longestPath / pageSize) * pageSize >= longestPath;
  }

  /** Makes a cache that `holds` this much. A smaller one is copied into it, and freed. */
  reserve(size: CacheSize, longestPath: number): void {
    if (this.holds(size, longestPath)) return;
    const { engine, architecture } = this.model;
    this.prepared ??= {
      model: this.model.forSampling(this.owner),
      banned: this.owner.keep(() => this.model.indices(this.bannedIds)),
    };
    const cacheStates = architecture.blocks.flatMap((block) => block.cacheStates);
    const cache = new Cache(engine, cacheStates, new PageTable(size), longestPath);
    using old = this.cache;
    [this.cache, this.size] = [cache, size];
    for (const state of old ? cacheStates : []) {
      const [from, to] = [must(old).pool(state), cache.pool(state)];
      const rows = Math.min(from.size(0), to.size(0));
      scope(() => void op("copy_", to.narrow(0, 0, rows), from.narrow(0, 0, rows)));
    }
    // A recorded pass holds the addresses of its cache.
    for (const recorded of [this.graphs, this.replay]) recorded?.[Symbol.dispose]();
    this.graphs = undefined;
    if (architecture.blocks.some((block) => block.isDynamic)) return;
    if (engine.kernels) this.replay = new Replay();
    else if (engine.graphs) {
      this.graphs = new DecodeGraphs(engine.graphs, (error) => {
        // A later batch may have the room that this one lacks.
        if (!isOutOfMemory(error)) engine.graphs = undefined;
        this.notify(warning(phrase`Decoding without CUDA graphs, since recording failed: ${phraseOf(error)}`));
      });
    }
  }

  /** Makes the runner ready for another batch. Of frozen weights with an adapter, only the adapter can have changed. */
  reset(): void {
    this.model.updateFused();
    this.cache?.clear();
  }

  /** Whether recording a graph has failed, after which this runner records no more. */
  get hasFailed(): boolean {
    return this.graphs?.hasFailed ?? false;
  }

  /** Runs the model on a batch, and gives the next token of each branch in `batch.drawing`. */
  run(batch: Batch, { copies, settingsOf, features }: RunInputs): Draw[][] {
    const [{ model, banned }, cache] = [must(this.prepared), must(this.cache)];
    const { layout, rows, drawing, decoding } = batch;
    const graphs = decoding ? this.graphs : undefined;
    if (graphs) padToBucket(batch, cache.pageSize);
    const recordsDraw = graphs && this.recordsDrawWith(drawing.flat().map(settingsOf));

    const upload = new Upload();
    const pass = model.stage(layout, rows.length > 0 ? rows : [0], { sampling: { ...batch, cache }, features }, upload);
    const ofModel = { signature: upload.signature, words: upload.words };
    const draws = stageBatchDraws(drawing, settingsOf, upload, recordsDraw ? rows.length : undefined);
    const hidden = (): Tensor => noGrad(() => forward(pass()));
    const drawn = (from: Tensor): Tensor[] => draws.compute(model, from, banned);
    return noGrad(() => {
      cache.copy(copies);
      upload.send(model.engine.device);
      if (recordsDraw) return draws.read([graphs.run(upload, upload, () => scope(() => must(drawn(hidden())[0])))]);
      const recorder = decoding ? (graphs ?? this.replay) : undefined;
      return draws.read(drawn(recorder?.run(upload, ofModel, hidden) ?? hidden()));
    });
  }

  private recordsDrawWith(settings: readonly DrawSettings[]): boolean {
    const names = Array.from(new Set(settings), nameOfSettings);
    this.recordedSettings ??= names[0];
    return names.every((name) => name === this.recordedSettings);
  }

  [Symbol.dispose](): void {
    for (const held of [this.graphs, this.replay, this.cache, this.owner]) held?.[Symbol.dispose]();
  }
}
