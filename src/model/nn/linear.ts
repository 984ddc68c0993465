/**
 * The weight of a linear layer. Only this object knows how its numbers are stored, so families, the sampler, the trainer
 * and exports work with any implementation.
 */
import type { Engine } from "../../engine/runtime/engine.js";
import { noGrad, scope } from "../../engine/tensor/scope.js";
import { concat, op, type Tensor, zeros } from "../../engine/tensor/tensor.js";
import { must } from "../../util/errors.js";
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
  /** Joins this weight and `others`, which read the same input. Without a result, each layer runs its own product. */
  stackWith?(engine: Engine, others: readonly LinearWeight[]): StackedWeights | undefined;
}

/** The weights of several layers as one matrix, for sampling. It is a plain object too. */
export interface StackedWeights {
  /** x·Wᵀ + bias + onto, with no gradient. */
  product(x: Tensor, bias?: Tensor, onto?: Tensor): Tensor;
}

/** A weight that is one ordinary tensor. It is the only kind that full fine-tuning can train. */
export interface DenseWeight extends LinearWeight {
  readonly matrix: Tensor;
}

export const isDense = (weight: LinearWeight): weight is DenseWeight => "matrix" in weight;

export const tensorBytes = ({ count, dtype }: Pick<Tensor, "count" | "dtype">): number =>
  count * (dtype === "float32" ? 4 : 2);

/** Frozen matrices become views of their stack, so that the stack takes no memory beside them. */
function stackMatrices(engine: Engine, matrices: readonly Tensor[]): Tensor {
  const cast = matrices.map((matrix) => matrix.detach().to(engine.dtype));
  if (cast.length === 1) return must(cast[0]);
  const stack = concat(cast);
  let row = 0;
  for (const matrix of matrices) {
    const isShared = !matrix.requiresGrad && matrix.dtype === engine.dtype;
    if (isShared) op("set_.source_Tensor", matrix, stack.narrow(0, row, matrix.size(0)));
    row += matrix.size(0);
  }
  return stack;
}

function denseStack(matrix: Tensor): StackedWeights & Record<"matrix" | "transposed", Tensor> {
  const transposed = matrix.permute(1, 0);
  return {
    matrix,
    transposed,
    product: (x, bias, onto) =>
      onto ? op("addmm", bias ? onto.add(bias) : onto, x, transposed) : op("linear", x, matrix, bias),
  };
}

export function denseWeight(matrix: Tensor): DenseWeight {
  return {
    matrix,
    shape: matrix.shape,
    bytes: tensorBytes(matrix),
    product: (engine, x, lora) => linear(engine, x, matrix, lora),
    merged: (lora) => (lora ? scope(() => op("addmm", matrix.to("float32"), lora.b, lora.a, 1, lora.scale)) : matrix),
    stackWith: (engine, others) =>
      others.every(isDense)
        ? denseStack(stackMatrices(engine, [matrix, ...others.map((other) => other.matrix)]))
        : undefined,
  };
}

/**
 * Layers that read one input, as a sampler on stock operators runs them. There each call costs more than its arithmetic,
 * so the layers are one product and LoRA is cast once. LoRA is never merged, since small updates would round away.
 */
export interface FusedLinear {
  weights: StackedWeights;
  bias?: Tensor;
  /** `a` stacks every layer's a. `b` is block diagonal, and holds each layer's scaled b, transposed. */
  lora?: { a: Tensor; b: Tensor };
}

/** The result holds the values that the layers have now, so it must be made again after an update. */
export function fuse(
  engine: Engine,
  layers: readonly { weight: LinearWeight; bias?: Tensor; lora?: LowRank }[],
): FusedLinear | undefined {
  return noGrad(() => {
    const [first, ...others] = layers.map(({ weight }) => weight);
    const weights = must(first).stackWith?.(engine, others);
    if (!weights) return undefined;
    const biases = layers.flatMap(({ bias }) => bias ?? []);
    const as = layers.flatMap(({ lora }) => lora?.a ?? []);
    const bs = (): Tensor[] =>
      layers.map(
        ({ weight, lora }) => lora?.b.mul(lora.scale) ?? zeros([must(weight.shape[0]), 0], "float32", engine.device),
      );
    return {
      weights,
      bias: biases.length > 0 ? concat(biases).to(engine.dtype) : undefined,
      lora:
        as.length > 0
          ? { a: concat(as).to(engine.dtype), b: op("block_diag", bs()).to(engine.dtype).permute(1, 0) }
          : undefined,
    };
  });
}

export function fusedLinear({ weights, bias, lora }: FusedLinear, x: Tensor, onto?: Tensor): Tensor {
  const y = weights.product(x, bias, onto);
  return lora ? op("addmm_", y, op("linear", x, lora.a), lora.b) : y;
}
