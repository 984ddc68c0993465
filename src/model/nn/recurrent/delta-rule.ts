/**
 * The gated delta rule over a tree. Each head has a state S, [key size, value size], and each token does
 *
 *     S ← exp(g)·S,   S ← S + kᵀ·β·(v − k·S),   output = q·S,
 *
 * with k scaled to a length of 1, and q to 1/√(key size). A child starts from its parent's last state, and the children's
 * gradients add into that. All is in fp32. Each way of computing it is planned once for a pass, and serves every layer.
 */
import type { Tensor } from "../../../engine/tensor/tensor.js";
import type { Upload } from "../../../engine/tensor/upload.js";
import type { Frame } from "../pass.js";

/** Added to the squared length of a query or a key. */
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

/** How a state comes into a pass, and leaves it. */
export interface Carried {
  /** A sampler's, with a row for each sequence, which the pass updates. */
  pool?: Tensor;
  /** In training: the one that the passes before left, and where to leave this pass's last. */
  first?: Tensor;
  handOn?(last: Tensor): void;
}

/** Gives [T, H × value size] or the same numbers in another shape. */
export type DeltaRule = (inputs: DeltaInputs, carried: Carried) => Tensor;

/** `parents` are those of `parentsOf`. */
export type DeltaPlan = (
  frame: Frame,
  parents: readonly number[],
  heads: DeltaHeads,
  upload: Upload,
) => () => DeltaRule;
