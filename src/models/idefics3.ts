/**
 * SmolVLM and Idefics3: Llama, and a SigLIP tower over square tiles. They were trained on no coordinates, so we give
 * them a frame of 1000 by 1000.
 */
import { z } from "zod";
import type { Picture, Size } from "../images/picture.js";
import { crop, resize } from "../images/resize.js";
import { linear } from "../nn/layers.js";
import { type Layer, Modules, type Network } from "../nn/modules.js";
import { scope } from "../tensor/scope.js";
import { op, type Tensor } from "../tensor/tensor.js";
import { must } from "../util/errors.js";
import { jsonObject, validate } from "../util/files.js";
import { range } from "../util/numbers.js";
import type { Family } from "./architecture.js";
import { llamaDecoder } from "./llama.js";
import { attendInBlocks, type ImagePlan, type PixelLimits, patchPixels, pixelFields, type Vision } from "./vision.js";

const FRAME = { width: 1000, height: 1000 };
const EDGE = "<fake_token_around_image>";

const size = z.int().positive();
const modelConfig = z
  .object({
    image_token_id: z.int().min(0).default(128257),
    scale_factor: size.default(2),
    tie_word_embeddings: z.boolean().default(false),
    text_config: jsonObject,
    vision_config: z.object({
      hidden_size: size.default(1152),
      intermediate_size: size.default(3072),
      num_hidden_layers: size.max(1024).default(12),
      num_attention_heads: size.default(16),
      image_size: size.max(4096).default(224),
      patch_size: size.default(32),
      layer_norm_eps: z.number().positive().default(1e-6),
      hidden_act: z.literal("gelu_pytorch_tanh", "only gelu_pytorch_tanh is supported").optional(),
    }),
  })
  .refine(
    ({ vision_config: v, scale_factor }) => v.image_size % (v.patch_size * scale_factor) === 0,
    "image_size must be a multiple of patch_size × scale_factor",
  );
const processorConfig = pixelFields({ mean: [0.5, 0.5, 0.5], std: [0.5, 0.5, 0.5], resample: 1 }).extend({
  do_image_splitting: z.boolean().default(true),
  size: z.object({ longest_edge: size.max(4096) }).default({ longest_edge: 4 * 364 }),
});
type Config = z.output<typeof modelConfig>;
type Processor = z.output<typeof processorConfig>;

/** The size with its longer side changed, and the shorter one following through `round`. */
function withLongSide({ width, height }: Size, long: number, round: (side: number) => number): Size {
  const ratio = width / height;
  const short = round(Math.trunc(width >= height ? long / ratio : long * ratio));
  return width >= height ? { width: long, height: short } : { width: short, height: long };
}

/** The image is scaled, stretched to whole tiles and cut up; a last view holds all of it. */
function plan(
  tile: number,
  count: number,
  processor: Processor,
  original: Size,
  { maxPixels }: PixelLimits,
): ImagePlan {
  const fitting = tile * Math.max(1, Math.floor(Math.sqrt(maxPixels ?? Infinity) / tile));
  const long = Math.min(processor.size.longest_edge, fitting);
  const scaled = withLongSide(original, long, (side) => Math.max(1, side + (side % 2)));
  const [square, whole] = [
    { width: tile, height: tile },
    (side: number): number => tile * Math.max(1, Math.ceil(side / tile)),
  ];
  const tiled = processor.do_image_splitting ? withLongSide(scaled, whole(long), whole) : square;
  const [rows, columns] = tiled.width * tiled.height > tile ** 2 ? [tiled.height / tile, tiled.width / tile] : [0, 0];
  return {
    frame: FRAME,
    views: range(rows * columns + 1).map(() => ({ count })),
    text(slot) {
      const line = (row: number): string =>
        range(columns, 1)
          .map((column) => `${EDGE}<row_${row}_col_${column}>${slot.repeat(count)}`)
          .join("");
      const tiles = rows > 0 ? `${range(rows, 1).map(line).join("\n")}\n\n` : "";
      return `${tiles}${EDGE}<global-img>${slot.repeat(count)}${EDGE}`;
    },
    cut(picture) {
      const large = resize(resize(picture, scaled, processor.resample), tiled, processor.resample);
      const tiles = range(rows * columns).map((i) =>
        crop(large, tile * (i % columns), tile * Math.floor(i / columns), square),
      );
      return [...tiles, resize(large, square, processor.resample)];
    },
  };
}

function towerBlock(modules: Modules, c: Config["vision_config"]): Layer {
  const { hidden_size: size, intermediate_size: inner, layer_norm_eps: eps } = c;
  const projections = ["q_proj", "k_proj", "v_proj"].map((name) =>
    modules.linear(`self_attn.${name}`, size, size, true),
  );
  const outProj = modules.linear("self_attn.out_proj", size, size, true);
  const [fc1, fc2] = [modules.linear("mlp.fc1", size, inner, true), modules.linear("mlp.fc2", inner, size, true)];
  const [norm1, norm2] = [modules.layerNorm("layer_norm1", size, eps), modules.layerNorm("layer_norm2", size, eps)];
  const patches = (c.image_size / c.patch_size) ** 2;
  return (network, x) => {
    const input = norm1(network, x);
    const qkv = projections.map((project) => project(network, input).reshape(x.size(0), c.num_attention_heads, -1));
    const tiles = range(x.size(0) / patches).map(() => patches);
    const h = x.add(outProj(network, attendInBlocks(tiles, ...(qkv as [Tensor, Tensor, Tensor]))));
    return h.add(fc2(network, op("gelu", fc1(network, norm2(network, h)), "tanh")));
  };
}

function vision(config: Config, processor: Processor, textSize: number): Vision {
  const { vision_config: c, scale_factor: merge } = config;
  const [size, side] = [c.hidden_size, c.image_size / c.patch_size];
  const modules = new Modules("model");
  const tower = modules.at("vision_model");
  const blocks = range(c.num_hidden_layers).map((i) => towerBlock(tower.at(`encoder.layers.${i}`), c));
  const connector = modules.linear("connector.modality_projection.proj", merge ** 2 * size, textSize);
  const patchWeight = tower.weight("embeddings.patch_embedding.weight", [size, 3, c.patch_size, c.patch_size]);
  const patchBias = tower.weight("embeddings.patch_embedding.bias", [size]);
  const positions = tower.weight("embeddings.position_embedding.weight", [side ** 2, size]);
  const finalNorm = tower.layerNorm("post_layernorm", size, c.layer_norm_eps);

  function embed(network: Network, views: readonly Picture[]): Tensor {
    const { engine } = network;
    const patches = views.flatMap((view) =>
      range(side ** 2).map((i) => ({ view, row: Math.floor(i / side), column: i % side })),
    );
    const pixels = patchPixels(engine, patches, c.patch_size, processor);
    const x = linear(engine, pixels, patchWeight(network).reshape(size, -1)).add(patchBias(network).to(engine.dtype));
    return x.reshape(views.length, -1, size).add(positions(network).to(engine.dtype)).reshape(-1, size);
  }

  /** Each square of merge × merge patches becomes one token. */
  function connect(network: Network, x: Tensor): Tensor {
    const squares = finalNorm(network, x).reshape(-1, merge, side / merge, merge * size);
    return connector(network, squares.permute(0, 2, 1, 3).reshape(-1, merge ** 2 * size));
  }

  return {
    slotId: config.image_token_id,
    modules,
    layers: blocks.length,
    patchesPerToken: merge ** 2,
    activations: merge ** 2 * (18 * size + 3 * c.intermediate_size),
    plan: (original, limits) => plan(c.image_size, (side / merge) ** 2, processor, original, limits),
    tower: (network, views) => ({
      layers: blocks.length,
      first: () => scope(() => embed(network, views)),
      layer: (index, x) => scope(() => must(blocks[index])(network, x)),
      last: (x) => scope(() => connect(network, x)),
    }),
  };
}

export const idefics3: Family = (stored, place, processor) => {
  const config = validate(modelConfig, stored, place);
  const text = { ...config.text_config, tie_word_embeddings: config.tie_word_embeddings };
  const decoder = llamaDecoder(text, place, "model.text_model");
  const pixels = validate(processorConfig, must(processor), `${place}'s image processor`);
  return { ...decoder, vision: vision(config, pixels, decoder.hiddenSize) };
};
