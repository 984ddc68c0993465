/** UMD and AGD20K come as folders with no list of rows. Their files' names say what each shows. */
import { readdirSync } from "node:fs";
import { join, resolve } from "node:path";
import { readMatlabMask } from "../../images/mask-files.js";
import { blame, blameAsync } from "../../util/errors.js";
import type { SourceRow } from "../row.js";

/** UMD's classes, from 1 on, each with what the part is for. */
export const UMD_CLASSES = {
  grasp: "is for grasping",
  cut: "cuts",
  scoop: "scoops",
  contain: "holds its contents",
  pound: "pounds",
  support: "supports what it carries",
  "wrap-grasp": "is for wrapping a hand around",
};

/** tools/knife_01/knife_01_00000001_label.mat, beside knife_01_00000001_rgb.jpg */
const UMD_LABEL = /^((?:.*\/)?([a-z]+)_\d+_\d+)_label\.mat$/i;
/** GT/cut/knife/knife_000001.png, for egocentric/cut/knife/knife_000001.jpg */
const AGD_MAP = /^((?:.*\/)?)GT\/(([^/]+)\/([^/]+)\/[^/.][^/]*)\.png$/;

/** The classes that a UMD label file holds. */
async function classesIn(path: string): Promise<Set<number>> {
  const { width, height, at } = await blameAsync(path, () => readMatlabMask(path));
  const found = new Set<number>();
  for (let x = 0; x < width; x++) for (let y = 0; y < height; y++) if (at(x, y) > 0) found.add(at(x, y));
  return found;
}

async function* rowsOf(folder: string, files: string[]): AsyncGenerator<SourceRow> {
  for (const mask of files) {
    const place = join(folder, mask);
    const [, root, name, action, thing] = AGD_MAP.exec(mask) ?? [];
    if (name) {
      const question = `Which part of the ${thing} is used for this action: ${action}?`.replaceAll("_", " ");
      yield { data: { image: `${root}egocentric/${name}.jpg`, question, mask }, place, folder };
      continue;
    }
    const [, stem, tool] = UMD_LABEL.exec(mask) ?? [];
    const classes = await classesIn(place);
    for (const [i, [label, use]] of Object.entries(UMD_CLASSES).entries()) {
      const data = { image: `${stem}_rgb.jpg`, question: `Which part of the ${tool} ${use}?`, mask, mask_label: label };
      if (classes.has(i + 1)) yield { data, place: `${place}, ${label}`, folder };
    }
  }
}

/** A row for each heat map of AGD20K, and for each class in each label file of UMD. Undefined for any other folder. */
export function affordanceRows(path: string): AsyncGenerator<SourceRow> | undefined {
  const files = blame(`Cannot read ${path}`, () => readdirSync(path, { recursive: true, encoding: "utf8" }))
    .map((file) => file.replaceAll("\\", "/"))
    .filter((file) => UMD_LABEL.test(file) || AGD_MAP.test(file));
  return files.length > 0 ? rowsOf(resolve(path), files.sort()) : undefined;
}
