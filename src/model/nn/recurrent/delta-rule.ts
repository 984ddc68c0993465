/**
 * The gated delta rule over a tree. Each head has a state S, [key size, value size], and each token does
 *
 *     S ← exp(g)·S,   S ← S + kᵀ·β·(v − k·S),   output = q·S,
 *
 * with k scaled to a length of 1, and q to 1/√(key size). A child starts from its parent's last state, and the children's
 * gradients add into that. All is in fp32. Each way of computing it is planned once for a pass, and serves every layer.
 */
import { op, ops, type Tensor, zeros } from "../../../engine/tensor/tensor.js";
import type { Upload } from "../../../engine/tensor/upload.js";
import { must } from "../../../util/errors.js";
import type { CacheState } from "../cache.js";
import type { Frame, Pass } from "../pass.js";
import { type Chunk, chunksOf, spanOf } from "./ancestry.js";

/** The epsilon that is added to the squared length of a query or a key when it is normalised. */
export const L2_EPS = 1e-6;

/** Neighbouring value heads share a head of queries and keys. */
export interface DeltaHeads {
  keyHeads: number;
  valueHeads: number;
  keyDim: number;
  valueDim: number;
}

/** A row of qkv has a token's queries, then its keys, then its values. g and beta are [T, H]. */
export type DeltaInputs = Record<"qkv" | "g" | "beta", Tensor>;

/** How a recurrent state enters a pass and leaves it. */
export interface Carried {
  /** In sampling, the cache's pool of states. It has a row for each sequence, which the pass updates in place. */
  pool?: Tensor;
  /**
   * In training, `first` is the state that the passes over the prefix left. The callback below receives this pass's
   * last state.
   */
  first?: Tensor;
  saveState?(last: Tensor): void;
}

export const carriedIn = ({ cache, lineage }: Pass, cacheState: CacheState): Carried => ({
  pool: cache?.pool(cacheState),
  first: lineage.inherited?.get(cacheState)?.[0],
  saveState: lineage.saveState && ((tensor) => lineage.saveState?.(cacheState, tensor)),
});

/** Returns the output as [T, H × value size], or the same numbers in another shape. */
export type DeltaRule = (inputs: DeltaInputs, carried: Carried) => Tensor;

/** Plans the delta rule for one pass. `parents` comes from `parentsOf`. */
export type DeltaPlan = (
  frame: Frame,
  parents: readonly number[],
  heads: DeltaHeads,
  upload: Upload,
) => () => DeltaRule;

/** The delta rule by our CPU kernel, which takes the chunks in turn and updates a sampler's states in place. */
export const kernelDeltaRule: DeltaPlan = ({ engine, sampling }, parents, { valueHeads, keyDim, valueDim }, upload) => {
  const chunks = chunksOf(parents);
  // In training, state 0 is the one that the pass starts from.
  const stateAfter = new Map<Chunk["parent"], number>(chunks.map((chunk, i) => [chunk, i + 1]));
  const stateBefore = (chunk: Chunk): number =>
    sampling ? must(sampling.states[spanOf(chunk)]) : (stateAfter.get(chunk.parent) ?? 0);
  const uploaded = upload.int32(
    chunks.flatMap((chunk) => [chunk.start, chunk.count, stateBefore(chunk)]),
    [chunks.length, 3],
  );
  return () => {
    const table = uploaded();
    return ({ qkv, g, beta }, { pool, first, saveState }) => {
      if (pool) return op("grpo_ma::delta_rule_", qkv, g, beta, pool, table, L2_EPS);
      const state = first ?? zeros([1, valueHeads, keyDim, valueDim], "float32", engine.device);
      const [output, last] = ops("grpo_ma::delta_rule", qkv, g, beta, state, table, L2_EPS) as [Tensor, Tensor];
      saveState?.(last);
      return output;
    };
  };
};
