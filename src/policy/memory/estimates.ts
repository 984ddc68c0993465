import { type Engine, HEAP_GROWTH_BYTES } from "../../engine/runtime/engine.js";
import type { Architecture } from "../../model/architecture.js";
import type { WeightSpec } from "../../model/hub/model.js";
import { TILE_QUERIES } from "../../model/nn/attention/tiles.js";
import type { CacheState } from "../../model/nn/cache.js";
import { chunkTokens } from "../../model/nn/head.js";
import { TOWER_PATCHES } from "../../model/vision/image-features.js";
import type { SamplingLimits } from "../../rollout/demand.js";
import { largest, sum } from "../../util/numbers.js";

import type { PassSize } from "./pass-size.js";

/** The usual size of Node with libtorch, of CUDA's workspaces, and of a tokenizer for each of its tokens. */
const RUNTIME_BYTES = { cpu: 0.36e9, gpu: 0.5e9, token: 1000 };
/** What a process gains once it computes: more of libtorch's code, its threads' buffers, and a larger JavaScript heap. */
const WARMING_BYTES = HEAP_GROWTH_BYTES + 0.02e9;
/** The heap cannot reuse every hole that freed tensors leave. A training pass keeps most of its tensors, and leaves fewer. */
const [SLACK, PASS_SLACK] = [1.25, 1.12];
/** The ratio of a running block's temporaries to what it saves for the backward pass, fitted to bench/families.ts. */
const PASSING = { kernels: 1.9, stock: 1.35 };
/** A recurrent layer holds a state this many times over while it updates it. */
const STATE_COPIES = 3;

export function countOf(tensors: Iterable<{ shape: readonly number[] }>): number {
  return sum(Array.from(tensors, ({ shape }) => shape.reduce((product, size) => product * size, 1)));
}

/**
 * Returns the bytes in which stock operators make one quantised layer dense for its product. That takes 6 bytes a value,
 * and 2 more are left for holes in the heap. CUDA graphs keep as much again in a pool of their own.
 */
export function dequantizingBytes(engine: Engine, weights: Iterable<WeightSpec>): number {
  if (engine.kernels) return 0;
  const values = Array.from(weights, (spec) => (spec.packing ? countOf([spec]) : 0));
  return (engine.graphs ? 16 : 8) * largest([0, ...values]);
}

/** Estimates the bytes that each kind of work takes beside the weights. */
export class Estimates {
  /** The size of the process itself. One that is already larger than usual, as with a large data set, is measured. */
  readonly runtime: number;
  readonly itemBytes: number;
  /** How many linear layers have LoRA by default. */
  private readonly adapted: number;

  constructor(
    readonly engine: Engine,
    private readonly architecture: Architecture,
  ) {
    this.itemBytes = engine.dtype === "float32" ? 4 : 2;
    this.adapted = [...architecture.modules.linears.keys()].filter(
      (name) => !architecture.onRequest?.test(name),
    ).length;
    const { cpu, gpu, token } = RUNTIME_BYTES;
    const measured = (engine.startBytes ?? 0) + WARMING_BYTES;
    this.runtime = engine.device === "cpu" ? Math.max(cpu + token * architecture.vocabSize, measured) : gpu;
  }

  /** Returns the bytes that each block saves for its backward pass, for one token. */
  private saved(rank: number): number[] {
    const { blocks } = this.architecture;
    const lora = (rank * this.adapted) / blocks.length;
    return blocks.map(
      ({ activations }) => (activations[this.engine.kernels ? "kernels" : "stock"] + lora) * this.itemBytes,
    );
  }

  /** Returns the bytes of temporaries that the largest block needs while it runs, for one token. */
  private block(rank: number): number {
    const more = largest(this.architecture.blocks.map(({ temporaries = 0 }) => temporaries)) * this.itemBytes;
    return PASSING[this.engine.kernels ? "kernels" : "stock"] * largest(this.saved(rank)) + more;
  }

  /** Returns the bytes of all layers' cache for one token (keys and values) or for one branch (recurrent states). */
  cacheState(per: CacheState["per"]): number {
    const cacheStates = this.architecture.blocks
      .flatMap((block) => block.cacheStates)
      .filter((cacheState) => cacheState.per === per);
    return sum(cacheStates.map((cacheState) => countOf([cacheState]) * (cacheState.dtype ? 4 : this.itemBytes)));
  }

  /** Returns the bytes of that cache in one of the layers that have it. */
  private inOneLayer(per: CacheState["per"]): number {
    const layers = this.architecture.blocks.filter(({ cacheStates }) =>
      cacheStates.some((cacheState) => cacheState.per === per),
    );
    return this.cacheState(per) / Math.max(1, layers.length);
  }

  /**
   * Sliding windows, and image tokens that attend to each other, each need a mask over every query, the prompt's too.
   * Returns the bytes of those masks, and the number of keys that are gathered for them.
   */
  private patternMasks(tokens: number, path: number): { masks: number; keys: number } {
    const { engine, architecture } = this;
    const patterns = architecture.blocks.flatMap(({ attentionPattern }) =>
      attentionPattern && (!engine.flash || attentionPattern.wholeViews) ? [attentionPattern] : [],
    );
    const kinds = engine.kernels ? 0 : new Set(patterns.map(({ window }) => window)).size;
    return {
      masks: kinds * tokens * path * (3 + this.itemBytes),
      keys: kinds && Math.ceil(tokens / TILE_QUERIES) * path,
    };
  }

  /** Returns the bytes of a [queries, keys] mask, which exists as booleans on the host and the device, and as numbers. */
  private masks(queries: number, keys: number): number {
    return this.engine.kernels || this.engine.flash ? 0 : queries * keys * (3 + this.itemBytes);
  }

  /** Returns the bytes of a pass with no gradient over `tokens`, in sequences of up to `path` tokens. */
  forward(tokens: number, path: number): number {
    return SLACK * (tokens * this.block(0) + this.masks(tokens, path) + this.patternMasks(tokens, path).masks);
  }

  /** Returns the bytes that a sampler needs beside its keys and values, to prefill a prompt or to decode `rows`. */
  sampling({ rows, cachedTokens, prefillTokens }: SamplingLimits, longestPath: number): number {
    const { engine, architecture } = this;
    const { vocabSize, hiddenSize } = architecture;
    const tokens = Math.min(prefillTokens, rows * longestPath);
    const gathered = engine.flash || engine.kernels ? 0 : this.inOneLayer("token") * cachedTokens;
    const layers =
      Math.max(tokens, rows) * this.block(0) +
      this.masks(tokens, longestPath) +
      this.patternMasks(tokens, longestPath).masks +
      gathered +
      STATE_COPIES * rows * this.inOneLayer("branch");
    // A draw holds a row of logits in up to six forms.
    const draws = Math.min(rows, chunkTokens(engine)) * vocabSize * 24;
    const wideHead = this.itemBytes === 2 && !engine.wideProduct ? 4 * vocabSize * hiddenSize : 0;
    // Graphs keep the memory of their draws to themselves.
    return (
      SLACK * (Math.max(layers, draws) + (engine.graphs ? draws : 0)) + wideHead + rows * this.cacheState("branch")
    );
  }

  /** Returns the bytes of a forward and backward pass. `rank` is LoRA's, or 0 when every weight is trained. */
  pass(
    { tokens, keys, pairs, inherited, recomputed, path, nodes }: PassSize,
    most: number,
    rank: number,
    recompute: boolean,
  ): number {
    const { blocks, hiddenSize, vocabSize } = this.architecture;
    const inputs = sum(blocks.map(({ carries = 0 }) => hiddenSize + carries)) * this.itemBytes;
    const patterned = this.patternMasks(tokens, path);
    const held = (numbers: number, bytesOf: (per: CacheState["per"]) => number): number =>
      tokens * numbers +
      (keys + inherited + patterned.keys) * bytesOf("token") +
      (this.engine.kernels ? 0 : nodes * bytesOf("branch"));
    const [saved, inOneLayer] = [this.saved(rank), this.inOneLayer.bind(this)];
    const block = held(this.block(rank), inOneLayer);
    const kept = recompute
      ? held(largest(saved), inOneLayer) + tokens * inputs
      : held(sum(saved), this.cacheState.bind(this));
    const head =
      4 *
      vocabSize *
      (this.logitCopies() * Math.min(tokens, chunkTokens(this.engine)) + (rank === 0 ? 2 * hiddenSize : 0));
    const piece = Math.min(recomputed, most);
    const again = piece * (largest(saved) + this.block(rank)) + this.masks(piece < recomputed ? piece : 0, recomputed);
    // A trunk's keys and values have a gradient of their own size.
    const trunks = recomputed * inputs + 2 * inherited * this.cacheState("token");
    return PASS_SLACK * (trunks + Math.max(kept + block + head + this.masks(pairs, 1) + patterned.masks, again));
  }

  private logitCopies(): number {
    // On stock operators, a soft cap makes three more copies.
    return this.engine.kernels ? 1 : this.architecture.logitCap ? 7 : 4;
  }

  /** Returns the bytes of the features of this many image tokens, with a gradient or a second model's copy. */
  features(tokens: number): number {
    const { hiddenSize, vision } = this.architecture;
    return 2 * tokens * hiddenSize * (1 + (vision?.deepLayers ?? 0)) * this.itemBytes;
  }

  /** Returns the bytes of the vision tower's pass over `tokens`: with no gradient, or with activations recomputed or stored. */
  tower(tokens: number, mode: "frozen" | "recomputed" | "stored"): number {
    const { vision } = this.architecture;
    if (!vision || tokens === 0) return 0;
    // A layer's input is about a thirtieth of what the layer makes.
    const layers = { frozen: 1.15, recomputed: 2 + vision.layers / 30, stored: 1 + vision.layers }[mode];
    return (
      SLACK * layers * Math.max(tokens, TOWER_PATCHES / vision.patchesPerToken) * vision.activations * this.itemBytes
    );
  }
}
