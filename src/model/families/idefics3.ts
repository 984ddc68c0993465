/**
 * SmolVLM, SmolVLM2 and Idefics3: Llama, and a SigLIP tower over square tiles. They were trained on no coordinates, so
 * we give them a frame of 1000 by 1000.
 */
import { z } from "zod";
import type { Size } from "../../images/picture.js";
import { crop, resize } from "../../images/resize.js";
import { must } from "../../util/errors.js";
import { jsonObject, validate } from "../../util/files.js";
import { range } from "../../util/numbers.js";
import { type Family, nestedText } from "../architecture.js";
import { Modules } from "../nn/modules.js";
import { siglip, siglipConfig } from "../vision/siglip.js";
import { type ImagePlan, type PixelLimits, pixelFields, THOUSANDTHS, type Vision } from "../vision/vision.js";
import { llamaDecoder } from "./llama.js";

const EDGE = "<fake_token_around_image>";

const size = z.int().positive();
const modelConfig = z
  .object({
    image_token_id: z.int().min(0).default(128257),
    scale_factor: size.default(2),
    tie_word_embeddings: z.boolean().default(false),
    text_config: jsonObject,
    vision_config: siglipConfig({ hiddenSize: 1152, heads: 16, patchSize: 32 }),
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

/**
 * Scales a size so that its longer side is `long`. The shorter side keeps the proportion, and is then passed through
 * `round`.
 */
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
    frame: THOUSANDTHS,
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
    processorKwargs: long < processor.size.longest_edge ? { size: { longest_edge: long } } : undefined,
  };
}

function vision(config: Config, processor: Processor, textSize: number): Vision {
  const { vision_config: c, scale_factor: merge } = config;
  const modules = new Modules("model");
  const { tower, ...sizes } = siglip(modules.at("vision_model"), c, merge, processor);
  const connector = modules.linear("connector.modality_projection.proj", merge ** 2 * c.hidden_size, textSize);
  const count = (c.image_size / c.patch_size / merge) ** 2;
  return {
    ...sizes,
    slotId: config.image_token_id,
    modules,
    plan: (original, limits) => plan(c.image_size, count, processor, original, limits),
    tower: tower((network, squares) => connector(network, squares.reshape(squares.size(0), -1))),
  };
}

export const idefics3: Family = (stored, place, { processor } = {}) => {
  const config = validate(modelConfig, stored, place);
  const text = { ...nestedText(stored, config.text_config), tie_word_embeddings: config.tie_word_embeddings };
  const decoder = llamaDecoder(text, place, "model.text_model");
  const pixels = validate(processorConfig, must(processor), `${place}'s image processor`);
  return { ...decoder, vision: vision(config, pixels, decoder.hiddenSize) };
};
