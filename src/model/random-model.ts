/** A tiny model with random weights and a random adapter, for checking a device. */

import type { Engine } from "../engine/runtime/engine.js";
import type { Owner } from "../engine/tensor/scope.js";
import { op, type Tensor, zeros } from "../engine/tensor/tensor.js";
import { denseWeights, weightShapes } from "./architecture.js";
import { Decoder } from "./decoder.js";
import { mistral } from "./families/mistral.js";
import { qwen2 } from "./families/qwen2.js";
import { qwen3_5_text } from "./families/qwen3_5.js";
import { newAdapter } from "./nn/lora.js";

/** The scales keep activations near 1. Queries are larger, so that what a token attends to shows in its output. */
function randomWeight(name: string, shape: readonly number[], isOffset: boolean): Tensor {
  const weight = zeros(shape, "float32", "cpu");
  if (name.includes("norm")) return isOffset ? weight : weight.add(1);
  const deviation = name.includes("embed") ? 0.5 : (name.includes("q_proj") ? 2 : 1) / Math.sqrt(weight.size(-1));
  return op("normal_", weight, 0, deviation);
}

export interface RandomShape {
  kvHeads: number;
  headDim: number;
  window?: number;
  /** Whether the first layer is a gated delta rule, which keeps a state for each branch. */
  isRecurrent?: boolean;
}

const RECURRENT = {
  full_attention_interval: 2,
  linear_num_key_heads: 1,
  linear_num_value_heads: 2,
  linear_key_head_dim: 16,
  linear_value_head_dim: 16,
  partial_rotary_factor: 1,
};

/** Builds the same model on any device. `owner` gets its tensors. */
export function randomModel(engine: Engine, heads: RandomShape, owner: Owner): Decoder {
  const sizes = { vocab_size: 256, hidden_size: 64, intermediate_size: 96, num_hidden_layers: 2 };
  const attention = {
    num_attention_heads: 2 * heads.kvHeads,
    num_key_value_heads: heads.kvHeads,
    head_dim: heads.headDim,
    sliding_window: heads.window,
  };
  const family = heads.isRecurrent ? qwen3_5_text : heads.window ? mistral : qwen2;
  const architecture = family({ ...sizes, ...attention, ...(heads.isRecurrent && RECURRENT) }, "The random model");
  const { device, dtype } = engine;
  const offsets = new Set(architecture.modules.offsets);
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
        ([name, shape]) => [name, randomWeight(name, shape, offsets.has(name)).on(device, dtype)] as const,
      ),
    ),
  );
  return new Decoder(engine, architecture, weights, adapter);
}
