/**
 * Gemma 3: four norms a block, and layers with a sliding window between the full ones, each kind with its own RoPE.
 * The larger models have a SigLIP tower, and the tokens of an image all see each other.
 */
import { z } from "zod";
import { op } from "../../engine/tensor/tensor.js";
import { resize } from "../../images/resize.js";
import { must } from "../../util/errors.js";
import { type JsonObject, jsonObject, validate } from "../../util/files.js";
import {
  type Architecture,
  type Family,
  LLAVA_PREFIXES,
  layerTypes,
  nestedText,
  type Prefixes,
  renaming,
  stackBlocks,
  type TextConfig,
  textConfig,
  windowOf,
} from "../architecture.js";
import { type AttentionOptions, selfAttention } from "../nn/attention/self-attention.js";
import { type Block, blockOf, savedByNorms } from "../nn/block.js";
import { gatedMlp } from "../nn/mlp.js";
import { type Layer, Modules } from "../nn/modules.js";
import { rotary } from "../nn/rope.js";
import { siglip, siglipConfig } from "../vision/siglip.js";
import { pixelFields, THOUSANDTHS, type Vision } from "../vision/vision.js";

/** The published configs of the vision models omit every key that has its default value. */
const DEFAULTS = {
  vocab_size: 262208,
  hidden_size: 2304,
  intermediate_size: 9216,
  num_hidden_layers: 26,
  num_attention_heads: 8,
  num_key_value_heads: 4,
  head_dim: 256,
  max_position_embeddings: 131072,
  tie_word_embeddings: true,
};
const size = z.int().positive();
const noCap = z.null("soft-capping is not supported").optional();
const ownConfig = z.object({
  hidden_activation: z.literal("gelu_pytorch_tanh", "only gelu_pytorch_tanh is supported").optional(),
  query_pre_attn_scalar: z.number().positive().default(256),
  sliding_window_pattern: size.default(6),
  attn_logit_softcapping: noCap,
  final_logit_softcapping: noCap,
  use_bidirectional_attention: z.literal(false, "only false is supported").nullish(),
  // Transformers 4 writes the next three keys, and Transformers 5 writes rope_parameters.
  rope_theta: z.unknown().default(1e6),
  rope_local_base_freq: z.unknown().default(1e4),
  rope_scaling: jsonObject.nullish(),
  rope_parameters: z
    .strictObject({ full_attention: jsonObject.nullish(), sliding_attention: jsonObject.nullish() })
    .nullish(),
});

function gemmaBlock(modules: Modules, c: TextConfig, options: AttentionOptions): Block {
  const headNorm = (own: Modules, name: string): Layer => own.offsetRmsNorm(name, c.headDim, c.normEps);
  const attention = selfAttention(modules.at("self_attn"), c, { ...options, headNorm });
  const mlp = gatedMlp(modules.at("mlp"), c, { gelu: true });
  const norm = (name: string): Layer => modules.offsetRmsNorm(`${name}_layernorm`, c.hiddenSize, c.normEps);
  const [beforeAttention, afterAttention] = [norm("input"), norm("post_attention")];
  const [beforeMlp, afterMlp] = [norm("pre_feedforward"), norm("post_feedforward")];
  return blockOf([attention, mlp], savedByNorms(4 * c.hiddenSize), (pass, x) => {
    const h = x.add(afterAttention(pass, attention.forward(pass, beforeAttention(pass, x))));
    return h.add(afterMlp(pass, mlp.forward(pass, beforeMlp(pass, h))));
  });
}

function gemmaDecoder(config: JsonObject, place: string, prefix: string, wholeViews?: boolean): Architecture {
  const own = validate(ownConfig, config, place);
  const withRope = (rope_scaling: JsonObject): TextConfig =>
    textConfig({ ...DEFAULTS, ...config, hidden_act: undefined, layer_types: null, rope_scaling }, place);
  const c = withRope({ rope_theta: own.rope_theta, ...own.rope_parameters?.full_attention, ...own.rope_scaling });
  const local = withRope({ rope_theta: own.rope_local_base_freq, ...own.rope_parameters?.sliding_attention });
  const byKind = {
    full_attention: { rope: rotary(c.rope) },
    sliding_attention: { rope: rotary(local.rope), window: windowOf(config, place, 4096) },
  };
  const kinds = layerTypes(config, place, c, ["full_attention", "sliding_attention"], (index) =>
    (index + 1) % own.sliding_window_pattern ? "sliding_attention" : "full_attention",
  );
  const bias = Boolean(config.attention_bias);
  const shared = { scale: own.query_pre_attn_scalar ** -0.5, qkvBias: bias, outputBias: bias, wholeViews };
  const block = (modules: Modules, index: number): Block =>
    gemmaBlock(modules, c, { ...shared, ...byKind[must(kinds[index])] });
  return { ...stackBlocks(c, prefix, block, "offsetRmsNorm"), embeddingScale: Math.sqrt(c.hiddenSize) };
}

export const gemma3_text: Family = (config, place) => gemmaDecoder(config, place, "model");

const [OPENING, CLOSING] = ["<start_of_image>", "<end_of_image>"];
const outer = z
  .object({
    image_token_index: z.int().min(0).default(262144),
    mm_tokens_per_image: size.default(256),
    text_config: jsonObject,
    vision_config: siglipConfig({ hiddenSize: 768, heads: 12, patchSize: 16 }),
  })
  .refine(
    ({ vision_config: v, mm_tokens_per_image }) => v.image_size % (v.patch_size * Math.sqrt(mm_tokens_per_image)) === 0,
    "mm_tokens_per_image must cut the image into squares of whole patches",
  );
const processorConfig = pixelFields({ mean: [0.5, 0.5, 0.5], std: [0.5, 0.5, 0.5], resample: 2 }).extend({
  do_pan_and_scan: z.literal(false, "pan and scan is not supported").nullish(),
});

/** Every image is stretched to one square view, and each token is the mean of a square of its patches. */
function vision(config: z.output<typeof outer>, processor: z.output<typeof processorConfig>, textSize: number): Vision {
  const { vision_config: c, mm_tokens_per_image: count } = config;
  const merge = c.image_size / c.patch_size / Math.sqrt(count);
  const modules = new Modules("model");
  const { tower, ...sizes } = siglip(modules.at("vision_tower"), c, merge, processor);
  const projector = modules.at("multi_modal_projector");
  const norm = projector.offsetRmsNorm("mm_soft_emb_norm", c.hidden_size, c.layer_norm_eps);
  const projection = projector.weight("mm_input_projection_weight", [c.hidden_size, textSize]);
  return {
    ...sizes,
    slotId: config.image_token_index,
    placeholder: OPENING,
    modules,
    plan: () => ({
      frame: THOUSANDTHS,
      views: [{ count }],
      text: (slot) => `\n\n${OPENING}${slot.repeat(count)}${CLOSING}\n\n`,
      cut: (picture) => [resize(picture, { width: c.image_size, height: c.image_size }, processor.resample)],
    }),
    tower: tower((network, squares) =>
      op("matmul", norm(network, squares.sum(1).div(merge ** 2)), projection(network).to(squares.dtype)),
    ),
  };
}

const PUBLISHED: Prefixes = [...LLAVA_PREFIXES, ["model.vision_tower.", "vision_tower.vision_model."]];
/** The tower's prefixes in files that were saved by the versions of Transformers between the publisher's and ours. */
const LATER: Prefixes = [
  ["model.vision_tower.", "model.vision_tower.vision_model."],
  ["model.vision_tower.", "vision_tower."],
];

export const gemma3: Family = (stored, place, { processor } = {}) => {
  const config = validate(outer, stored, place);
  const text = { ...nestedText(stored, config.text_config), tie_word_embeddings: stored.tie_word_embeddings ?? true };
  const decoder = gemmaDecoder(text, place, "model.language_model", true);
  const pixels = validate(processorConfig, must(processor), `${place}'s image processor`);
  return {
    ...decoder,
    ...renaming(PUBLISHED, LATER),
    vision: vision(config, pixels, decoder.hiddenSize),
  };
};
