/** A tiny model with random weights and a random adapter, for checking a device. */

import type { Engine } from "../engine/runtime/engine.js";
import type { Owner } from "../engine/tensor/scope.js";
import { op, type Tensor, zeros } from "../engine/tensor/tensor.js";
import { denseWeights, weightShapes } from "./architecture.js";
import { Decoder } from "./decoder.js";
import { mistral } from "./families/mistral.js";
import { qwen2 } from "./families/qwen2.js";
import { newAdapter } from "./nn/lora.js";

/** The scales keep activations near 1. Queries are larger, so that what a token attends to shows in its output. */
function randomWeight(name: string, shape: readonly number[]): Tensor {
  const weight = zeros(shape, "float32", "cpu");
  if (name.includes("norm")) return weight.add(1);
  const deviation = name.includes("embed") ? 0.5 : (name.includes("q_proj") ? 2 : 1) / Math.sqrt(weight.size(-1));
  return op("normal_", weight, 0, deviation);
}

export interface RandomShape {
  kvHeads: number;
  headDim: number;
  window?: number;
}

/** Builds the same model on any device. `owner` gets its tensors. */
export function randomModel(engine: Engine, heads: RandomShape, owner: Owner): Decoder {
  const sizes = { vocab_size: 256, hidden_size: 64, intermediate_size: 96, num_hidden_layers: 2 };
  const attention = {
    num_attention_heads: 2 * heads.kvHeads,
    num_key_value_heads: heads.kvHeads,
    head_dim: heads.headDim,
    sliding_window: heads.window,
  };
  const architecture = (heads.window ? mistral : qwen2)({ ...sizes, ...attention }, "The random model");
  const { device, dtype } = engine;
  const adapter = owner.keep(() => {
    const made = newAdapter(architecture.modules.linears, { rank: 8, alpha: 8, seed: 0, device });
    for (const { b } of Object.values(made.layers))
      op("copy_", b, op("normal_", zeros(b.shape, "float32", "cpu"), 0, 0.1).on(device));
    return made;
  });
  const weights = owner.keep(() =>
    denseWeights(
      architecture,
      Array.from(
        weightShapes(architecture),
        ([name, shape]) => [name, randomWeight(name, shape).on(device, dtype)] as const,
      ),
    ),
  );
  return new Decoder(engine, architecture, weights, adapter);
}
