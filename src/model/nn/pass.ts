import type { Engine } from "../../engine/runtime/engine.js";
import type { Tensor } from "../../engine/tensor/tensor.js";
import type { Upload } from "../../engine/tensor/upload.js";
import { must } from "../../util/errors.js";
import type { Cache, CacheState } from "./cache.js";
import type { Layout } from "./layout.js";
import type { Adapter } from "./lora.js";
import type { Fused, Network, Weights } from "./modules.js";

/**
 * What a sampler adds to a pass. Each span of the layout then extends one cached sequence, and its keys are cache
 * slots.
 */
export interface Sampling {
  cache: Cache;
  /** The slot of each of the layout's tokens. */
  slots: number[];
  /** For each span, `pages` has its sequence's pages, and `states` has its row in the pools of per-branch state. */
  pages: (readonly number[])[];
  states: number[];
  /** True in decoding, where each span is a few sampled tokens, and false in prefill. */
  decoding: boolean;
}

/**
 * For each cache state, the tensors from earlier passes over a prefix: keys or values for all their tokens, or the last
 * recurrent state.
 */
export type Inherited = ReadonlyMap<CacheState, readonly Tensor[]>;

/**
 * Links a training pass to the passes over its prefix, where that is computed apart. Inherited keys come after the
 * layout's own.
 */
export interface Lineage {
  inherited?: Inherited;
  /** Receives each cache state of a pass over a single sequence, for the passes that continue that sequence. */
  saveState?(cacheState: CacheState, tensor: Tensor): void;
}

/** What is known of a pass on the host, before any tensor is made for it. */
export interface Frame {
  engine: Engine;
  layout: Layout;
  sampling?: Sampling;
}

/** A value that layers need on the device and share within a pass, such as RoPE's angles or an attention mask. */
export interface PassInput<T = unknown> {
  /** Inputs with the same key are computed once for a pass. */
  key: unknown;
  /** Adds the input's host data to `upload`. The returned function builds the input, once the upload has been sent. */
  stage(frame: Frame, upload: Upload): () => T;
}

/** One forward pass, as the blocks see it. */
export class Pass implements Network {
  readonly engine: Engine;
  readonly weights: Weights;
  readonly adapter?: Adapter;
  readonly fused?: Fused;

  constructor(
    { engine, weights, adapter, fused }: Network,
    private readonly inputs: ReadonlyMap<unknown, unknown>,
    readonly cache?: Cache,
    readonly loraDropout?: number,
    readonly lineage: Lineage = {},
  ) {
    this.engine = engine;
    this.weights = weights;
    this.adapter = adapter;
    this.fused = fused;
  }

  input<T>({ key }: PassInput<T>): T {
    return must(this.inputs.get(key)) as T;
  }
}
