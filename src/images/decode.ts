/** Finds, measures and decodes the images that rows name. */
import { hash } from "node:crypto";
import { statSync } from "node:fs";
import { resolve } from "node:path";
import { inspect } from "node:util";
import type { Sharp } from "sharp";
import { messageOf, UserError } from "../util/errors.js";
import { phrase } from "../util/phrase.js";
import type { Drawing, ImageInput, Picture, Size } from "./picture.js";

/** The limit is twice a 48-megapixel photograph, and near Pillow's own limit. */
export const MAX_IMAGE_PIXELS = 100e6;
const FORMATS = ["jpeg", "png", "webp", "gif", "tiff", "heif"];

/** How PNG, JPEG, WebP, GIF, TIFF and MATLAB files start in base64, which is what a Parquet column of bytes gives. */
export const BASE64_FILE = /^(iVBORw0KGgo|\/9j\/|UklGR|R0lGOD|SUkqA|TU0AK|TUFUTEFC)[\w+/]{30}[^.]*$/;

/** A file's absolute path, or a file's content. */
export type Encoded = string | Buffer;

const isDrawing = (input: object): input is Drawing => typeof (input as Drawing).draw === "function";

/** `folder` is what a relative path starts from. */
export function locateImage(input: ImageInput, folder: string): Encoded | Drawing {
  if (typeof input === "string" && input.trim() !== "") {
    if (/^https?:\/\//i.test(input)) throw new UserError(`the image ${input} is a URL; download it and give its path`);
    if (BASE64_FILE.test(input)) return Buffer.from(input, "base64");
    if (input.startsWith("data:")) return Buffer.from(input.slice(input.indexOf(",") + 1), "base64");
    return resolve(folder, input.trim().replaceAll("\\", "/"));
  }
  if (typeof input === "object" && input !== null) {
    if (isDrawing(input)) return input;
    if (typeof input.bytes === "string" && input.bytes) return Buffer.from(input.bytes, "base64");
    if (typeof input.path === "string") return locateImage(input.path, folder);
  }
  throw new UserError(`an image must be a path or {bytes, path}, not ${inspect(input, { maxStringLength: 60 })}`);
}

/** Runs `read` on the upright image, with its stored values: like Pillow, it applies no colour profile. */
export async function withImage<T>(source: Encoded, read: (image: Sharp, size: Size) => T | Promise<T>): Promise<T> {
  const name = typeof source === "string" ? `the image ${source}` : "the image in the row";
  if (typeof source === "string" && !statSync(source, { throwIfNoEntry: false })?.isFile()) {
    throw new UserError(`${name} does not exist`);
  }
  const { default: sharp } = await import("sharp");
  sharp.cache(false);
  try {
    const image = sharp(source, { autoOrient: true, ignoreIcc: true, limitInputPixels: false, failOn: "error" });
    const { format, autoOrient } = await image.metadata();
    const { width, height } = autoOrient;
    if (!FORMATS.includes(format)) throw new Error(`${format} is no format of photographs`);
    if (width * height > MAX_IMAGE_PIXELS) {
      throw new Error(`it is ${width}×${height}, over the limit of ${MAX_IMAGE_PIXELS / 1e6} megapixels`);
    }
    return await read(image, { width, height });
  } catch (error) {
    throw new UserError(phrase`cannot read ${name}: ${messageOf(error).split("\n")[0]}`, { cause: error });
  }
}

/** The size of the upright image, for which only the file's header is read. */
export async function measureImage(source: Encoded | Drawing): Promise<Size> {
  if (typeof source === "string" || Buffer.isBuffer(source)) return withImage(source, (_, size) => size);
  return { width: source.width, height: source.height };
}

/** Decodes to RGB. Transparent pixels become white, and CMYK is converted by Pillow's formula: (255 − ink)(255 − K) / 255. */
async function decode(image: Sharp, size: Size): Promise<Picture> {
  if ((await image.metadata()).space !== "cmyk") {
    return { ...size, data: await image.flatten({ background: "white" }).toColourspace("srgb").raw().toBuffer() };
  }
  const inks = await image.removeAlpha().pipelineColourspace("cmyk").toColourspace("cmyk").raw().toBuffer();
  const data = new Uint8Array((inks.length / 4) * 3);
  for (let from = 0, to = 0; from < inks.length; from += 4) {
    const light = (255 - (inks[from + 3] as number)) / 255;
    for (let ink = 0; ink < 3; ink++) data[to++] = 0.5 + light * (255 - (inks[from + ink] as number));
  }
  return { ...size, data };
}

/** Any image as a drawing, given the size that `measureImage` found. */
export function asDrawing(source: Encoded | Drawing, size: Size): Drawing {
  if (typeof source !== "string" && !Buffer.isBuffer(source)) return source;
  const key = typeof source === "string" ? source : hash("sha256", source);
  return { ...size, key, draw: () => withImage(source, decode) };
}

/** A `data:` URL that holds every pixel as it is. */
export async function pngUrl({ width, height, data }: Picture): Promise<string> {
  const { default: sharp } = await import("sharp");
  const png = await sharp(data, { raw: { width, height, channels: 3 } })
    .png({ compressionLevel: 2 })
    .toBuffer();
  return `data:image/png;base64,${png.toString("base64")}`;
}

/** A JPEG of at most 384 pixels a side, in base64. */
export async function thumbnail({ width, height, data }: Picture): Promise<string> {
  const { default: sharp } = await import("sharp");
  const small = sharp(data, { raw: { width, height, channels: 3 } }).resize(384, 384, {
    fit: "inside",
    withoutEnlargement: true,
  });
  return (await small.jpeg().toBuffer()).toString("base64");
}
