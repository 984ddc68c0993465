import { op, ops, type Tensor, zeros } from "../../../engine/tensor/tensor.js";
import { must } from "../../../util/errors.js";
import { type DeltaPlan, L2_EPS } from "./delta-rule.js";
import { type Chunk, chunksOf, spanOf } from "./lineage.js";

/** Our CPU kernel takes the chunks in turn, and updates a sampler's states where they lie. */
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
    return ({ qkv, g, beta }, { pool, first, handOn }) => {
      if (pool) return op("grpo_ma::delta_rule_", qkv, g, beta, pool, table, L2_EPS);
      const state = first ?? zeros([1, valueHeads, keyDim, valueDim], "float32", engine.device);
      const [output, last] = ops("grpo_ma::delta_rule", qkv, g, beta, state, table, L2_EPS) as [Tensor, Tensor];
      handOn?.(last);
      return output;
    };
  };
};
