import { arithmeticOf, type Engine } from "../engine/runtime/engine.js";
import { bridge } from "../engine/tensor/bridge.js";
import { keepWith, type Owner, scope } from "../engine/tensor/scope.js";
import { concat, op, Tensor, tensor } from "../engine/tensor/tensor.js";
import { Upload } from "../engine/tensor/upload.js";
import { must } from "../util/errors.js";
import { range } from "../util/numbers.js";
import { type Architecture, HEAD_MODULE, moduleOf } from "./architecture.js";
import { type Chain, forward } from "./nn/chain.js";
import { Head } from "./nn/head.js";
import type { Layout } from "./nn/layout.js";
import { denseWeight, type FusedLinear, fuse, isDense, type LinearLayer, writeLora } from "./nn/linear.js";
import type { Adapter } from "./nn/lora.js";
import { type Fused, gainOf, linearIn, type Network, tensorIn, type Weights } from "./nn/modules.js";
import { type Lineage, Pass, type PassInput, type Sampling } from "./nn/pass.js";

export interface PassOptions extends Lineage {
  sampling?: Sampling;
  /** LoRA's dropout. The seed fixes the masks, so a recomputed layer repeats them. */
  dropout?: { rate: number; seed: number };
  /** The image features of each view in the layout. */
  features?(key: string): Tensor;
}

/** Runs an architecture on weights that others own. Policy and reference are two decoders on one base model. */
export class Decoder implements Network {
  private readonly inputs: PassInput[];
  /** The fused form of each group of frozen layers, once the model has sampled on stock operators. */
  private readonly frozenFused = new Map<readonly string[], FusedLinear | undefined>();

  constructor(
    readonly engine: Engine,
    readonly architecture: Architecture,
    readonly weights: Weights,
    readonly adapter?: Adapter,
    readonly fused?: Fused,
  ) {
    const inputs = architecture.blocks.flatMap((block) => block.inputs);
    this.inputs = [...new Map(inputs.map((input) => [input.key, input])).values()];
  }

  indices(values: readonly number[]): Tensor {
    return tensor(values, "int64", this.engine.device);
  }

  /** A weight as a dense tensor, with the adapter's update to it added. The model itself is not changed. */
  merged(name: string): Tensor {
    const [weight, lora] = [must(this.weights[name]), this.adapter?.layers[moduleOf(name)]];
    return (weight instanceof Tensor ? denseWeight(weight) : weight).merged(lora);
  }

  /** The same weights under fp32 arithmetic, which has none of a GPU's fast paths. */
  inFloat32(): Decoder {
    if (arithmeticOf(this.engine) === "float32") return this;
    const { device, kernels, memoryBudget } = this.engine;
    const engine: Engine = { device, kernels, memoryBudget, dtype: "float32" };
    return new Decoder(engine, this.architecture, this.weights, this.adapter);
  }

  private layersOf(group: readonly string[]): LinearLayer[] {
    const { weights, adapter } = this;
    return group.map((module) => {
      const bias = weights[`${module}.bias`];
      return {
        weight: linearIn(weights, `${module}.weight`),
        bias: bias instanceof Tensor ? bias : undefined,
        lora: adapter?.layers[module],
      };
    });
  }

  /** Gives the adapter's present values to the models that `forSampling` has made. */
  updateFused(): void {
    for (const [group, fused] of this.frozenFused) if (fused) writeLora(fused, this.layersOf(group));
  }

  /**
   * The model with its current weights, in the form that decodes fastest. `owner` gets the tensors that this makes, but
   * frozen layers are fused only once and stay so.
   */
  forSampling(owner: Owner): Decoder {
    const { engine, architecture, weights, adapter, frozenFused } = this;
    if (engine.kernels) return this;
    const fused: Fused = { linears: {}, gains: {} };
    const { groups, offsets, shapes } = architecture.modules;
    for (const group of groups) {
      const layers = this.layersOf(group);
      const [{ weight }, make] = [must(layers[0]), () => fuse(engine, layers)];
      if (isDense(weight) && !weight.matrix.requiresGrad && !frozenFused.has(group))
        frozenFused.set(group, keepWith(weight.matrix, make));
      fused.linears[must(group[0])] = frozenFused.get(group) ?? owner.keep(make);
    }
    this.updateFused();
    const detached = (name: string): Tensor => tensorIn(weights, name).detach();
    for (const name of offsets) fused.gains[name] = owner.keep(() => gainOf(detached(name)).to(engine.dtype));
    // Trained weights are fp32, and would otherwise be cast again for each token.
    const vectors = [...shapes.keys()].filter((name) => weights[name]?.shape.length === 1);
    const cast = owner.keep(() => ({
      ...Object.fromEntries(vectors.map((name) => [name, detached(name).to(engine.dtype)])),
      [architecture.head]: detached(architecture.head).to(engine.wideProduct ? engine.dtype : "float32"),
    }));
    return new Decoder(engine, architecture, { ...weights, ...cast }, adapter, fused);
  }

  /**
   * Adds all the host data of a pass to `upload`. Once that has been sent, the returned function builds the pass, whose
   * output is the head's input at `rows`.
   */
  stage(layout: Layout, rows: readonly number[], options: PassOptions, upload: Upload): () => Chain {
    const { engine } = this;
    const { blocks, finalNorm } = this.architecture;
    const { sampling, dropout, features } = options;
    const { embed, addDeepFeatures } = this.stageEmbedding(layout, features, upload);
    const inputs = this.inputs.map((input) => [input.key, input.stage({ engine, layout, sampling }, upload)] as const);
    const kept = upload.indices(rows);
    return () => {
      const pass = new Pass(
        this,
        new Map(inputs.map(([key, make]) => [key, make()])),
        sampling?.cache,
        dropout?.rate,
        options,
      );
      return {
        layers: blocks.length,
        first: () => scope(embed),
        layer: (index, x) => {
          if (dropout) bridge().seed(engine.device, dropout.seed + index);
          return scope(() => addDeepFeatures(index, must(blocks[index]).forward(pass, x)));
        },
        last: (x) => scope(() => finalNorm(pass, x.indexSelect(kept()))),
      };
    };
  }

  /** Stages a pass and sends its upload at once. */
  chain(layout: Layout, rows: readonly number[], options: PassOptions = {}): Chain {
    const upload = new Upload();
    const make = this.stage(layout, rows, options, upload);
    upload.send(this.engine.device);
    return make();
  }

  hidden(layout: Layout, rows: readonly number[], options?: PassOptions): Tensor {
    return scope(() => forward(this.chain(layout, rows, options)));
  }

  head(temperature: number): Head {
    return new Head(
      this.engine,
      tensorIn(this.weights, this.architecture.head),
      temperature,
      this.adapter?.layers[HEAD_MODULE],
      this.architecture.logitCap,
    );
  }

  /**
   * A view's features replace the embeddings of its slots. Any further columns of them are added after the first
   * layers, as in Qwen3-VL's DeepStack.
   */
  private stageEmbedding(
    { tokens, views = [] }: Layout,
    features: PassOptions["features"],
    upload: Upload,
  ): { embed(): Tensor; addDeepFeatures(layer: number, x: Tensor): Tensor } {
    const { embedding, embeddingScale, hiddenSize, vision } = this.architecture;
    const ids = upload.indices(tokens);
    const slots = views.length > 0 && upload.indices(views.flatMap(({ start, count }) => range(count, start)));
    const featureColumns = (part: number): Tensor =>
      concat(views.map(({ key }) => must(features)(key).narrow(1, part * hiddenSize, hiddenSize))).to(
        this.engine.dtype,
      );
    return {
      embed: () => {
        const rows = op("embedding", tensorIn(this.weights, embedding), ids()).to(this.engine.dtype);
        const embedded = embeddingScale ? rows.mul(embeddingScale) : rows;
        return slots ? op("index_copy", embedded, 0, slots(), featureColumns(0)) : embedded;
      },
      addDeepFeatures: (layer, x) =>
        slots && layer < (vision?.deepLayers ?? 0) ? op("index_add", x, 0, slots(), featureColumns(layer + 1)) : x,
    };
  }
}
