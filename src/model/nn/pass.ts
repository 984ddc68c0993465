import type { Engine } from "../../engine/runtime/engine.js";
import type { Tensor } from "../../engine/tensor/tensor.js";
import type { Upload } from "../../engine/tensor/upload.js";
import { must } from "../../util/errors.js";
import type { Cache, CacheState } from "./cache.js";
import type { Layout } from "./layout.js";
import type { Adapter } from "./lora.js";
import type { Fused, Network, Weights } from "./modules.js";

/** A sampler's part in a pass. Each span of the layout then extends one cached sequence, and its keys name slots. */
export interface Sampling {
  cache: Cache;
  /** The slot of each of the layout's tokens. */
  slots: number[];
  /** For each span: its sequence's pages, and its row in the pools of what is kept for each branch. */
  pages: (readonly number[])[];
  states: number[];
  /** Whether the spans are a few sampled tokens each, and not pieces of prompts. */
  decoding: boolean;
}

/** For each cache state, what the passes before have handed on: all of their tokens', or the last one's state. */
export type Inherited = ReadonlyMap<CacheState, readonly Tensor[]>;

/** In training, a prefix may have passes of its own. Inherited keys then follow a layout's own. */
export interface Lineage {
  inherited?: Inherited;
  /** Set in a pass over one sequence that others go on from. */
  handOn?(cacheState: CacheState, tensor: Tensor): void;
}

/** A pass before any tensor is made for it. */
export interface Frame {
  engine: Engine;
  layout: Layout;
  sampling?: Sampling;
}

/** Something that layers need on the device for a pass, and share: RoPE's angles, or what each token attends to. */
export interface PassInput<T = unknown> {
  /** Inputs with one key are made once. */
  key: unknown;
  /** Puts all that it needs of the frame in the upload. The function that it returns runs once that has been sent. */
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
