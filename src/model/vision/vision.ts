/** What the vision-language families have in common. */
import { z } from "zod";
import type { Engine } from "../../engine/runtime/engine.js";
import { concat, fromBytes, op, type Tensor } from "../../engine/tensor/tensor.js";
import type { Picture, Size } from "../../images/picture.js";
import type { Filter } from "../../images/resize.js";
import { must } from "../../util/errors.js";
import { range } from "../../util/numbers.js";
import type { Chain } from "../nn/chain.js";
import type { Modules, Network } from "../nn/modules.js";

/** Limits on an image's pixels. One that is not set is the model's own. */
export interface PixelLimits {
  minPixels?: number;
  maxPixels?: number;
}

/** How a model takes an image of some size. A view is one input of the tower: the image, or a tile of it. */
export interface ImagePlan {
  /** The width and height of the image in the model's coordinates. */
  frame: Size;
  /** `columns` is set where the language model places a view's tokens on a grid. */
  views: { count: number; columns?: number }[];
  /** The text that replaces the template's single `slot` token. */
  text(slot: string): string;
  cut(picture: Picture): Picture[];
  /** The arguments that hold Transformers' processor to the same limits, if they are not the model's own. */
  processorKwargs?: object;
}

export interface Vision {
  /** The token whose embedding the tower's output replaces. */
  slotId: number;
  /** What the chat template writes for an image, if that is not a slot. */
  placeholder?: string;
  /**
   * How many of the language model's first layers are followed by adding a further part of the tower's output to the
   * slots.
   */
  deepLayers?: number;
  /** The modules of the tower and of the merger. */
  modules: Modules;
  layers: number;
  /**
   * For each token of the language model, the number of patches, and how many numbers one layer of the tower saves for
   * them.
   */
  patchesPerToken: number;
  activations: number;
  plan(size: Size, limits: PixelLimits): ImagePlan;
  /** The tower's forward pass, whose output has a row for each token of each view, in order. */
  tower(network: Network, views: readonly Picture[]): Chain;
}

/** The frame of a model that counts in thousandths of each side, or that was trained on no coordinates. */
export const THOUSANDTHS: Size = { width: 1000, height: 1000 };

const FILTERS: Record<number, Filter> = { 1: "lanczos", 2: "bilinear", 3: "bicubic" };
const always = z.literal(true, "only true is supported").nullish();

/** The fields that image processors share, with a family's defaults. */
export function pixelFields(defaults: { mean: number[]; std: number[]; resample: 1 | 2 | 3 }) {
  return z.object({
    do_resize: always,
    do_rescale: always,
    do_normalize: always,
    rescale_factor: z
      .number()
      .positive()
      .default(1 / 255),
    image_mean: z.array(z.number()).length(3).default(defaults.mean),
    image_std: z.array(z.number().positive()).length(3).default(defaults.std),
    resample: z
      .literal([1, 2, 3])
      .default(defaults.resample)
      .transform((code) => must(FILTERS[code])),
  });
}

export type PixelSettings = z.output<ReturnType<typeof pixelFields>>;

export interface Patch {
  view: Picture;
  /** The row and column are counted in patches from the top left. */
  row: number;
  column: number;
}

/** Lists a view's patches token by token in reading order, with each token's patches together. */
export function patchesByToken(view: Picture, side: number, merge: number): Patch[] {
  const columns = view.width / side / merge;
  return range((view.width * view.height) / side ** 2).map((i) => {
    const [token, inside] = [Math.floor(i / merge ** 2), i % merge ** 2];
    const row = Math.floor(token / columns) * merge + Math.floor(inside / merge);
    return { view, row, column: (token % columns) * merge + (inside % merge) };
  });
}

/** Normalised pixels, [patches, 3 × side × side], in the order of a convolution's weights. */
export function patchPixels(
  engine: Engine,
  patches: readonly Patch[],
  side: number,
  { rescale_factor, image_mean, image_std }: PixelSettings,
): Tensor {
  const tables = image_mean.map((mean, channel) =>
    Float32Array.from({ length: 256 }, (_, byte) => (byte * rescale_factor - mean) / must(image_std[channel])),
  );
  const values = new Float32Array(patches.length * 3 * side * side);
  let out = 0;
  for (const { view, row, column } of patches) {
    for (const [channel, table] of tables.entries()) {
      for (let y = row * side; y < (row + 1) * side; y++) {
        const from = 3 * (y * view.width + column * side) + channel;
        for (let x = 0; x < side; x++) values[out++] = table[view.data[from + 3 * x] as number] as number;
      }
    }
  }
  return fromBytes(values, [patches.length, 3 * side * side], "float32").on(engine.device, engine.dtype);
}

/** Attention within consecutive blocks of these lengths, each seeing all of itself. All are [T, H, headDim]. */
export function attendInBlocks(lengths: readonly number[], ...qkv: [Tensor, Tensor, Tensor]): Tensor {
  const [, heads, headDim] = qkv[0].shape as [number, number, number];
  const parts: Tensor[] = [];
  // Neighbouring blocks of the same length go in one batch.
  for (let first = 0, start = 0; first < lengths.length; ) {
    const length = must(lengths[first]);
    let count = 1;
    while (lengths[first + count] === length) count++;
    const batch = qkv.map((x) =>
      x
        .narrow(0, start, count * length)
        .reshape(count, length, heads, headDim)
        .permute(0, 2, 1, 3),
    );
    parts.push(
      op("scaled_dot_product_attention", ...batch)
        .permute(0, 2, 1, 3)
        .reshape(-1, heads * headDim),
    );
    first += count;
    start += count * length;
  }
  return parts.length === 1 ? must(parts[0]) : concat(parts);
}
