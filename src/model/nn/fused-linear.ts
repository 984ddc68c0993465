/**
 * Linear layers as a sampler on stock operators runs them, where each call costs more than its arithmetic: layers of
 * one input are one product, and LoRA is cast once. It is never merged into the weight, where small updates would round away.
 */
import type { Engine } from "../../engine/runtime/engine.js";
import { noGrad } from "../../engine/tensor/scope.js";
import { concat, op, type Tensor, zeros } from "../../engine/tensor/tensor.js";
import { must } from "../../util/errors.js";
import type { Adapter } from "./lora.js";

export interface FusedLinear {
  weight: Tensor;
  transposed: Tensor;
  bias?: Tensor;
  /** Every a, stacked, and each scaled b, transposed, in its own rows and columns. */
  lora?: { a: Tensor; b: Tensor };
}

/** Frozen weights become views of their stack, so that it takes no memory beside them. */
function stacked(engine: Engine, weights: readonly Tensor[]): Tensor {
  const cast = weights.map((weight) => weight.detach().to(engine.dtype));
  if (cast.length === 1) return must(cast[0]);
  const stack = concat(cast);
  let row = 0;
  for (const weight of weights) {
    const isShared = !weight.requiresGrad && weight.dtype === engine.dtype;
    if (isShared) op("set_.source_Tensor", weight, stack.narrow(0, row, weight.size(0)));
    row += weight.size(0);
  }
  return stack;
}

/** It holds the values that the modules have now. */
export function fuse(
  { engine, weights, adapter }: { engine: Engine; weights: Record<string, Tensor>; adapter?: Adapter },
  modules: readonly string[],
): FusedLinear {
  return noGrad(() => {
    const named = (part: string): Tensor[] => modules.flatMap((module) => weights[`${module}.${part}`] ?? []);
    const [matrices, biases] = [named("weight"), named("bias")];
    const loras = modules.map((module) => adapter?.layers[module]);
    const as = loras.flatMap((lora) => lora?.a ?? []);
    const bs = (): Tensor[] =>
      loras.map(
        (lora, i) => lora?.b.mul(lora.scale) ?? zeros([must(matrices[i]).size(0), 0], "float32", engine.device),
      );
    const weight = stacked(engine, matrices);
    return {
      weight,
      transposed: weight.permute(1, 0),
      bias: biases.length > 0 ? concat(biases).to(engine.dtype) : undefined,
      lora:
        as.length > 0
          ? { a: concat(as).to(engine.dtype), b: op("block_diag", bs()).to(engine.dtype).permute(1, 0) }
          : undefined,
    };
  });
}

export function fusedLinear({ weight, transposed, bias, lora }: FusedLinear, x: Tensor, onto?: Tensor): Tensor {
  const y = onto ? op("addmm", bias ? onto.add(bias) : onto, x, transposed) : op("linear", x, weight, bias);
  return lora ? op("addmm_", y, op("linear", x, lora.a), lora.b) : y;
}
