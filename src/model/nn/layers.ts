/** Each layer as its formula in stock operators, and as our kernel where the engine has them. */
import type { Engine } from "../../engine/runtime/engine.js";
import type { DType } from "../../engine/tensor/bridge.js";
import { concat, op, ops, type Tensor } from "../../engine/tensor/tensor.js";

export interface LowRank {
  /** [rank, in] */
  a: Tensor;
  /** [out, rank] */
  b: Tensor;
  scale: number;
}

/** x·weightᵀ + scale·x·aᵀ·bᵀ, for x of [T, in]. With `inBf16`, the kernels may round the first product to bf16. */
export function linear(engine: Engine, x: Tensor, weight: Tensor, lora?: LowRank, inBf16 = false): Tensor {
  if (engine.kernels) return op("grpo_ma::linear", x, weight, lora?.a, lora?.b, lora?.scale ?? 0, inBf16);
  const y = op("linear", x, weight.to(x.dtype));
  return lora ? addLora(engine, y, x, lora) : y;
}

/** Adds scale·x·aᵀ·bᵀ to y in place, so that the update and its scaled gradient never exist as tensors of y's size. */
export function addLora(engine: Engine, y: Tensor, x: Tensor, { a, b, scale }: LowRank): Tensor {
  return op("addmm_", y, linear(engine, x, a), b.to(y.dtype).permute(1, 0), 1, scale);
}

/** An RMS norm over the last axis, which may have no weight. */
export function rmsNorm(engine: Engine, x: Tensor, weight: Tensor | null, eps: number): Tensor {
  if (engine.kernels) return op("grpo_ma::rms_norm", x, weight, eps);
  return op("rms_norm", x, [x.size(-1)], weight?.to(x.dtype), eps);
}

export function swiglu(engine: Engine, gate: Tensor, up: Tensor): Tensor {
  return engine.kernels ? op("grpo_ma::swiglu", gate, up) : op("silu", gate).mul(up);
}

/** gelu(gate)·up, with GELU's tanh approximation. */
export function geglu(engine: Engine, gate: Tensor, up: Tensor): Tensor {
  return engine.kernels ? op("grpo_ma::geglu", gate, up) : op("gelu", gate, "tanh").mul(up);
}

/**
 * Applies RoPE to [T, H, headDim], by rotating each pair (i, i + headDim / 2). On stock operators, `heads` asks for only
 * the first so many heads to be rotated, in place.
 */
export type Rotate = (x: Tensor, heads?: number) => Tensor;

/** `swap` puts the other of its pair in the place of each dimension. */
function stockRotation(cosines: Tensor, signedSines: Tensor, swap: (x: Tensor) => Tensor): Rotate {
  return (x, heads) => {
    if (!heads) return op("addcmul", x.mul(cosines), swap(x), signedSines);
    const swapped = swap(x).narrow(1, 0, heads);
    op("addcmul_", op("mul_.Tensor", x.narrow(1, 0, heads), cosines), swapped, signedSines);
    return x;
  };
}

function cosAndSin(angles: Tensor, scale: number): [cos: Tensor, sin: Tensor] {
  const scaled = (wave: Tensor): Tensor => (scale === 1 ? wave : wave.mul(scale));
  return [scaled(op("cos", angles)), scaled(op("sin", angles))];
}

/** `angles` is [T, 1, headDim / 2], in fp32. The rotation works in `dtype`, which its input must have. */
export function rotationBy(engine: Engine, angles: Tensor, dtype: DType = engine.dtype, scale = 1): Rotate {
  const [cos, sin] = cosAndSin(angles, scale);
  if (engine.kernels) return (x) => op("grpo_ma::rotate", x, cos, sin);
  const [cosines, signedSines] = [concat([cos, cos], -1).to(dtype), concat([sin.mul(-1), sin], -1).to(dtype)];
  const half = angles.size(-1);
  return stockRotation(cosines, signedSines, (x) => op("roll", x, [half], [-1]));
}

/**
 * A rotation of only the first dimensions of each head. `partners` gives, for each dimension, the index of the other in
 * its pair.
 */
export function partialRotationBy(engine: Engine, angles: Tensor, scale: number, partners: Tensor): Rotate {
  const rotaryDim = 2 * angles.size(-1);
  const rest = partners.size(0) - rotaryDim;
  if (engine.kernels) {
    const rotate = rotationBy(engine, angles, engine.dtype, scale);
    return (x) => {
      const [first, others] = ops("split_with_sizes", x, [rotaryDim, rest], -1) as [Tensor, Tensor];
      return concat([rotate(first), others], -1);
    };
  }
  const [cos, sin] = cosAndSin(angles, scale);
  const filled = (value: number): Tensor =>
    op("full", [angles.size(0), 1, rest], value, "float32", null, engine.device);
  const cosines = concat([cos, cos, filled(1)], -1).to(engine.dtype);
  const signedSines = concat([sin.mul(-1), sin, filled(0)], -1).to(engine.dtype);
  return stockRotation(cosines, signedSines, (x) => op("index_select", x, 2, partners));
}
