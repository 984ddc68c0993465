/** A frozen linear weight that is held in 4 or 8 bits, in the layouts that native/quantized.h describes. */
import { scope } from "../../engine/tensor/scope.js";
import { op, type Tensor } from "../../engine/tensor/tensor.js";
import { must } from "../../util/errors.js";
import { addLora } from "./layers.js";
import { denseWeight, type LinearWeight } from "./linear.js";

/** In 4 bits a block of `blockSize` values shares a scale, and in 8 bits a row does. */
export type Packing = { bits: 4; blockSize: number } | { bits: 8 };

/** The packings that bitsandbytes uses by default. */
export const packingOf = (bits: 4 | 8): Packing => (bits === 4 ? { bits, blockSize: 64 } : { bits });

/** The levels of NF4, which are quantiles of a normal distribution (QLoRA, arXiv 2305.14314). */
export const NF4 = [
  -1, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635, -0.18477343022823334,
  -0.09105003625154495, 0, 0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224,
  0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1,
];

/** A matrix in blocks. Each row of `codes` is one block, and has one of the `scales`. */
export interface Packed {
  codes: Tensor;
  scales: Tensor;
  /** The 16 values that a 4-bit code can stand for. */
  levels?: Tensor;
}

/** Returns the number of blocks in a matrix, the values in each, and the bytes of each one's codes. */
export function blocksOf(shape: readonly number[], packing: Packing): Record<"blocks" | "size" | "bytes", number> {
  const [rows, columns] = [must(shape[0]), must(shape[1])];
  const size = packing.bits === 4 ? packing.blockSize : columns;
  return { blocks: Math.ceil((rows * columns) / size), size, bytes: (size * packing.bits) / 8 };
}

export function packedBytes(shape: readonly number[], packing: Packing): number {
  const { blocks, bytes } = blocksOf(shape, packing);
  return blocks * (bytes + 4);
}

/** Returns the values in fp32. */
export function dequantize({ codes, scales, levels }: Packed, shape: readonly number[]): Tensor {
  return op("grpo_ma_stock::dequantize", codes, scales, levels, ...shape);
}

export function quantizedWeight(packed: Packed, shape: readonly number[]): LinearWeight & Packed {
  const { codes, scales, levels } = packed;
  const rows = must(shape[0]);
  return {
    ...packed,
    shape,
    bytes: codes.count + 4 * scales.count,
    product(engine, x, lora) {
      if (engine.kernels)
        return op("grpo_ma::quantized_linear", x, codes, scales, levels, rows, lora?.a, lora?.b, lora?.scale ?? 0);
      const y = op("grpo_ma_stock::quantized_linear", x, codes, scales, levels, rows);
      return lora ? addLora(engine, y, x, lora) : y;
    },
    merged: (lora) => scope(() => denseWeight(dequantize(packed, shape)).merged(lora)),
  };
}
