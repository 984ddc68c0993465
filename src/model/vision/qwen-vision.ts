/**
 * What Qwen's vision families share: resizing an image to whole tokens, and attention among patches with
 * two-dimensional RoPE.
 */
import { z } from "zod";
import type { Engine } from "../../engine/runtime/engine.js";
import { type Tensor, tensor } from "../../engine/tensor/tensor.js";
import type { Size } from "../../images/picture.js";
import { resize } from "../../images/resize.js";
import { must, UserError } from "../../util/errors.js";
import { type JsonObject, validate } from "../../util/files.js";
import { range } from "../../util/numbers.js";
import { type Rotate, rotationBy } from "../nn/layers.js";
import type { Modules, Network } from "../nn/modules.js";
import { attendInBlocks, type ImagePlan, type Patch, type PixelLimits, pixelFields } from "./vision.js";

export const TOWER = "model.visual";
export const LANGUAGE_MODEL = "model.language_model";

/**
 * Gives a weight its name in Transformers 5. Version 4.51 kept the tower beside `model`, and a text-only class has no
 * `language_model`.
 */
export const nestedName = (name: string): string =>
  name.replace(/^visual\./, `${TOWER}.`).replace(/^model\.(?!visual\.|language_model\.)/, `${LANGUAGE_MODEL}.`);

const size = z.int().positive();
const processorConfig = pixelFields({
  mean: [0.48145466, 0.4578275, 0.40821073],
  std: [0.26862954, 0.26130258, 0.27577711],
  resample: 3,
}).extend({
  min_pixels: size.nullish(),
  max_pixels: size.nullish(),
  size: z.object({ shortest_edge: size.nullish(), longest_edge: size.nullish() }).nullish(),
});
export type Processor = z.output<typeof processorConfig>;

export const readProcessor = (processor: JsonObject | undefined, place: string): Processor =>
  validate(processorConfig, must(processor), `${place}'s image processor`);

interface TowerSizes {
  hidden_size: number;
  num_heads: number;
  rope_parameters: { rope_theta: number };
}

export const towerRope = z.object({ rope_theta: z.number().positive() }).default({ rope_theta: 10000 });

const roundToEven = (x: number): number => (x % 1 === 0.5 ? 2 * Math.round(x / 2) : Math.round(x));

/** The nearest size in whole `unit`s that keeps within the limits. */
export function fitSize({ width, height }: Size, unit: number, least: number, most: number): Size {
  if (Math.max(width / height, height / width) > 200) {
    throw new UserError(`the image is ${width}×${height}, and this model takes none over 200 times as long as wide`);
  }
  const both = (units: (side: number) => number): Size => ({
    width: unit * units(width),
    height: unit * units(height),
  });
  const nearest = both((side) => roundToEven(side / unit));
  if (nearest.width * nearest.height > most) {
    return both((side) => Math.max(1, Math.floor(side / Math.sqrt((width * height) / most) / unit)));
  }
  if (nearest.width * nearest.height >= least) return nearest;
  return both((side) => Math.ceil((side * Math.sqrt(least / (width * height))) / unit));
}

/** Plans an image as one view, with a token for each square of `unit` pixels. Its frame is the resized image. */
export function gridPlan(
  processor: Processor,
  { unit, mostPixels }: { unit: number; mostPixels: number },
  original: Size,
  { minPixels, maxPixels }: PixelLimits,
): ImagePlan {
  const most = maxPixels ?? Math.min(mostPixels, processor.max_pixels ?? processor.size?.longest_edge ?? Infinity);
  const least = minPixels ?? processor.min_pixels ?? processor.size?.shortest_edge ?? 56 * 56;
  const frame = fitSize(original, unit, Math.min(least, most), most);
  const count = (frame.width * frame.height) / unit ** 2;
  return {
    frame,
    views: [{ count, columns: frame.width / unit }],
    text: (slot) => slot.repeat(count),
    cut: (picture) => [resize(picture, frame, processor.resample)],
    processorKwargs: minPixels || maxPixels ? { min_pixels: Math.min(least, most), max_pixels: most } : undefined,
  };
}

/** RoPE for patches: half of a head's pairs rotate with the patch's row, and half with its column. */
export function patchRotation(engine: Engine, c: TowerSizes, patches: readonly Patch[]): Rotate {
  const headDim = c.hidden_size / c.num_heads;
  const floats = (values: number[]): Tensor => tensor(values, "float32", engine.device);
  const frequencies = range(headDim / 4).map((i) => c.rope_parameters.rope_theta ** ((-4 * i) / headDim));
  const places = floats(patches.flatMap(({ row, column }) => [row, column])).reshape(-1, 2, 1);
  // Transformers rotates a tower's heads in fp32, whatever the arithmetic.
  const rotate = rotationBy(engine, places.mul(floats(frequencies)).reshape(-1, 1, headDim / 2), "float32");
  return (x) => rotate(x.to("float32")).to(x.dtype);
}

/** A layer of a tower. `lengths` divides the patches into runs, each of which attends only within itself. */
export type TowerLayer = (network: Network, x: Tensor, rotate: Rotate, lengths: number[]) => Tensor;

export function patchAttention(modules: Modules, { hidden_size: size, num_heads: heads }: TowerSizes): TowerLayer {
  const [qkv, proj] = [modules.linear("qkv", size, 3 * size, true), modules.linear("proj", size, size, true)];
  return (network, x, rotate, lengths) => {
    const fused = qkv(network, x).reshape(-1, 3 * heads, size / heads);
    const part = (i: number): Tensor => fused.narrow(1, i * heads, heads);
    return proj(network, attendInBlocks(lengths, rotate(part(0)), rotate(part(1)), part(2)));
  };
}
