/** Which weights are quantised as they are read, and reading them in that way. */
import { noGrad, scope } from "../../engine/tensor/scope.js";
import { concat, op, ops, type Tensor, tensor, zeros } from "../../engine/tensor/tensor.js";
import type { LinearWeight } from "../nn/linear.js";
import { blocksOf, NF4, type Packed, type Packing, packingOf, quantizedWeight } from "../nn/quantized.js";
import { countOf, readPiece, type StoredTensor } from "./safetensors.js";

/** A matrix is quantised in pieces of about this many numbers. */
const PIECE = 2 ** 19;
/** A router is small, and a little rounding in it sends a token to other experts. */
const ROUTER = /\.(gate|shared_expert_gate|router(\.\w+)?)\.weight$/;

/** Returns the same weights with every linear layer but the routers marked to be quantised to `bits`, if that is given. */
export function quantizedTo<Spec extends { isLinear: boolean; packing?: Packing }>(
  bits: 4 | 8 | undefined,
  weights: ReadonlyMap<string, Spec>,
): ReadonlyMap<string, Spec> {
  if (!bits) return weights;
  const packing = packingOf(bits);
  return new Map(
    Array.from(weights, ([name, spec]) => [name, spec.isLinear && !ROUTER.test(name) ? { ...spec, packing } : spec]),
  );
}

/** Quantises a matrix one piece at a time, so that it is never whole in its dense form. */
function readQuantizing(name: string, stored: StoredTensor, packing: Packing): Packed {
  const { blocks, size, bytes } = blocksOf(stored.shape, packing);
  const levels = packing.bits === 4 ? tensor(NF4, "float32", "cpu") : undefined;
  const [codes, scales] = [zeros([blocks, bytes], levels ? "uint8" : "int8", "cpu"), zeros([blocks], "float32", "cpu")];
  const step = Math.ceil(PIECE / size);
  for (let first = 0; first < blocks; first += step) {
    const count = Math.min(step, blocks - first);
    const filled = Math.min(count * size, countOf(stored.shape) - first * size);
    scope(() => {
      const piece = readPiece(name, stored, first * size, filled);
      const padded =
        filled < count * size ? concat([piece, zeros([count * size - filled], piece.dtype, "cpu")]) : piece;
      const made = ops("grpo_ma_stock::quantize", padded.reshape(count, size), levels) as [Tensor, Tensor];
      op("copy_", codes.narrow(0, first, count), made[0]);
      op("copy_", scales.narrow(0, first, count), made[1]);
    });
  }
  return { codes, scales, levels };
}

/** A matrix that is stored in blocks keeps its own codes. Any other is quantised. */
export function readQuantized(name: string, stored: StoredTensor, packing: Packing, device: string): LinearWeight {
  return noGrad(() => {
    const { codes, scales, levels } = stored.packed?.read() ?? readQuantizing(name, stored, packing);
    return quantizedWeight(
      { codes: codes.on(device), scales: scales.on(device), levels: levels?.on(device) },
      stored.shape,
    );
  });
}
