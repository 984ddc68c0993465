/** Layers with weights. Declaring one records its weights' shapes, so a model's file names each weight once. */
import type { Engine } from "../../engine/runtime/engine.js";
import { op, ops, Tensor } from "../../engine/tensor/tensor.js";
import { must } from "../../util/errors.js";
import { sum } from "../../util/numbers.js";
import { addLora, rmsNorm } from "./layers.js";
import { type FusedLinear, fusedLinear, type LinearWeight } from "./linear.js";
import type { Adapter } from "./lora.js";

/**
 * A model's weights by their Hugging Face names. The matrix of each declared linear layer is a `LinearWeight`. Norms,
 * biases, the embedding and the head are tensors.
 */
export type Weights = Record<string, Tensor | LinearWeight>;
export type WeightShapes = Map<string, readonly number[]>;
/** The shapes of linear layers by module name, such as model.layers.0.self_attn.q_proj. */
export type LinearShapes = Map<string, readonly [outputs: number, inputs: number]>;

export function tensorIn(weights: Weights, name: string): Tensor {
  const weight = weights[name];
  return must(weight instanceof Tensor ? weight : undefined);
}

export function linearIn(weights: Weights, name: string): LinearWeight {
  const weight = weights[name];
  return must(weight instanceof Tensor ? undefined : weight);
}

/** What a sampler on stock operators computes once from the weights, so that decoding a token makes fewer calls. */
export interface Fused {
  /** The fused form of each group of linear layers, under the name of the group's first module. */
  linears: Record<string, FusedLinear | undefined>;
  /** The gain of each norm whose weight is stored as its difference from 1, under the weight's name. */
  gains: Record<string, Tensor>;
}

/** What a layer needs in order to run. The weights belong to someone else. */
export interface Network {
  readonly engine: Engine;
  readonly weights: Weights;
  readonly adapter?: Adapter;
  /** Present while the network samples on stock operators. */
  readonly fused?: Fused;
  /** The rate of dropout on LoRA's input. */
  readonly loraDropout?: number;
}

/** A layer holds no tensors, so that policy and reference can run it with their own. */
export type Layer<Context = Network> = (context: Context, x: Tensor) => Tensor;

/** A layer whose result can be added `onto` another tensor as it is made. */
export type Projection = (network: Network, x: Tensor, onto?: Tensor) => Tensor;

/** Several linear layers that read the same input. */
export type Projections = (network: Network, x: Tensor) => Tensor[];

export const gainOf = (offset: Tensor): Tensor => offset.to("float32").add(1);

const byHead = (y: Tensor, headDim?: number): Tensor => (headDim ? y.reshape(y.size(0), -1, headDim) : y);

/** The modules under one name, such as model.layers.0, as Hugging Face calls them. */
export class Modules {
  constructor(
    private readonly path = "",
    /** The layers that LoRA can adapt, in the order of their declaration. */
    readonly linears: LinearShapes = new Map(),
    /** The names of the linear layers, grouped so that those which read the same input are together. */
    readonly groups: string[][] = [],
    /** The weights that `gainOf` must be applied to. */
    readonly offsets: string[] = [],
    private readonly linearWeights: WeightShapes = new Map(),
    private readonly otherWeights: WeightShapes = new Map(),
  ) {}

  get shapes(): WeightShapes {
    return new Map([...this.linearWeights, ...this.otherWeights]);
  }

  named(name: string): string {
    return this.path ? `${this.path}.${name}` : name;
  }

  at(name: string): Modules {
    return new Modules(
      this.named(name),
      this.linears,
      this.groups,
      this.offsets,
      this.linearWeights,
      this.otherWeights,
    );
  }

  weight(name: string, shape: readonly number[], among = this.otherWeights): (network: Network) => Tensor {
    const key = this.named(name);
    among.set(key, shape);
    return ({ weights }) => tensorIn(weights, key);
  }

  /** Declares a stored tensor that is never trained, as a buffer in PyTorch. */
  buffer(name: string, shape: readonly number[]): (network: Network) => Tensor {
    const stored = this.weight(name, shape);
    return (network) => {
      const values = stored(network);
      return (values.requiresGrad ? values.detach() : values).to(network.engine.dtype);
    };
  }

  private projection(name: string, inputs: number, outputs: number, hasBias: boolean): Layer {
    const [module, key] = [this.named(name), this.named(`${name}.weight`)];
    this.linears.set(module, [outputs, inputs]);
    this.linearWeights.set(key, [outputs, inputs]);
    const bias = hasBias ? this.weight(`${name}.bias`, [outputs], this.linearWeights) : undefined;
    return (network, x) => {
      const { engine, weights, adapter, loraDropout } = network;
      const lora = adapter?.layers[module];
      let y = linearIn(weights, key).product(engine, x, loraDropout ? undefined : lora);
      if (lora && loraDropout) y = addLora(engine, y, op("dropout", x, loraDropout, true), lora);
      return bias ? y.add(bias(network).to(y.dtype)) : y;
    };
  }

  linear(name: string, inputs: number, outputs: number, hasBias = false): Projection {
    const [module, project] = [this.named(name), this.projection(name, inputs, outputs, hasBias)];
    this.groups.push([module]);
    return (network, x, onto) => {
      const fused = network.fused?.linears[module];
      const y = fused ? fusedLinear(fused, x) : project(network, x);
      return onto ? onto.add(y) : y;
    };
  }

  /**
   * Declares one linear layer whose output is split into parts of these sizes. With `headDim`, each part is [T, H,
   * headDim].
   */
  packedLinear(name: string, inputs: number, outputs: readonly number[], headDim?: number): Projections {
    const project = this.linear(name, inputs, sum(outputs));
    const sizes = outputs.map((size) => size / (headDim ?? 1));
    return (network, x) => ops("split_with_sizes", byHead(project(network, x), headDim), sizes, 1);
  }

  /**
   * Declares linear layers that read the same input, given each one's output size by name. With `headDim`, each gives
   * [T, H, headDim].
   */
  linearGroup(
    inputs: number,
    outputs: Record<string, number>,
    { hasBias = false, headDim }: { hasBias?: boolean; headDim?: number } = {},
  ): Projections {
    const projections = Object.entries(outputs).map(([name, size]) => this.projection(name, inputs, size, hasBias));
    const modules = Object.keys(outputs).map((name) => this.named(name));
    const sizes = Object.values(outputs).map((size) => size / (headDim ?? 1));
    this.groups.push(modules);
    return (network, x) => {
      const fused = network.fused?.linears[must(modules[0])];
      if (fused) return ops("split_with_sizes", byHead(fusedLinear(fused, x), headDim), sizes, 1);
      return projections.map((project) => byHead(project(network, x), headDim));
    };
  }

  rmsNorm(name: string, size: number, eps: number): Layer {
    const weight = this.weight(`${name}.weight`, [size]);
    return (network, x) => rmsNorm(network.engine, x, weight(network), eps);
  }

  /** An RMS norm that multiplies by 1 + its weight. */
  offsetRmsNorm(name: string, size: number, eps: number): Layer {
    const [key, weight] = [this.named(`${name}.weight`), this.weight(`${name}.weight`, [size])];
    this.offsets.push(key);
    return (network, x) => {
      const ready = network.fused?.gains[key];
      if (ready) return rmsNorm(network.engine, x, ready, eps);
      // In bf16, adding 1 rounds away a small weight's last digits, and with them small updates to it.
      return rmsNorm(network.engine, x.to("float32"), gainOf(weight(network)), eps).to(x.dtype);
    };
  }

  layerNorm(name: string, size: number, eps: number): Layer {
    const [weight, bias] = [this.weight(`${name}.weight`, [size]), this.weight(`${name}.bias`, [size])];
    return (network, x) => op("layer_norm", x, [size], weight(network).to(x.dtype), bias(network).to(x.dtype), eps);
  }
}
