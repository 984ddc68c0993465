/** LFM2 and LFM2.5: most layers mix tokens with a gated convolution over the last few, and the rest have attention. */
import { z } from "zod";
import { scope } from "../../engine/tensor/scope.js";
import { ops, type Tensor } from "../../engine/tensor/tensor.js";
import { type JsonObject, validate } from "../../util/files.js";
import { type Family, layerTypes, stackBlocks, textConfig } from "../architecture.js";
import { selfAttention } from "../nn/attention/self-attention.js";
import { type Block, blockOf, type Sublayer, savedByNorms } from "../nn/block.js";
import type { CacheState } from "../nn/cache.js";
import { gatedMlp } from "../nn/mlp.js";
import type { Modules } from "../nn/modules.js";
import type { PassInput } from "../nn/pass.js";
import { parentsOf } from "../nn/recurrent/ancestry.js";
import { type Convolve, convolution } from "../nn/recurrent/convolution.js";
import { carriedIn } from "../nn/recurrent/delta-rule.js";
import { rotary } from "../nn/rope.js";

const size = z.int().positive();
const ownConfig = z.object({
  norm_eps: z.number().positive().default(1e-5),
  conv_L_cache: size.min(2).max(64).default(3),
  conv_bias: z.boolean().default(false),
  full_attn_idxs: z.array(z.int()).nullish(),
  intermediate_size: size.default(12288),
  block_ff_dim: size.optional(),
  block_auto_adjust_ff_dim: z.boolean().default(true),
  block_ffn_dim_multiplier: z.number().positive().nullable().default(1),
  block_multiple_of: size.default(256),
});
type Own = z.output<typeof ownConfig>;

/** A config may state the width of an MLP with two matrices, of which a gated one takes two thirds. */
function mlpWidth(own: Own): number {
  const { block_ffn_dim_multiplier: multiplier, block_multiple_of: unit } = own;
  const stated = own.block_ff_dim ?? own.intermediate_size;
  if (!own.block_auto_adjust_ff_dim) return stated;
  const gated = Math.floor((2 * stated) / 3);
  return multiplier === null ? gated : unit * Math.ceil(Math.floor(multiplier * gated) / unit);
}

/** An LFM2 config with the keys that other decoders have. */
export function lfm2Config(config: JsonObject, place: string): JsonObject & Own {
  const own = validate(ownConfig, config, place);
  return {
    max_position_embeddings: 128000,
    num_key_value_heads: 8,
    rope_theta: 1e6,
    ...config,
    ...own,
    rms_norm_eps: own.norm_eps,
    intermediate_size: mlpWidth(own),
    tie_word_embeddings: config.tie_embedding ?? config.tie_word_embeddings ?? true,
  };
}

/** out(C · conv(B · x)), where one layer gives B, C and x. A node hands its children the convolution's last inputs. */
function shortConvolution(modules: Modules, width: number, { conv_L_cache: taps, conv_bias: hasBias }: Own): Sublayer {
  const inProj = modules.linear("in_proj", width, 3 * width, hasBias);
  const outProj = modules.linear("out_proj", width, width, hasBias);
  const filter = modules.weight("conv.weight", [width, 1, taps]);
  const bias = hasBias ? modules.weight("conv.bias", [width]) : undefined;
  const lastInputs: CacheState = { per: "branch", shape: [taps - 1, width] };
  const tree: PassInput<Convolve> = {
    key: `convolution ${taps}`,
    stage: (frame, upload) => convolution(frame, parentsOf(frame.layout, frame.sampling !== undefined), taps, upload),
  };
  return {
    cacheStates: [lastInputs],
    inputs: [tree],
    activations: { kernels: 6 * width, stock: 6 * width },
    temporaries: 2 * taps * width,
    forward(pass, x, onto) {
      const [b, c, input] = ops("split_with_sizes", inProj(pass, x), [width, width, width], 1) as [
        Tensor,
        Tensor,
        Tensor,
      ];
      const mixed = scope(() => {
        const weights = filter(pass).to("float32").permute(1, 2, 0);
        const convolved = pass.input(tree)(b.mul(input), weights, carriedIn(pass, lastInputs));
        return (bias ? convolved.add(bias(pass)) : convolved).to(x.dtype);
      });
      return outProj(pass, c.mul(mixed), onto);
    },
  };
}

export const lfm2: Family = (stored, place) => {
  const config = lfm2Config(stored, place);
  const c = textConfig({ ...config, layer_types: null }, place);
  const kinds = layerTypes(config, place, c, ["full_attention", "conv"], (index) =>
    (config.full_attn_idxs?.includes(index) ?? true) ? "full_attention" : "conv",
  );
  const rope = rotary(c.rope);
  const attention = (modules: Modules): Sublayer =>
    selfAttention(modules.at("self_attn"), c, {
      rope,
      output: "out_proj",
      headNorm: (heads, name) => heads.rmsNorm(name.replace("norm", "layernorm"), c.headDim, c.normEps),
    });

  function block(modules: Modules, index: number): Block {
    const mixer =
      kinds[index] === "conv" ? shortConvolution(modules.at("conv"), c.hiddenSize, config) : attention(modules);
    const mlp = gatedMlp(modules.at("feed_forward"), c, { names: ["w1", "w3", "w2"] });
    const mixerNorm = modules.rmsNorm("operator_norm", c.hiddenSize, c.normEps);
    const mlpNorm = modules.rmsNorm("ffn_norm", c.hiddenSize, c.normEps);
    return blockOf([mixer, mlp], savedByNorms(2 * c.hiddenSize), (pass, x) => {
      const h = mixer.forward(pass, mixerNorm(pass, x), x);
      return mlp.forward(pass, mlpNorm(pass, h), h);
    });
  }
  return stackBlocks(c, "model", block, "rmsNorm", "embedding_norm");
};
