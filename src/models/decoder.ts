import { must } from "../base/errors.js";
import { planAttention } from "../nn/attention.js";
import type { KvCache } from "../nn/cache.js";
import { Head } from "../nn/head.js";
import { type LowRank, linear, type Rotation, rmsNorm, rotate, swiglu } from "../nn/layers.js";
import type { Layout } from "../nn/layout.js";
import type { Adapter } from "../nn/lora.js";
import { bridge } from "../tensor/bridge.js";
import type { Engine } from "../tensor/engine.js";
import { scope } from "../tensor/scope.js";
import { op, type Tensor, tensor } from "../tensor/tensor.js";
import { type Architecture, EMBEDDING, HEAD } from "./architecture.js";

export type Weights = Record<string, Tensor>;

export interface PassOptions {
  /** Where a sampler keeps keys and values: the layout's keys then name the cache's slots. */
  cache?: { pool: KvCache; slots: number[]; decoding: boolean };
  /** LoRA's dropout. The seed fixes the masks, so a recomputed layer repeats them. */
  dropout?: { rate: number; seed: number };
}

/** What every layer of one forward pass needs. */
export interface Pass {
  tokens: Tensor;
  rotation: Rotation;
  attend(layer: number, q: Tensor, k: Tensor, v: Tensor): Tensor;
  dropout?: PassOptions["dropout"];
}

interface Module {
  weight: Tensor;
  bias?: Tensor;
  lora?: LowRank;
}

/** A view of weights that others own. Policy and reference are two views of one base model. */
export class Decoder {
  private readonly blocks: Record<string, Module>[] = [];

  constructor(
    readonly engine: Engine,
    readonly architecture: Architecture,
    readonly weights: Weights,
    readonly adapter?: Adapter,
  ) {}

  indices(values: readonly number[]): Tensor {
    return tensor(values, "int64", this.engine.device);
  }

  prepare(layout: Layout, { cache, dropout }: PassOptions = {}): Pass {
    const { engine, architecture: a } = this;
    const floats = (values: number[]): Tensor => tensor(values, "float32", engine.device);
    const angles = floats(layout.positions).reshape(-1, 1, 1).mul(floats(a.frequencies));
    const attend = planAttention(engine, layout.spans, a.heads / a.kvHeads, cache?.decoding ? cache.pool.used : 0);
    const slots = cache && this.indices(cache.slots);
    return {
      tokens: this.indices(layout.tokens),
      rotation: { cos: op("cos", angles).to(engine.dtype), sin: op("sin", angles).to(engine.dtype) },
      attend: (layer, q, k, v) => (slots ? attend(q, ...cache.pool.store(layer, slots, k, v)) : attend(q, k, v)),
      dropout,
    };
  }

  embed(pass: Pass): Tensor {
    return scope(() => op("embedding", must(this.weights[EMBEDDING]), pass.tokens).to(this.engine.dtype));
  }

  /** One block: [T, D] to [T, D]. */
  layer(index: number, x: Tensor, pass: Pass): Tensor {
    const { engine, architecture: a } = this;
    const project = (name: string, input: Tensor): Tensor => this.project(this.module(index, name), input, pass);
    const norm = (name: string, input: Tensor): Tensor =>
      rmsNorm(engine, input, this.module(index, name).weight, a.normEps);
    const heads = (y: Tensor): Tensor => y.reshape(x.size(0), -1, a.headWidth);
    const turned = (name: string, y: Tensor): Tensor => rotate(engine, a.headNorms ? norm(name, y) : y, pass.rotation);
    if (pass.dropout) bridge().seed(engine.device, pass.dropout.seed + index);
    return scope(() => {
      const input = norm("input_layernorm", x);
      const q = turned("self_attn.q_norm", heads(project("self_attn.q_proj", input)));
      const k = turned("self_attn.k_norm", heads(project("self_attn.k_proj", input)));
      const v = heads(project("self_attn.v_proj", input));
      const mixed = x.add(project("self_attn.o_proj", pass.attend(index, q, k, v).reshape(x.size(0), -1)));
      const middle = norm("post_attention_layernorm", mixed);
      const gated = swiglu(engine, project("mlp.gate_proj", middle), project("mlp.up_proj", middle));
      return mixed.add(project("mlp.down_proj", gated));
    });
  }

  /** The head's input at `rows` of the last layer's output. */
  finish(x: Tensor, rows: readonly number[]): Tensor {
    const weight = must(this.weights["model.norm.weight"]);
    return scope(() => rmsNorm(this.engine, x.rows(this.indices(rows)), weight, this.architecture.normEps));
  }

  /** The whole pass, up to the head's input at `rows`. */
  hidden(layout: Layout, rows: readonly number[], options?: PassOptions): Tensor {
    return scope(() => {
      const pass = this.prepare(layout, options);
      let x = this.embed(pass);
      for (let index = 0; index < this.architecture.layers; index++) {
        const input = x;
        x = this.layer(index, input, pass);
        input.free();
      }
      return this.finish(x, rows);
    });
  }

  head(temperature: number): Head {
    return new Head(this.engine, must(this.weights[this.architecture.tiedHead ? EMBEDDING : HEAD]), temperature);
  }

  /** Remembered, since decoding would spend much of its time in JavaScript on building names. */
  private module(index: number, part: string): Module {
    this.blocks[index] ??= {};
    if (!this.blocks[index][part]) {
      const name = `model.layers.${index}.${part}`;
      const [weight, bias] = [must(this.weights[`${name}.weight`]), this.weights[`${name}.bias`]];
      this.blocks[index][part] = { weight, bias, lora: this.adapter?.layers[name] };
    }
    return this.blocks[index][part];
  }

  private project({ weight, bias, lora }: Module, x: Tensor, { dropout }: Pass): Tensor {
    const { engine } = this;
    let y = linear(engine, x, weight, dropout ? undefined : lora);
    if (lora && dropout) {
      const low = linear(engine, op("dropout", x, dropout.rate, true), lora.a);
      y = y.add(linear(engine, low, lora.b).mul(lora.scale));
    }
    return bias ? y.add(bias.to(y.dtype)) : y;
  }
}
