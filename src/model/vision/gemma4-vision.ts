/**
 * Gemma 4's tower. An image keeps its proportions, and is scaled to fill a budget of tokens, each of which is the mean
 * of a square of patches.
 */
import { z } from "zod";
import { scope } from "../../engine/tensor/scope.js";
import { op, type Tensor, tensor } from "../../engine/tensor/tensor.js";
import type { Size } from "../../images/picture.js";
import { resize } from "../../images/resize.js";
import { must, UserError } from "../../util/errors.js";
import { type JsonObject, validate } from "../../util/files.js";
import { range } from "../../util/numbers.js";
import { geglu, rmsNorm } from "../nn/layers.js";
import { type Layer, Modules, type Network } from "../nn/modules.js";
import { patchRotation, type TowerLayer } from "./qwen-vision.js";
import {
  attendInBlocks,
  type Patch,
  patchesByToken,
  patchPixels,
  pixelFields,
  THOUSANDTHS,
  type Vision,
} from "./vision.js";

const [OPENING, CLOSING] = ["<|image>", "<image|>"];
/** The largest budget of tokens that the models were trained with. */
const MOST_TOKENS = 1120;

const size = z.int().positive();
const towerConfig = z
  .object({
    hidden_size: size.default(768),
    intermediate_size: size.default(3072),
    num_hidden_layers: size.max(1024).default(16),
    num_attention_heads: size.default(12),
    num_key_value_heads: size.default(12),
    head_dim: size.multipleOf(4).default(64),
    hidden_activation: z.literal("gelu_pytorch_tanh", "only gelu_pytorch_tanh is supported").optional(),
    rms_norm_eps: z.number().positive().default(1e-6),
    rope_parameters: z.object({ rope_theta: z.number().positive() }).default({ rope_theta: 100 }),
    pooling_kernel_size: size.max(16).default(3),
    patch_size: size.max(256).default(16),
    position_embedding_size: size.default(10240),
    use_clipped_linears: z.boolean().default(false),
    standardize: z.boolean().default(false),
  })
  .refine((c) => c.num_key_value_heads === c.num_attention_heads, "num_key_value_heads must equal num_attention_heads");
type Tower = z.output<typeof towerConfig>;

const processorConfig = pixelFields({ mean: [0, 0, 0], std: [1, 1, 1], resample: 3 }).extend({
  do_normalize: z.literal(false, "only false is supported").nullish(),
  max_soft_tokens: size.max(MOST_TOKENS).default(280),
});
/** The tower itself moves pixels from between 0 and 1 to between −1 and 1. */
const CENTRED = { do_normalize: true as const, image_mean: [0.5, 0.5, 0.5], image_std: [0.5, 0.5, 0.5] };

/** The largest size in whole `unit`s that has an image's proportions and at most `tokens` squares of that side. */
export function sizeForTokens({ width, height }: Size, unit: number, tokens: number): Size {
  const factor = Math.sqrt((tokens * unit ** 2) / (width * height));
  const units = (side: number, other: number): number => {
    const fitting = Math.floor((factor * side) / unit);
    // A strip that would be less than a token across is one token across.
    return Math.max(1, factor * other >= unit ? fitting : Math.min(tokens, Math.floor(side / other)));
  };
  return { width: unit * units(width, height), height: unit * units(height, width) };
}

/** A linear layer whose input and output may be clipped to stored bounds. */
function clippedLinear(modules: Modules, c: Tower, inputs: number, outputs: number): Layer {
  const linear = modules.linear("linear", inputs, outputs);
  if (!c.use_clipped_linears) return linear;
  const clip = (side: string): Layer => {
    const [low, high] = [modules.buffer(`${side}_min`, []), modules.buffer(`${side}_max`, [])];
    return (network, x) => op("clamp.Tensor", x, low(network), high(network));
  };
  const [clipInput, clipOutput] = [clip("input"), clip("output")];
  return (network, x) => clipOutput(network, linear(network, clipInput(network, x)));
}

function towerBlock(modules: Modules, c: Tower): TowerLayer {
  const { hidden_size: size, intermediate_size: inner, num_attention_heads: heads, head_dim: headDim } = c;
  const linear = (name: string, inputs: number, outputs: number): Layer =>
    clippedLinear(modules.at(name), c, inputs, outputs);
  const norm = (name: string, width = size): Layer => modules.rmsNorm(name, width, c.rms_norm_eps);
  const qkvProj = ["q", "k", "v"].map((name) => linear(`self_attn.${name}_proj`, size, heads * headDim));
  const oProj = linear("self_attn.o_proj", heads * headDim, size);
  const [qNorm, kNorm] = [norm("self_attn.q_norm", headDim), norm("self_attn.k_norm", headDim)];
  const [gate, up] = [linear("mlp.gate_proj", size, inner), linear("mlp.up_proj", size, inner)];
  const down = linear("mlp.down_proj", inner, size);
  const [beforeAttention, afterAttention] = [norm("input_layernorm"), norm("post_attention_layernorm")];
  const [beforeMlp, afterMlp] = [norm("pre_feedforward_layernorm"), norm("post_feedforward_layernorm")];
  // Each half of a head is rotated within itself. Swapping the two middle quarters gives the pairs that `rotate` turns,
  // and no score changes when queries and keys are reordered alike.
  const paired = (x: Tensor): Tensor =>
    x
      .reshape(-1, 2, 2, headDim / 4)
      .permute(0, 2, 1, 3)
      .reshape(-1, heads, headDim);
  return (network, x, rotate, lengths) => {
    const input = beforeAttention(network, x);
    const [q, k, v] = qkvProj.map((project) => project(network, input).reshape(-1, heads, headDim)) as [
      Tensor,
      Tensor,
      Tensor,
    ];
    // Gemma does not scale its scores, so this undoes the usual 1/√(head dimension).
    const query = rotate(paired(qNorm(network, q))).mul(Math.sqrt(headDim));
    const value = rmsNorm(network.engine, v, null, c.rms_norm_eps);
    const mixed = attendInBlocks(lengths, query, rotate(paired(kNorm(network, k))), value);
    const h = x.add(afterAttention(network, oProj(network, mixed)));
    const normed = beforeMlp(network, h);
    return h.add(afterMlp(network, down(network, geglu(network.engine, gate(network, normed), up(network, normed)))));
  };
}

export function gemma4Vision(
  config: JsonObject,
  processorJson: JsonObject,
  place: string,
  slotId: number,
  textSize: number,
): Vision {
  const c = validate(towerConfig, config, place);
  const processor = validate(processorConfig, processorJson, `${place}'s image processor`);
  const { hidden_size: size, patch_size: side, pooling_kernel_size: merge, position_embedding_size: places } = c;
  const modules = new Modules("model");
  const tower = modules.at("vision_tower");
  const patchProj = tower.linear("patch_embedder.input_proj", 3 * side ** 2, size);
  const positions = tower.weight("patch_embedder.position_embedding_table", [2, places, size]);
  const blocks = range(c.num_hidden_layers).map((i) => towerBlock(tower.at(`encoder.layers.${i}`), c));
  const standard = c.standardize && {
    bias: tower.buffer("std_bias", [size]),
    scale: tower.buffer("std_scale", [size]),
  };
  const project = modules.linear("embed_vision.embedding_projection", size, textSize);

  /** A patch has its channels last, and takes one learnt position for its column and one for its row. */
  function embed(network: Network, patches: readonly Patch[]): Tensor {
    const { engine } = network;
    const pixels = patchPixels(engine, patches, side, { ...processor, ...CENTRED }).reshape(-1, 3, side ** 2);
    const entries = tensor(
      patches.flatMap(({ row, column }) => [column, places + row]),
      "int64",
      engine.device,
    );
    const placed = positions(network).reshape(-1, size).indexSelect(entries).reshape(-1, 2, size).sum(1);
    return patchProj(network, pixels.permute(0, 2, 1).reshape(patches.length, -1)).add(placed.to(engine.dtype));
  }

  function toTokens(network: Network, x: Tensor): Tensor {
    const pooled = x
      .to("float32")
      .reshape(-1, merge ** 2, size)
      .sum(1)
      .mul(Math.sqrt(size) / merge ** 2);
    const standardised = standard ? pooled.sub(standard.bias(network)).mul(standard.scale(network)) : pooled;
    return project(network, rmsNorm(network.engine, standardised, null, c.rms_norm_eps).to(x.dtype));
  }

  const unit = side * merge;
  return {
    slotId,
    modules,
    layers: blocks.length,
    patchesPerToken: merge ** 2,
    activations:
      merge ** 2 * (c.use_clipped_linears ? 36 * size + 6 * c.intermediate_size : 28 * size + 3 * c.intermediate_size),
    plan(original, { maxPixels = processor.max_soft_tokens * unit ** 2 }) {
      const budget = Math.min(MOST_TOKENS, Math.max(1, Math.floor(maxPixels / unit ** 2)));
      const fitted = sizeForTokens(original, unit, budget);
      if (Math.max(fitted.width, fitted.height) > places * side)
        throw new UserError(`the image would be over ${places} patches long, which is the most that the model places`);
      const count = (fitted.width * fitted.height) / unit ** 2;
      return {
        frame: THOUSANDTHS,
        views: [{ count }],
        text: (slot) => `${OPENING}${slot.repeat(count)}${CLOSING}`,
        cut: (picture) => [resize(picture, fitted, processor.resample)],
      };
    },
    tower(network, views) {
      const byView = views.map((view) => patchesByToken(view, side, merge));
      const [patches, lengths] = [byView.flat(), byView.map(({ length }) => length)];
      // The first half of a head turns with the patch's column, where Qwen's turns with its row.
      const transposed = patches.map(({ view, row, column }) => ({ view, row: column, column: row }));
      const rotate = patchRotation(network.engine, { ...c, hidden_size: c.head_dim, num_heads: 1 }, transposed);
      return {
        layers: blocks.length,
        first: () => scope(() => embed(network, patches)),
        layer: (index, x) => scope(() => must(blocks[index])(network, x, rotate, lengths)),
        last: (x) => scope(() => toTokens(network, x)),
      };
    },
  };
}
