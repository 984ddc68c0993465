/** UMD and AGD20K come as folders with no list of rows. Their files' names say what each shows. */
import { existsSync, readdirSync } from "node:fs";
import { basename, join, resolve } from "node:path";
import { readMatlabMask } from "../../images/mask-files.js";
import { blame, blameAsync, UserError } from "../../util/errors.js";
import { readText } from "../../util/files.js";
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

/** A label file of UMD, such as tools/knife_01/knife_01_00000001_label.mat, beside knife_01_00000001_rgb.jpg. */
const UMD_LABEL = /^((?:.*\/)?([a-z]+)_\d+_\d+)_label\.mat$/i;
/** A heat map of AGD20K, such as GT/cut/knife/knife_000001.png, for egocentric/cut/knife/knife_000001.jpg. */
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

const UMD_SPLIT_FILE = "category_split.txt";

/** UMD's split file has a line such as "2 knife_01" for each tool. Fold 1 is for training and fold 2 for testing. */
function umdSplit(masks: string[], splitFile: string, split: string): string[] {
  const testTools = new Set(Array.from(readText(splitFile).matchAll(/^\s*2\s+(\w+)/gm), ([, tool]) => tool));
  const splitOf = (mask: string): string =>
    testTools.has(basename(mask).replace(/_\d+_label\.mat$/i, "")) ? "test" : "train";
  const chosen = masks.filter((mask) => splitOf(mask) === split);
  if (chosen.length > 0) return chosen;
  throw new UserError(
    `${splitFile} puts none of the folder's tools in the split "${split}". Name one, as FOLDER:train or FOLDER:test.`,
  );
}

/**
 * A row for each heat map of AGD20K, and for each class in each label file of UMD. Returns undefined for any other folder.
 * `split` chooses among UMD's tools if its split file is in the folder, or beside it as it is beside `tools`.
 */
export function affordanceRows(path: string, split = "train"): AsyncGenerator<SourceRow> | undefined {
  const files = blame(`Cannot read ${path}`, () => readdirSync(path, { recursive: true, encoding: "utf8" }));
  const masks = files
    .map((file) => file.replaceAll("\\", "/"))
    .filter((file) => UMD_LABEL.test(file) || AGD_MAP.test(file))
    .sort();
  if (masks.length === 0) return undefined;
  const splitFile = join(path, files.find((file) => basename(file) === UMD_SPLIT_FILE) ?? `../${UMD_SPLIT_FILE}`);
  return rowsOf(resolve(path), existsSync(splitFile) ? umdSplit(masks, splitFile, split) : masks);
}
