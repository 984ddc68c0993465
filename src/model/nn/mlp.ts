import type { Tensor } from "../../engine/tensor/tensor.js";
import type { Sublayer } from "./block.js";
import { geglu, swiglu } from "./layers.js";
import type { Modules, Projection } from "./modules.js";

export interface MlpSizes {
  hiddenSize: number;
  intermediateSize: number;
}

export interface MlpOptions {
  hasBias?: boolean;
  /** The names of the two layers, in a family whose first layer holds both gate and up. */
  packed?: [gateUp: string, down: string];
  /** The names of the three layers, if they are not the usual ones. */
  names?: [gate: string, up: string, down: string];
  /** Whether to use GELU's tanh approximation in place of SiLU. */
  gelu?: boolean;
}

/** An MLP needs only the weights and no other part of a pass, so vision towers use it too. */
export type Mlp = Sublayer & { forward: Projection };

/** down(silu(gate(x)) · up(x)) */
export function gatedMlp(modules: Modules, sizes: MlpSizes, options: MlpOptions = {}): Mlp {
  const { hasBias, packed, gelu, names = ["gate_proj", "up_proj", "down_proj"] } = options;
  const { hiddenSize, intermediateSize: inner } = sizes;
  const gateUp = packed
    ? modules.packedLinear(packed[0], hiddenSize, [inner, inner])
    : modules.linearGroup(hiddenSize, { [names[0]]: inner, [names[1]]: inner }, { hasBias });
  const down = modules.linear(packed?.[1] ?? names[2], inner, hiddenSize, hasBias);
  const forward: Projection = (network, x, onto) => {
    const [gate, up] = gateUp(network, x) as [Tensor, Tensor];
    return down(network, (gelu ? geglu : swiglu)(network.engine, gate, up), onto);
  };
  return { cacheStates: [], inputs: [], activations: { kernels: 2 * inner, stock: 4 * inner }, forward };
}
