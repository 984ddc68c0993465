/** COCO's instance files, as a row for each category in each image. */
import { basename } from "node:path";
import { z } from "zod";
import { UserError } from "../../util/errors.js";
import { type JsonObject, validate } from "../../util/files.js";
import { isObject, type SourceRow, sourceRow } from "../row.js";

const id = z.union([z.number(), z.string()]).transform(String);
const cocoFile = z.object({
  images: z.array(z.object({ id, file_name: z.string(), width: z.number().nullish(), height: z.number().nullish() })),
  categories: z.array(z.object({ id, name: z.string().trim().min(1) })),
  annotations: z.array(z.unknown()),
});
const annotation = z.object({
  image_id: id,
  category_id: id,
  bbox: z.tuple([z.number(), z.number(), z.number(), z.number()]),
  iscrowd: z.literal([0, 1, false, true]).nullish(),
  segmentation: z.unknown().optional(),
});
type Annotation = z.output<typeof annotation>;

export function isCoco(value: unknown): boolean {
  return isObject(value) && ["images", "annotations", "categories"].every((key) => Array.isArray(value[key]));
}

/** An instance's polygons or run lengths. Its box stands in where it has neither, or where they may hold no pixel. */
function regionsOf({ segmentation, bbox: [x, y, width, height] }: Annotation): unknown[] {
  const regions = [segmentation ?? []].flat();
  const isFlat = typeof regions[0] === "number";
  if (regions.length > 0 && Math.min(width, height) >= 2) return isFlat ? [regions] : regions;
  const [left, top] = [Math.floor(x), Math.floor(y)];
  return [{ x: left, y: top, width: Math.ceil(x + width) - left, height: Math.ceil(y + height) - top }];
}

/** The question and its answers. Any one instance is a right box. A crowd's region counts for points, but not as a box. */
function labelsOf(name: string, instances: Annotation[]): JsonObject | undefined {
  const boxes = instances
    .filter(({ iscrowd }) => !iscrowd)
    .map(({ bbox: [x, y, width, height] }) => [x, y, x + width, y + height].map((value) => Number(value.toFixed(6))));
  if (boxes.length === 0) return undefined;
  return {
    question: `Find ${instances.length > 1 ? "any one" : "the"} ${name}.`,
    category: name,
    answer: boxes.length > 1 ? boxes : boxes[0],
    mask: instances.flatMap(regionsOf),
  };
}

/** Yields rows in the order of the file's images, and then of each image's annotations. */
export function* cocoRows(parsed: unknown, path: string): Generator<SourceRow> {
  const { images, categories, annotations } = validate(cocoFile, parsed, path);
  const names = new Map(categories.map(({ id, name }) => [id, name]));
  const byImage = new Map(images.map(({ id }) => [id, new Map<string, Annotation[]>()]));
  if (byImage.size < images.length) throw new UserError(`${path}: two images have the same id.`);
  for (const [i, value] of annotations.entries()) {
    const place = `${path}, annotation ${i}`;
    const instance = validate(annotation, value, place);
    const [groups, name] = [byImage.get(instance.image_id), names.get(instance.category_id)];
    if (!groups) throw new UserError(`${place}: no image has the id ${instance.image_id}.`);
    if (name === undefined) throw new UserError(`${place}: no category has the id ${instance.category_id}.`);
    // COCO itself has a few boxes with no area.
    if (instance.bbox[2] <= 0 || instance.bbox[3] <= 0) continue;
    if (!groups.get(name)?.push(instance)) groups.set(name, [instance]);
  }
  // instances_val2017.json has its images in a folder val2017.
  const split = basename(path).replace(/^.*_|\.json(\.gz)?$/gi, "");
  for (const { id, file_name, width, height } of images) {
    for (const [name, instances] of byImage.get(id) ?? []) {
      const labels = labelsOf(name, instances);
      const row = { image: file_name, ...labels, coco: { split, width, height } };
      if (labels) yield sourceRow(row, `${path}, image ${id}, ${name}`);
    }
  }
}
