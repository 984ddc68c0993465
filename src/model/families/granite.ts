/** Granite 3 and 4: Llama's block with four multipliers. The hybrid type loads where all of its layers are attention. */
import { z } from "zod";
import { type JsonObject, validate } from "../../util/files.js";
import {
  type Architecture,
  type Family,
  layerTypes,
  stackBlocks,
  type TextConfig,
  textConfig,
} from "../architecture.js";
import { selfAttention } from "../nn/attention/self-attention.js";
import { preNormBlock } from "../nn/block.js";
import { gatedMlp, type Mlp } from "../nn/mlp.js";
import type { Modules } from "../nn/modules.js";
import { rotary } from "../nn/rope.js";

const multiplier = z.number().positive().default(1);
const multipliers = z.object({
  embedding_multiplier: multiplier,
  attention_multiplier: multiplier,
  residual_multiplier: multiplier,
  logits_scaling: multiplier,
});
const hybridConfig = z.object({
  num_local_experts: z.literal(0, "experts are not supported in Granite"),
  shared_intermediate_size: z.int().positive().default(1024),
  position_embedding_type: z.string().nullish(),
});

function graniteDecoder(
  config: JsonObject,
  place: string,
  c: TextConfig,
  parts: { hasRope: boolean; mlp(block: Modules): Mlp },
): Architecture {
  const m = validate(multipliers, config, place);
  const [rope, bias] = [parts.hasRope ? rotary(c.rope) : undefined, Boolean(config.attention_bias)];
  const options = { rope, qkvBias: bias, outputBias: bias, scale: m.attention_multiplier };
  const decoder = stackBlocks(c, "model", (block) => {
    const attention = selfAttention(block.at("self_attn"), c, options);
    return preNormBlock(block, c, { attention, mlp: parts.mlp(block) }, m.residual_multiplier);
  });
  return {
    ...decoder,
    embeddingScale: m.embedding_multiplier,
    // The head is linear, so dividing its input divides the logits.
    finalNorm: (network, x) => decoder.finalNorm(network, x).div(m.logits_scaling),
  };
}

export const granite: Family = (config, place) => {
  const c = textConfig(config, place);
  const mlp = (block: Modules): Mlp => gatedMlp(block.at("mlp"), c, { hasBias: Boolean(config.mlp_bias) });
  return graniteDecoder(config, place, c, { hasRope: true, mlp });
};

export const granitemoehybrid: Family = (config, place) => {
  const c = textConfig({ ...config, layer_types: null }, place);
  // If the config lists no layer types, every layer is Mamba. Transformers 4 and 5 have different names for an
  // attention layer.
  const layer_types = config.layer_types ?? Array(c.layers).fill("mamba");
  layerTypes({ layer_types }, place, c, ["attention", "full_attention"], () => "attention");
  const own = validate(hybridConfig, config, place);
  const sizes = { ...c, intermediateSize: own.shared_intermediate_size };
  return graniteDecoder(config, place, c, {
    hasRope: own.position_embedding_type === "rope",
    mlp: (block) => gatedMlp(block.at("shared_mlp"), sizes, { packed: ["input_linear", "output_linear"] }),
  });
};
