/** SmolLM3: Llama's block, but some layers have no RoPE, and those may have a window. */
import { z } from "zod";
import { validate } from "../../util/files.js";
import { type Family, layerTypes, stackBlocks, textConfig, windowOf } from "../architecture.js";
import { selfAttention } from "../nn/attention/self-attention.js";
import { preNormBlock } from "../nn/block.js";
import { gatedMlp } from "../nn/mlp.js";
import { rotary } from "../nn/rope.js";

const DEFAULTS = { max_position_embeddings: 32768, num_key_value_heads: 4, rope_theta: 2e6, tie_word_embeddings: true };

export const smollm3: Family = (config, place) => {
  const c = textConfig({ ...DEFAULTS, ...config, layer_types: null, use_sliding_window: null }, place);
  const schema = z.object({
    no_rope_layers: z
      .array(z.literal([0, 1, false, true]))
      .min(c.layers)
      .nullish(),
    no_rope_layer_interval: z.int().positive().default(4),
  });
  const own = validate(schema, config, place);
  // Despite its name, the list has a 1 for each layer that has RoPE.
  const hasRope = (index: number): boolean =>
    Boolean(own.no_rope_layers?.[index] ?? (index + 1) % own.no_rope_layer_interval);
  const kinds = layerTypes(config, place, c, ["full_attention", "sliding_attention"], (index) =>
    config.use_sliding_window && !hasRope(index) ? "sliding_attention" : "full_attention",
  );
  const [rope, window, bias] = [rotary(c.rope), windowOf(config, place), Boolean(config.attention_bias)];
  return stackBlocks(c, "model", (block, index) =>
    preNormBlock(block, c, {
      attention: selfAttention(block.at("self_attn"), c, {
        rope: hasRope(index) ? rope : undefined,
        window: kinds[index] === "sliding_attention" ? window : undefined,
        qkvBias: bias,
        outputBias: bias,
      }),
      mlp: gatedMlp(block.at("mlp"), c, { hasBias: Boolean(config.mlp_bias) }),
    }),
  );
};
