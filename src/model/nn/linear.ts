/**
 * The weight of a linear layer. Only this object knows how its numbers are stored, so families, the sampler, the trainer
 * and exports work with any implementation.
 */
import type { Engine } from "../../engine/runtime/engine.js";
import { noGrad, scope } from "../../engine/tensor/scope.js";
import { concat, op, ops, type Tensor, zeros } from "../../engine/tensor/tensor.js";
import { must } from "../../util/errors.js";
import { sum } from "../../util/numbers.js";
import { type LowRank, linear } from "./layers.js";

/** An implementation is a plain object with its tensors as properties, which is where scopes and owners look for them. */
export interface LinearWeight {
  readonly shape: readonly number[];
  /** The memory that it takes. */
  readonly bytes: number;
  /** x·Wᵀ + scale·x·aᵀ·bᵀ for x of [T, in], differentiable in x, a and b. */
  product(engine: Engine, x: Tensor, lora?: LowRank): Tensor;
  /** W + scale·b·a as a dense matrix, summed in fp32. Without `lora` it may be the stored tensor: do not change it. */
  merged(lora?: LowRank): Tensor;
}

/** A weight that is one ordinary tensor. It is the only kind that full fine-tuning can train. */
export interface DenseWeight extends LinearWeight {
  readonly matrix: Tensor;
}

export const isDense = (weight: LinearWeight): weight is DenseWeight => "matrix" in weight;

export const tensorBytes = ({ count, dtype }: Pick<Tensor, "count" | "dtype">): number =>
  count * (dtype === "float32" ? 4 : 2);

export function denseWeight(matrix: Tensor): DenseWeight {
  return {
    matrix,
    shape: matrix.shape,
    bytes: tensorBytes(matrix),
    product: (engine, x, lora) => linear(engine, x, matrix, lora, engine.bf16 === "products"),
    merged: (lora) => (lora ? scope(() => op("addmm", matrix.to("float32"), lora.b, lora.a, 1, lora.scale)) : matrix),
  };
}

export interface LinearLayer {
  weight: LinearWeight;
  bias?: Tensor;
  lora?: LowRank;
}

/**
 * Layers that read one input, as a sampler on stock operators runs them. There each call costs more than its arithmetic,
 * so the layers and LoRA's a are one product. LoRA is never merged, since small updates would round away.
 */
export interface FusedLinear {
  /** Every layer's weight, then every layer's a, then padding. */
  matrix: Tensor;
  bias?: Tensor;
  /** `sizes` has the rows of the matrix's three parts. `b` is block diagonal, with each layer's scaled b, transposed. */
  lora?: { sizes: [outputs: number, ranks: number, padding: number]; b: Tensor };
}

/** Flash attention and cuBLAS's fastest kernels read 16 bytes at a time, so a product's rows must start at such a bound. */
const ALIGNMENT = 8;

/**
 * Fuses dense layers, with room for their LoRA, which `writeLora` fills. Frozen matrices become views of the result, so
 * that it takes no memory beside them. Those that are held in another type than the arithmetic's are not fused.
 */
export function fuse({ dtype, device }: Engine, layers: readonly LinearLayer[]): FusedLinear | undefined {
  const matrices = layers.flatMap(({ weight }) => (isDense(weight) ? weight.matrix : []));
  if (matrices.length < layers.length || matrices.some((each) => !each.requiresGrad && each.dtype !== dtype)) return;
  const outputs = sum(matrices.map((each) => each.size(0)));
  const ranks = sum(layers.map(({ lora }) => lora?.a.size(0) ?? 0));
  const room = ranks && ALIGNMENT * Math.ceil((outputs + ranks) / ALIGNMENT) - outputs;
  const stacked = (parts: Tensor[]): Tensor => {
    const cast = parts.map((part) => part.detach().to(dtype));
    if (room > 0) cast.push(zeros(must(parts[0]).shape.with(0, room), dtype, device));
    return cast.length === 1 ? must(cast[0]) : concat(cast);
  };
  return noGrad(() => {
    const [matrix, biases] = [stacked(matrices), layers.flatMap(({ bias }) => bias ?? [])];
    let row = 0;
    for (const each of matrices) {
      if (!each.requiresGrad) op("set_.source_Tensor", each, matrix.narrow(0, row, each.size(0)));
      row += each.size(0);
    }
    const b = ranks > 0 ? zeros([outputs, ranks], dtype, device).permute(1, 0) : undefined;
    return {
      matrix,
      bias: biases.length > 0 ? stacked(biases) : undefined,
      lora: b && { sizes: [outputs, ranks, room - ranks], b },
    };
  });
}

/** Copies the layers' present LoRA into their fused form. No tensor moves, so a recorded graph sees the new values. */
export function writeLora({ matrix, lora: fused }: FusedLinear, layers: readonly LinearLayer[]): void {
  if (!fused) return;
  const [outputs, ranks] = fused.sizes;
  noGrad(() => {
    const bs = layers.map(
      ({ weight, lora }) => lora?.b.mul(lora.scale) ?? zeros([must(weight.shape[0]), 0], "float32", matrix.device),
    );
    op("copy_", matrix.narrow(0, outputs, ranks), concat(layers.flatMap(({ lora }) => lora?.a ?? [])));
    op("copy_", fused.b, op("block_diag", bs).permute(1, 0));
  });
}

export function fusedLinear({ matrix, bias, lora }: FusedLinear, x: Tensor): Tensor {
  const product = op("linear", x, matrix, bias);
  if (!lora) return product;
  const [y, low] = ops("split_with_sizes", product, lora.sizes, 1);
  return op("addmm_", y, low, lora.b);
}
