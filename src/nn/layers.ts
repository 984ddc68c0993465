/** Each layer as its formula in stock operators, and as our kernel where the engine has them. */
import type { Engine } from "../runtime/engine.js";
import type { DType } from "../tensor/bridge.js";
import { concat, op, type Tensor } from "../tensor/tensor.js";

export interface LowRank {
  /** [rank, in] */
  a: Tensor;
  /** [out, rank] */
  b: Tensor;
  scale: number;
}

/** x·weightᵀ + scale·x·aᵀ·bᵀ, for x of [T, in]. */
export function linear(engine: Engine, x: Tensor, weight: Tensor, lora?: LowRank): Tensor {
  if (engine.kernels) return op("grpo_ma::linear", x, weight, lora?.a, lora?.b, lora?.scale ?? 0);
  const y = op("linear", x, weight.to(x.dtype));
  return lora ? op("add.Tensor", y, linear(engine, linear(engine, x, lora.a), lora.b), lora.scale) : y;
}

export function rmsNorm(engine: Engine, x: Tensor, weight: Tensor, eps: number): Tensor {
  if (engine.kernels) return op("grpo_ma::rms_norm", x, weight, eps);
  return op("rms_norm", x, weight.shape, weight.to(x.dtype), eps);
}

export function swiglu(engine: Engine, gate: Tensor, up: Tensor): Tensor {
  return engine.kernels ? op("grpo_ma::swiglu", gate, up) : op("silu", gate).mul(up);
}

/** Turns the pairs (i, i + headDim / 2) of [T, H, headDim]. */
export type Rotate = (x: Tensor) => Tensor;

/** `angles` is [T, 1, headDim / 2], in fp32. The rotation works in `dtype`, which its input must have. */
export function rotationBy(engine: Engine, angles: Tensor, dtype: DType = engine.dtype): Rotate {
  const [cos, sin] = [op("cos", angles), op("sin", angles)];
  if (engine.kernels) return (x) => op("grpo_ma::rotate", x, cos, sin);
  const [straight, across] = [concat([cos, cos], -1).to(dtype), concat([sin.mul(-1), sin], -1).to(dtype)];
  const half = angles.size(-1);
  return (x) => op("addcmul", x.mul(straight), op("roll", x, [half], [-1]), across);
}
