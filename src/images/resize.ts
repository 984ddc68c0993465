/** Resizing with Pillow's fixed-point arithmetic, width first, since that is what the models were trained on. */
import type { Picture, Size } from "./picture.js";

export type Filter = "bilinear" | "bicubic" | "lanczos";

const sinc = (x: number): number => (x === 0 ? 1 : Math.sin(Math.PI * x) / (Math.PI * x));
/** Each filter's weight for a distance from 0 up to its reach, in input pixels. */
const FILTERS: Record<Filter, { reach: number; weight(x: number): number }> = {
  bilinear: { reach: 1, weight: (x) => 1 - x },
  bicubic: { reach: 2, weight: (x) => (x < 1 ? (1.5 * x - 2.5) * x * x + 1 : (((x - 5) * x + 8) * x - 4) * -0.5) },
  lanczos: { reach: 3, weight: (x) => sinc(x) * sinc(x / 3) },
};
/** Weights are fixed-point numbers with this many bits after the point. */
const BITS = 22;

/** For each output position, the first input that it reads and the weights from there on. */
function taps(from: number, to: number, filter: Filter): { first: number; weights: Int32Array }[] {
  const { reach, weight } = FILTERS[filter];
  const stretch = Math.max(1, from / to);
  return Array.from({ length: to }, (_, i) => {
    const centre = (i + 0.5) * (from / to);
    const first = Math.max(0, Math.trunc(centre - reach * stretch + 0.5));
    const end = Math.min(from, Math.trunc(centre + reach * stretch + 0.5));
    const raw = Float64Array.from({ length: end - first }, (_, j) => {
      const distance = Math.abs((first + j - centre + 0.5) * (1 / stretch));
      return distance < reach ? weight(distance) : 0;
    });
    const total = raw.reduce((all, one) => all + one);
    return { first, weights: Int32Array.from(raw, (one) => (one / total) * 2 ** BITS + Math.sign(one / total) / 2) };
  });
}

/** Resamples the middle axis of [outer, from, inner] pixels. */
function resample(data: Uint8Array, [outer, from, inner]: Axes, to: number, filter: Filter): Uint8Array {
  if (from === to) return data;
  const [all, stride] = [taps(from, to, filter), 3 * inner];
  const result = new Uint8ClampedArray(outer * to * stride);
  let out = 0;
  for (let line = 0; line < outer; line++) {
    for (const { first, weights } of all) {
      for (let pixel = 0; pixel < stride; pixel += 3) {
        let red = 1 << (BITS - 1);
        let green = red;
        let blue = red;
        for (let j = 0, at = (line * from + first) * stride + pixel; j < weights.length; j++, at += stride) {
          const weight = weights[j] as number;
          red = (red + Math.imul(data[at] as number, weight)) | 0;
          green = (green + Math.imul(data[at + 1] as number, weight)) | 0;
          blue = (blue + Math.imul(data[at + 2] as number, weight)) | 0;
        }
        result[out++] = red >> BITS;
        result[out++] = green >> BITS;
        result[out++] = blue >> BITS;
      }
    }
  }
  return new Uint8Array(result.buffer);
}

type Axes = [outer: number, along: number, inner: number];

export function resize(picture: Picture, { width, height }: Size, filter: Filter): Picture {
  const narrowed = resample(picture.data, [picture.height, picture.width, 1], width, filter);
  return { width, height, data: resample(narrowed, [1, picture.height, width], height, filter) };
}

export function crop(picture: Picture, left: number, top: number, { width, height }: Size): Picture {
  const data = new Uint8Array(3 * width * height);
  for (let y = 0; y < height; y++) {
    const from = 3 * ((top + y) * picture.width + left);
    data.set(picture.data.subarray(from, from + 3 * width), 3 * y * width);
  }
  return { width, height, data };
}
