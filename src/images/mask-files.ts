/** Masks that are stored as images or in MATLAB files. */
import { statSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { crc32 } from "node:zlib";
import { blameAsync, must, UserError } from "../util/errors.js";
import { type Encoded, measureImage, withImage } from "./decode.js";
import { type Mask, maskOf } from "./mask.js";
import { MAX_MATLAB_BYTES, type Matrix, readMatrices } from "./matlab.js";
import type { Size } from "./picture.js";

export interface MaskReading {
  /** The size of the image that the mask belongs to. */
  size: Size;
  /** The share of the brightest value that a pixel must exceed. */
  threshold: number;
  /** The one value to take from a map of classes. */
  label?: number;
}

export function checkFit(what: string, found: Size, { width, height }: Size): void {
  if (found.width === width && found.height === height) return;
  const isTurned = found.width === height && found.height === width;
  const hint = isTurned ? "; labels must fit the image as its EXIF rotation turns it" : "";
  throw new UserError(`${what} is ${found.width}×${found.height}, but the image is ${width}×${height}${hint}`);
}

function highest({ width, height, at }: Matrix): number {
  let most = 0;
  for (let y = 0; y < height; y++) for (let x = 0; x < width; x++) if (at(x, y) > most) most = at(x, y);
  return most;
}

function select(values: Matrix, { threshold, label }: Omit<MaskReading, "size">): Mask {
  if (label !== undefined) return maskOf(values, (x, y) => values.at(x, y) === label);
  const least = threshold * highest(values);
  return maskOf(values, (x, y) => values.at(x, y) > least);
}

/** Reads the file's only matrix, or the one named gt_label, which is UMD's map of classes. */
export async function readMatlabMask(source: Encoded): Promise<Matrix & { isLabels: boolean }> {
  const bytes = typeof source === "string" ? statSync(source).size : source.length;
  if (bytes > MAX_MATLAB_BYTES) throw new Error(`it is over the limit of ${MAX_MATLAB_BYTES / 1e6} MB`);
  const matrices = readMatrices(typeof source === "string" ? await readFile(source) : source);
  const large = [...matrices.values()].filter(({ width, height }) => width * height > 1);
  const matrix = matrices.get("gt_label") ?? (large.length === 1 ? large[0] : undefined);
  if (!matrix) throw new Error("it must hold one matrix of two dimensions, or one that is called gt_label");
  return { ...matrix, isLabels: matrices.has("gt_label") };
}

async function fromMatlab(source: Encoded, reading: MaskReading): Promise<Mask> {
  const matrix = await readMatlabMask(source);
  checkFit("its matrix", matrix, reading.size);
  if (reading.label === undefined && matrix.isLabels) {
    const [most, { at }] = [highest(matrix), matrix];
    const others = highest({ ...matrix, at: (x, y) => (at(x, y) < most ? at(x, y) : 0) });
    if (others > 0) throw new Error('it has several classes; "mask_label" must name one');
  }
  return select(matrix, reading);
}

interface Brightness extends Matrix {
  hasPalette: boolean;
  isGrey: boolean;
  hasBlack: boolean;
}

/** A pixel's brightness is the largest of red, green and blue, times the opacity. A mask drawn in black on nothing has only its opacity. */
function brightness(source: Encoded): Promise<Brightness> {
  return withImage(source, async (image, size) => {
    const { depth, isPalette, format } = await image.metadata();
    if (depth !== "uchar" && depth !== "ushort") throw new Error("a mask must have whole values of up to 16 bits");
    const isDeep = depth === "ushort";
    const raw = await image
      .toColourspace(isDeep ? "rgb16" : "srgb")
      .ensureAlpha()
      .raw({ depth })
      .toBuffer();
    const data = isDeep ? new Uint16Array(raw.buffer, raw.byteOffset, raw.length / 2) : raw;
    const full = isDeep ? 0xffff : 0xff;
    let [isGrey, hasBlack, hasLight, hasClear] = [true, false, false, false];
    // Each pixel's value takes the place of its red.
    for (let i = 0; i < data.length; i += 4) {
      const [red, green, blue, alpha] = [must(data[i]), must(data[i + 1]), must(data[i + 2]), must(data[i + 3])];
      data[i] = Math.round((Math.max(red, green, blue) * alpha) / full);
      isGrey &&= alpha === 0 || (red === green && green === blue);
      hasClear ||= alpha === 0;
      hasBlack ||= data[i] === 0;
      hasLight ||= data[i] !== 0;
    }
    const channel = hasClear && !hasLight ? 3 : 0;
    const at = (x: number, y: number): number => must(data[4 * (y * size.width + x) + channel]);
    return {
      ...size,
      at,
      isGrey,
      hasPalette: isPalette && format === "png",
      hasBlack: hasBlack && (hasLight || hasClear),
    };
  });
}

/**
 * The PNG with entry i of its palette as opaque grey i, since sharp gives colours and never their indices. fast-png
 * gives indices, but its version 8 fails on interlaced files of 1, 2 or 4 bits.
 */
function withIndexPalette(file: Buffer): Buffer {
  const png = Buffer.from(file);
  // A chunk is its body's length, its name, the body, and a checksum of those two.
  for (let at = 8; at + 12 <= png.length; at += 12 + png.readUInt32BE(at)) {
    const [name, end] = [png.toString("latin1", at + 4, at + 8), at + 8 + png.readUInt32BE(at)];
    if (name === "IDAT") break;
    if (name === "PLTE") for (let i = at + 8; i < end; i++) png[i] = (i - at - 8) / 3;
    if (name === "tRNS") png.fill(0xff, at + 8, end);
    png.writeUInt32BE(crc32(png.subarray(at + 4, end)), end);
  }
  return png;
}

async function fromImage(source: Encoded, reading: MaskReading): Promise<Mask> {
  checkFit("the mask", await measureImage(source), reading.size);
  const seen = await brightness(source);
  if (!seen.hasPalette) {
    if (reading.label !== undefined && !seen.isGrey) throw new Error('"mask_label" needs a grey mask or a palette PNG');
    return select(seen, reading);
  }
  // Programs that shrink a PNG put its palette in any order, so black is a better sign of background than index 0.
  if (reading.label === undefined && seen.hasBlack) return select(seen, seen.isGrey ? reading : { threshold: 0 });
  if (reading.label === undefined && seen.isGrey && highest(seen) > 0) return select(seen, reading);
  const indices = await brightness(withIndexPalette(typeof source === "string" ? await readFile(source) : source));
  return select(indices, { threshold: 0, label: reading.label });
}

export function isMatlab(source: Encoded): boolean {
  return typeof source === "string" ? /\.mat$/i.test(source) : source.toString("latin1", 0, 6) === "MATLAB";
}

export function readMaskFile(source: Encoded, reading: MaskReading): Promise<Mask> {
  const name = typeof source === "string" ? `the mask ${source}` : "the mask in the row";
  return blameAsync(`cannot use ${name}`, () => {
    if (typeof source === "string" && !statSync(source, { throwIfNoEntry: false })?.isFile()) {
      throw new Error("it does not exist");
    }
    return (isMatlab(source) ? fromMatlab : fromImage)(source, reading);
  });
}
