import type { Tensor } from "../tensor/tensor.js";
import type { Block } from "./block.js";
import { swiglu } from "./layers.js";
import type { Layer, Modules } from "./modules.js";

export interface MlpSizes {
  hiddenSize: number;
  intermediateSize: number;
}

/** down(silu(gate(x)) · up(x)). It needs nothing of a pass but the weights, so towers use it too. */
export function gatedMlp(modules: Modules, sizes: MlpSizes, hasBias = false): Block & { forward: Layer } {
  const { hiddenSize, intermediateSize } = sizes;
  const gateUp = modules.linearGroup(
    hiddenSize,
    { gate_proj: intermediateSize, up_proj: intermediateSize },
    { hasBias },
  );
  const down = modules.linear("down_proj", intermediateSize, hiddenSize, hasBias);
  const forward: Layer = (network, x) =>
    down(network, swiglu(network.engine, ...(gateUp(network, x) as [Tensor, Tensor])));
  return { handoffs: [], inputs: [], activations: 3 * intermediateSize, forward };
}
