import { bridge } from "../../engine/tensor/bridge.js";
import { scope } from "../../engine/tensor/scope.js";
import { op, type Tensor, zeros } from "../../engine/tensor/tensor.js";
import type { LowRank } from "./layers.js";

export interface Adapter {
  rank: number;
  alpha: number;
  /** Whether this is rsLoRA, which divides alpha by the square root of the rank. */
  stabilised: boolean;
  /** The fp32 matrices by module name, such as model.layers.0.self_attn.q_proj. */
  layers: Record<string, LowRank>;
}

export function loraScale({ rank, alpha, stabilised }: Omit<Adapter, "layers">): number {
  return alpha / (stabilised ? Math.sqrt(rank) : rank);
}

/**
 * Initialises an adapter as PEFT does: `a` is uniform within ±1/√in and `b` is zero, so that it changes nothing yet.
 */
export function newAdapter(
  shapes: ReadonlyMap<string, readonly [outputs: number, inputs: number]>,
  { rank, alpha, seed, device }: { rank: number; alpha: number; seed: number; device: string },
): Adapter {
  const adapter: Adapter = { rank, alpha, stabilised: false, layers: {} };
  bridge().seed("cpu", seed);
  for (const [name, [outputs, inputs]] of shapes) {
    const bound = 1 / Math.sqrt(inputs);
    adapter.layers[name] = scope(() => ({
      a: op("uniform_", zeros([rank, inputs], "float32", "cpu"), -bound, bound).on(device),
      b: zeros([outputs, rank], "float32", device),
      scale: loraScale(adapter),
    }));
  }
  return adapter;
}

export function mapAdapter(adapter: Adapter, change: (matrix: Tensor, module: string) => Tensor): Adapter {
  const layers = Object.entries(adapter.layers).map(([name, { a, b, scale }]) => [
    name,
    { a: change(a, name), b: change(b, name), scale },
  ]);
  return { ...adapter, layers: Object.fromEntries(layers) };
}
