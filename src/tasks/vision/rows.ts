/** The fields that the image tasks' rows share, under the names that public data sets give them. */
import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { inspect } from "node:util";
import { z } from "zod";
import { fieldOf, isObject, noField } from "../../data/row.js";
import { BASE64_FILE, locateImage } from "../../images/decode.js";
import type { Box, Point } from "../../images/geometry.js";
import { checkFit } from "../../images/mask-files.js";
import type { ImageInput, Size } from "../../images/picture.js";
import type { JsonObject } from "../../util/files.js";
import { type Literal, parsePythonLiteral } from "../code/python-literal.js";
import { sceneDrawing, sceneSchema } from "./generated/shapes.js";

export interface ImageRow {
  question: string;
  /** Coordinates refer to the first of these images. */
  images: ImageInput[];
  /** The folder that the row's relative paths start from. */
  folder: string;
  /** The size of image that the labels were made for, where the data states it. */
  labelledSize?: Size;
}

export const shown = (value: unknown): string =>
  inspect(value, { maxStringLength: 60, maxArrayLength: 6, breakLength: Infinity, compact: true });

/** Gives the first of these fields that is filled in. An empty cell of a table counts as a missing field. */
export function optionalField(row: JsonObject, names: readonly string[]): unknown {
  for (const name of names) {
    const value = fieldOf(row, name) ?? "";
    if (value !== "") return value;
  }
  return undefined;
}

export function field(row: JsonObject, names: readonly [string, ...string[]]): unknown {
  const value = optionalField(row, names);
  if (value !== undefined) return value;
  throw fieldOf(row, names[0]) === "" ? new Error(`"${names[0]}" is empty`) : noField(row, names[0]);
}

function plain({ source, text, items, fields }: Literal): unknown {
  if (fields?.size) return Object.fromEntries(Array.from(fields, ([key, value]) => [key, plain(value)]));
  return text ?? items?.map(plain) ?? (/\d/.test(source) ? Number(source) : null);
}

/** Parses a list or an object that a table holds as text, in JSON or as Python prints it. Other values are unchanged. */
export function structured(value: unknown): unknown {
  if (typeof value !== "string" || !/^\s*([[{]|\(.*,)/.test(value)) return value;
  for (const parse of [JSON.parse, (text: string) => plain(parsePythonLiteral(text))]) {
    try {
      return parse(value);
    } catch {
      // The text may be a path or an answer that starts with a bracket. If it is not, the field's own check refuses it.
    }
  }
  return value;
}

/** Turns a generated scene into a drawing, and base64 text into bytes. Other values are unchanged. */
export function imageInput(value: unknown): ImageInput {
  if (typeof value === "string" && BASE64_FILE.test(value)) return { bytes: value };
  if (!isObject(value) || !("shapes" in value)) return value as ImageInput;
  return sceneDrawing(sceneSchema.parse(value));
}

const isPath = (input: unknown): input is string => typeof input === "string" && !input.startsWith("data:");
const cocoSchema = z.object({ split: z.string(), width: z.number().nullish(), height: z.number().nullish() });

/** Finds the folder that holds an image. Public data sets keep images in one of a few places near the file of labels. */
function imageFolder(image: unknown, folder: string, split: string | undefined): string {
  if (!isPath(image)) return folder;
  const nearby =
    split === undefined
      ? []
      : [split, `images/${split}`, "data", `../${split}`, `../images/${split}`, "../images", ".."];
  const folders = [".", "images", ...nearby].map((name) => resolve(folder, name));
  return folders.find((one) => existsSync(locateImage(image, one) as string)) ?? folder;
}

export function readImageRow(data: JsonObject, folder: string): ImageRow {
  const question = field(data, ["question", "instruction", "problem"]);
  if (typeof question !== "string" || question.trim() === "") {
    throw new Error(`"question" must be some text, not ${shown(question)}`);
  }
  const images = [structured(field(data, ["image", "images", "image_path", "image_local_name", "file_path"]))].flat();
  if (images.length === 0) throw new Error('"images" is empty');
  const inputs = images.map(imageInput);
  const { split, width, height } = (data.coco ? cocoSchema.safeParse(data.coco).data : undefined) ?? {};
  const found = imageFolder(inputs[0], folder, split);
  return {
    question: question.trim(),
    images: inputs.map((input) => (found !== folder && isPath(input) ? (locateImage(input, found) as string) : input)),
    folder,
    labelledSize: width && height ? { width, height } : undefined,
  };
}

export function checkLabelledSize({ labelledSize }: ImageRow, size: Size): void {
  if (labelledSize) checkFit("the size in the file of labels", labelledSize, size);
}

const MAX_COORDINATE = 1e9;
const coordinate = z.number().min(-MAX_COORDINATE).max(MAX_COORDINATE);
/** Checks a long list of coordinates. A Zod schema would build an error for every bad item. */
export const isNumbers = (value: unknown): value is number[] =>
  Array.isArray(value) && value.every((one) => typeof one === "number" && Math.abs(one) <= MAX_COORDINATE);

/** The most boxes or points in a label or an answer, which bounds the time that one reward takes. */
export const MAX_ITEMS = 1000;

export function labelField(row: JsonObject, names: readonly [string, ...string[]]): unknown {
  const value = structured(field(row, names));
  if (Array.isArray(value) && value.length > MAX_ITEMS)
    throw new Error(`"${names[0]}" is over the limit of ${MAX_ITEMS} items`);
  return value;
}

export const pointSchema = z.tuple([coordinate, coordinate]);
/** A box as two corners, or as a corner and a size, which is how ShareRobot writes it. */
export const boxSchema = z.union([
  z.tuple([coordinate, coordinate, coordinate, coordinate]),
  z
    .object({ x: coordinate, y: coordinate, width: coordinate, height: coordinate })
    .transform(({ x, y, width, height }): Box => [x, y, x + width, y + height]),
]);

/** Refuses labels that cannot be pixels of this image, given the points that span them. */
export function checkPixels(what: string, points: readonly Point[], { width, height }: Size): void {
  const values = points.flat();
  if (values.every((value) => value >= 0 && value <= 1) && !values.every(Number.isInteger)) {
    throw new Error(`${what} ${shown(points)} is in shares of the image's sides; give pixels`);
  }
  const sides = [
    ([x]: Point) => x < 0,
    ([x]: Point) => x > width,
    ([, y]: Point) => y < 0,
    ([, y]: Point) => y > height,
  ];
  if (sides.some((isBeyond) => points.every(isBeyond))) {
    throw new Error(`${what} ${shown(points)} lies outside the image, which is ${width}×${height} when upright`);
  }
}
