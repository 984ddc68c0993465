/**
 * OLMo 3: each norm comes after its sublayer, and queries and keys are normalised across all heads together. Most layers
 * have a sliding window, and only the others have YaRN.
 */
import { z } from "zod";
import { must } from "../../util/errors.js";
import { type JsonObject, jsonObject, validate } from "../../util/files.js";
import { type Family, layerTypes, stackBlocks, type TextConfig, textConfig, windowOf } from "../architecture.js";
import { type AttentionOptions, selfAttention } from "../nn/attention/self-attention.js";
import { type Block, blockOf, savedByNorms } from "../nn/block.js";
import { gatedMlp } from "../nn/mlp.js";
import type { Layer, Modules } from "../nn/modules.js";
import { rotary } from "../nn/rope.js";
import { ropeParameters } from "../rope-config.js";

const byKind = z.looseObject({ full_attention: jsonObject.nullish(), sliding_attention: jsonObject.nullish() });

/** The RoPE parameters of each kind of layer. The published configs have one set, whose scaling is the full layers'. */
export function olmoRopes(config: JsonObject, place: string): Record<"full" | "sliding", JsonObject> {
  const { full_attention, sliding_attention, ...flat } = validate(byKind, ropeParameters(config, place), place);
  const rope_theta = flat.rope_theta ?? config.rope_theta ?? 5e5;
  return { full: { rope_theta, ...flat, ...full_attention }, sliding: { rope_theta, ...sliding_attention } };
}

function olmoBlock(modules: Modules, c: TextConfig, options: AttentionOptions): Block {
  const headNorm = (own: Modules, name: string): Layer => {
    const norm = own.rmsNorm(name, (name === "q_norm" ? c.heads : c.kvHeads) * c.headDim, c.normEps);
    return (network, x) => norm(network, x.reshape(x.size(0), -1)).reshape(...x.shape);
  };
  const attention = selfAttention(modules.at("self_attn"), c, { ...options, headNorm });
  const mlp = gatedMlp(modules.at("mlp"), c);
  const afterAttention = modules.rmsNorm("post_attention_layernorm", c.hiddenSize, c.normEps);
  const afterMlp = modules.rmsNorm("post_feedforward_layernorm", c.hiddenSize, c.normEps);
  return blockOf([attention, mlp], savedByNorms(4 * c.hiddenSize), (pass, x) => {
    const h = x.add(afterAttention(pass, attention.forward(pass, x)));
    return h.add(afterMlp(pass, mlp.forward(pass, h)));
  });
}

export const olmo3: Family = (config, place) => {
  const withRope = (rope_scaling: JsonObject): TextConfig =>
    textConfig({ rms_norm_eps: 1e-5, ...config, layer_types: null, rope_scaling }, place);
  const { full, sliding } = olmoRopes(config, place);
  const c = withRope(full);
  const options = {
    full_attention: { rope: rotary(c.rope) },
    sliding_attention: { rope: rotary(withRope(sliding).rope), window: windowOf(config, place, 4096) },
  };
  const kinds = layerTypes(config, place, c, ["full_attention", "sliding_attention"], (index) =>
    (index + 1) % 4 ? "sliding_attention" : "full_attention",
  );
  const bias = Boolean(config.attention_bias);
  return stackBlocks(c, "model", (modules, index) =>
    olmoBlock(modules, c, { ...options[must(kinds[index])], qkvBias: bias, outputBias: bias }),
  );
};
