/** A row's `mask` in all its forms. Files are read when a mask is needed, and only the last few masks are kept. */
import { LRUCache } from "lru-cache";
import pLimit from "p-limit";
import { z } from "zod";
import { UMD_CLASSES } from "../../../data/formats/affordance-folders.js";
import { isObject } from "../../../data/row.js";
import { type Encoded, locateImage } from "../../../images/decode.js";
import { checkEdges, type Mask, maskOf, union } from "../../../images/mask.js";
import { checkFit, isMatlab, readMaskFile } from "../../../images/mask-files.js";
import type { Drawing, Size } from "../../../images/picture.js";
import { must } from "../../../util/errors.js";
import type { JsonObject } from "../../../util/files.js";
import { boxSchema, field, imageInput, isNumbers, optionalField, shown, structured } from "../rows.js";
import { polygonEdges, runEdges } from "./coco-masks.js";

type Region =
  | { polygon: number[] }
  | { counts: string | number[]; size: Size }
  | { file: Encoded; label: number | undefined }
  | { drawing: Drawing };

/** The mask is the union of its regions. */
export type MaskSource = Region[];

/** The most files in one mask. Each is a whole image to decode. */
const MAX_FILES = 64;
const MAX_REGIONS = 10000;
const runs = z.object({
  size: z.tuple([z.int(), z.int()]),
  counts: z.union([z.string(), z.custom<number[]>(isNumbers)]),
});

/** Gives the class that a row picks from a mask. Only UMD's MATLAB masks use `label` or `affordance` for that. */
function labelOf(data: JsonObject, file: Encoded): number | undefined {
  const value = optionalField(data, isMatlab(file) ? ["mask_label", "label", "affordance"] : ["mask_label"]);
  if (value === undefined) return undefined;
  const [text, names] = [String(value).trim().toLowerCase().replace(/[ _]/, "-"), Object.keys(UMD_CLASSES)];
  if (/^\d/.test(text) && Number.isInteger(Number(text))) return Number(text);
  if (names.includes(text)) return names.indexOf(text) + 1;
  throw new Error(`the mask's label must be a whole number or one of ${names.join(", ")}, not ${shown(value)}`);
}

function regionOf(value: unknown, data: JsonObject, folder: string): Region {
  const refuse = (wanted: string): never => {
    throw new Error(`"mask" must be ${wanted}, not ${shown(value)}`);
  };
  if (Array.isArray(value)) {
    checkEdges(value.length / 2);
    return { polygon: isNumbers(value) && value.length % 2 === 0 ? value : refuse("polygons of x, y, x, y, …") };
  }
  if (isObject(value) && "counts" in value) {
    const { counts, size } = runs.safeParse(value).data ?? refuse("run lengths, {size: [height, width], counts}");
    return { counts, size: { height: size[0], width: size[1] } };
  }
  if (isObject(value) && "x" in value) {
    const [x1, y1, x2, y2] = boxSchema.safeParse(value).data ?? refuse("a box, {x, y, width, height}");
    return { polygon: [x1, y1, x2, y1, x2, y2, x1, y2] };
  }
  if (typeof value !== "string" && !isObject(value)) refuse("a file, polygons or run lengths");
  const file = locateImage(imageInput(value), folder);
  return typeof file === "string" || Buffer.isBuffer(file) ? { file, label: labelOf(data, file) } : { drawing: file };
}

export function readMaskSource(data: JsonObject, folder: string): MaskSource {
  // ShareRobot's affordance is a box. Elsewhere that field names an action.
  const box = structured(optionalField(data, ["affordance"]));
  const names = ["mask", "segmentation", "mask_path"] as const;
  const value = structured(isObject(box) ? (optionalField(data, names) ?? box) : field(data, names));
  const list: unknown[] = [value].flat();
  // One polygon may stand alone, as x, y, x, y or as points.
  const isOne = typeof list[0] === "number" || list.every((point) => Array.isArray(point) && point.length === 2);
  if (!isOne && list.length > MAX_REGIONS) throw new Error(`"mask" is over the limit of ${MAX_REGIONS} parts`);
  const regions = (isOne ? [list.flat()] : list).map((part) => regionOf(part, data, folder));
  if (regions.filter((region) => "file" in region || "drawing" in region).length > MAX_FILES) {
    throw new Error(`"mask" is over the limit of ${MAX_FILES} files`);
  }
  if (regions.every((region) => "polygon" in region)) {
    if (regions.every(({ polygon }) => polygon.length < 6 || polygon.every((value) => value >= 0 && value <= 1))) {
      throw new Error(`"mask" must hold a polygon of three or more points, in pixels, not ${shown(value)}`);
    }
  }
  return regions;
}

/** Few masks are decoded at once, since a photograph's takes hundreds of megabytes meanwhile. */
const decoding = pLimit(2);

async function edgesOf(region: Region, size: Size, threshold: number, used: number): Promise<ArrayLike<number>> {
  if ("polygon" in region) return polygonEdges(region.polygon, size, used);
  if ("file" in region) {
    return (await decoding(() => readMaskFile(region.file, { size, threshold, label: region.label }))).edges;
  }
  checkFit("the mask", "counts" in region ? region.size : region.drawing, size);
  if ("counts" in region) return runEdges(region.counts, size);
  const { data } = await region.drawing.draw();
  return maskOf(size, (x, y) => must(data[3 * (y * size.width + x)]) > 0).edges;
}

/** Loads a mask. It refuses an empty one, which no answer could hit. */
export async function loadMask(source: MaskSource, size: Size, threshold: number): Promise<Mask> {
  const lists: ArrayLike<number>[] = [];
  let used = 0;
  for (const region of source) {
    const edges = await edgesOf(region, size, threshold, used);
    used += edges.length;
    checkEdges(used);
    lists.push(edges);
  }
  const mask = union(size, lists);
  if (mask.edges.length > 0) return mask;
  const [first] = source;
  const label = first && "file" in first && first.label !== undefined ? ` with the label ${first.label}` : "";
  throw new Error(`the mask holds no pixel of the image${label}`);
}

/** Makes a `loadMask` with a cache. A row's responses are scored together, so a small cache loads each mask only once. */
export function maskLoader(threshold: number): (source: MaskSource, size: Size) => Promise<Mask> {
  const recent = new LRUCache<MaskSource, Promise<Mask>, Size>({
    max: 16,
    memoMethod: (source, _, { context }) => loadMask(source, context, threshold),
  });
  return (source, size) => recent.memo(source, { context: size });
}
