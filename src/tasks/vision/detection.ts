/** The detection task: the model draws a box around the thing that the question names. */
import { z } from "zod";
import { areaOf, type Box, centreOf, iou, type Point } from "../../images/geometry.js";
import type { Mark } from "../../images/picture.js";
import type { BuiltIn, Sample } from "../../scoring/task.js";
import { must } from "../../util/errors.js";
import type { JsonObject } from "../../util/files.js";
import { largest, mean } from "../../util/numbers.js";
import { answerOf, BOX, BOX_OR_NONE, imageTask, listText, placeOf } from "./answers.js";
import { generator, plainScene } from "./generated/placement.js";
import { boxSchema, checkLabelledSize, checkPixels, type ImageRow, labelField, readImageRow, shown } from "./rows.js";

export interface DetectionRow extends ImageRow {
  /** An answer may match any of these boxes. If there are none, the right answer is an empty one. */
  boxes: Box[];
}

const THRESHOLDS = [0.5, 0.6, 0.7, 0.8];
const gold = z.union([boxSchema.transform((box) => [box]), z.array(boxSchema)]);

function read(data: JsonObject, folder: string): DetectionRow {
  const row = readImageRow(data, folder);
  const value = labelField(data, ["answer", "affordance"]);
  const boxes = gold.safeParse(value).data;
  if (!boxes) throw new Error(`"answer" must be a box, [x1, y1, x2, y2], or a list of boxes, not ${shown(value)}`);
  const empty = boxes.find((box) => areaOf(box) === 0);
  if (empty)
    throw new Error(`the box ${shown(empty)} is empty or reversed; give [x1, y1, x2, y2], not a width and height`);
  return { ...row, boxes };
}

const cornersOf = ([x1, y1, x2, y2]: Box): Point[] => [
  [x1, y1],
  [x2, y2],
];

function accuracy(sample: Sample<DetectionRow>): number {
  if (sample.row.boxes.length === 0) return Number(answerOf(BOX_OR_NONE, sample) === null);
  const box = answerOf(BOX, sample);
  return box ? largest(sample.row.boxes.map((truth) => iou(box, truth))) : 0;
}

export const detection: BuiltIn<DetectionRow> = (options) => ({
  ...imageTask(BOX, options.think, {
    accuracy,
    kindFor: ({ boxes }) => (boxes.length === 0 ? BOX_OR_NONE : BOX),
    solution: ({ boxes: [box] }, size) => ({
      think: box ? placeOf(centreOf(box), size) : "none",
      answer: listText(box ?? []),
    }),
  }),
  coordinates: true,
  read,
  async check(row, [size]) {
    checkLabelledSize(row, must(size));
    for (const box of row.boxes) checkPixels("the box", cornersOf(box), must(size));
  },
  metrics(samples) {
    const scores = samples.map(accuracy);
    return Object.fromEntries(
      THRESHOLDS.map((least) => [`iou@${least}`, mean(scores.map((one) => Number(one > least)))]),
    );
  },
  marks(sample) {
    const mark = (box: Box, role: Mark["role"]): Mark => ({ shape: "box", points: cornersOf(box), role });
    const box = answerOf(BOX, sample);
    return [...sample.row.boxes.map((truth) => mark(truth, "truth")), ...(box ? [mark(box, "answer")] : [])];
  },
  generate: generator("detection", options, (random, size) => {
    const { image, things } = plainScene(random, size);
    const { name, box } = random.pick(things);
    return { image, question: `Find ${name}.`, answer: box };
  }),
});
