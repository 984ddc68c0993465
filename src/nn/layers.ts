/** Each layer as its formula in stock operators, and as our kernel where the engine has them. */
import type { Engine } from "../runtime/engine.js";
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

/** Each is [T, 1, headDim / 2]. */
export interface Rotation {
  cos: Tensor;
  sin: Tensor;
}

/** Rotary position embedding of x, [T, H, headDim]. */
export function rotate(engine: Engine, x: Tensor, { cos, sin }: Rotation): Tensor {
  if (engine.kernels) return op("grpo_ma::rotate", x, cos, sin);
  const half = x.size(-1) / 2;
  const [a, b] = [x.narrow(-1, 0, half), x.narrow(-1, half, half)];
  return concat([a.mul(cos).sub(b.mul(sin)), b.mul(cos).add(a.mul(sin))], -1);
}
