/** Layers with weights. Declaring one records its weights' shapes, so a model's file names each weight once. */
import type { Engine } from "../runtime/engine.js";
import { op, type Tensor } from "../tensor/tensor.js";
import { must } from "../util/errors.js";
import { linear, rmsNorm } from "./layers.js";
import type { Adapter } from "./lora.js";

export type Weights = Record<string, Tensor>;
export type WeightShapes = Map<string, readonly number[]>;
/** By module name, such as model.layers.0.self_attn.q_proj. */
export type LinearShapes = Map<string, readonly [outputs: number, inputs: number]>;

/** A view of weights that others own. */
export interface Network {
  readonly engine: Engine;
  readonly weights: Weights;
  readonly adapter?: Adapter;
  /** The rate of dropout on LoRA's input. */
  readonly loraDropout?: number;
}

/** A layer holds no tensors, so that policy and reference can run it with their own. */
export type Layer<Context = Network> = (context: Context, x: Tensor) => Tensor;

/** The modules under one name, such as model.layers.0, as Hugging Face calls them. */
export class Modules {
  constructor(
    private readonly path = "",
    /** The layers that LoRA can adapt, in the order of their declaration. */
    readonly linears: LinearShapes = new Map(),
    private readonly linearWeights: WeightShapes = new Map(),
    private readonly otherWeights: WeightShapes = new Map(),
  ) {}

  get shapes(): WeightShapes {
    return new Map([...this.linearWeights, ...this.otherWeights]);
  }

  private named(name: string): string {
    return this.path ? `${this.path}.${name}` : name;
  }

  at(name: string): Modules {
    return new Modules(this.named(name), this.linears, this.linearWeights, this.otherWeights);
  }

  weight(name: string, shape: readonly number[], among = this.otherWeights): (network: Network) => Tensor {
    const key = this.named(name);
    among.set(key, shape);
    return ({ weights }) => must(weights[key]);
  }

  linear(name: string, inputs: number, outputs: number, hasBias = false): Layer {
    const module = this.named(name);
    this.linears.set(module, [outputs, inputs]);
    const weight = this.weight(`${name}.weight`, [outputs, inputs], this.linearWeights);
    const bias = hasBias ? this.weight(`${name}.bias`, [outputs], this.linearWeights) : undefined;
    return (network, x) => {
      const { engine, adapter, loraDropout } = network;
      const lora = adapter?.layers[module];
      let y = linear(engine, x, weight(network), loraDropout ? undefined : lora);
      if (lora && loraDropout) {
        const low = linear(engine, op("dropout", x, loraDropout, true), lora.a);
        y = y.add(linear(engine, low, lora.b).mul(lora.scale));
      }
      return bias ? y.add(bias(network).to(y.dtype)) : y;
    };
  }

  rmsNorm(name: string, size: number, eps: number): Layer {
    const weight = this.weight(`${name}.weight`, [size]);
    return (network, x) => rmsNorm(network.engine, x, weight(network), eps);
  }

  layerNorm(name: string, size: number, eps: number): Layer {
    const [weight, bias] = [this.weight(`${name}.weight`, [size]), this.weight(`${name}.bias`, [size])];
    return (network, x) => op("layer_norm", x, [size], weight(network).to(x.dtype), bias(network).to(x.dtype), eps);
  }
}
