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
  const gate = modules.linear("gate_proj", hiddenSize, intermediateSize, hasBias);
  const up = modules.linear("up_proj", hiddenSize, intermediateSize, hasBias);
  const down = modules.linear("down_proj", intermediateSize, hiddenSize, hasBias);
  const forward: Layer = (network, x) => down(network, swiglu(network.engine, gate(network, x), up(network, x)));
  return { handoffs: [], activations: 3 * intermediateSize, forward };
}
