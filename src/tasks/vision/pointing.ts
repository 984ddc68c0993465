/** The pointing tasks: the model points at the part that an action needs (affordance) or at what meets a need (demand). */

import { contains } from "../../images/mask.js";
import type { Mark } from "../../images/picture.js";
import type { BuiltIn } from "../../scoring/task.js";
import { must } from "../../util/errors.js";
import { mean } from "../../util/numbers.js";
import { answerOf, imageTask, listText, placeOf, pointOn } from "./answers.js";
import { generator, type SceneMaker } from "./generated/placement.js";
import { needScene, toolScene } from "./generated/pointing-scenes.js";
import { innerPoint, outlines } from "./masks/mask-shape.js";
import { loadMask, type MaskSource, maskLoader, readMaskSource } from "./masks/row-mask.js";
import { checkLabelledSize, type ImageRow, readImageRow } from "./rows.js";

export interface PointingRow extends ImageRow {
  mask: MaskSource;
}

function pointing(name: string, target: string, makeScene: SceneMaker): BuiltIn<PointingRow> {
  const kind = pointOn(target);
  return (options) => {
    const maskFor = maskLoader(options.maskThreshold);
    return {
      ...imageTask(kind, options.think, {
        async accuracy(sample) {
          const point = answerOf(kind, sample);
          return point !== undefined && contains(await maskFor(sample.row.mask, must(sample.images[0])), point);
        },
        async solution(row: PointingRow, size) {
          const point = innerPoint(await maskFor(row.mask, size));
          return { think: placeOf(point, size), answer: listText(point) };
        },
      }),
      coordinates: true,
      read: (data, folder) => ({ ...readImageRow(data, folder), mask: readMaskSource(data, folder) }),
      async check(row, [size]) {
        checkLabelledSize(row, must(size));
        // A generated mask is right by construction, and there may be a million.
        if (!row.mask.every((region) => "drawing" in region))
          await loadMask(row.mask, must(size), options.maskThreshold);
      },
      metrics: (samples) => ({ success_rate: mean(samples.map(({ rewards }) => rewards.accuracy ?? 0)) }),
      async marks(sample) {
        const [mask, point] = [await maskFor(sample.row.mask, must(sample.images[0])), answerOf(kind, sample)];
        const marks = outlines(mask).map((points): Mark => ({ shape: "outline", points, role: "truth" }));
        if (point)
          marks.push({ shape: "points", points: [point], role: contains(mask, point) ? "success" : "failure" });
        return marks;
      },
      generate: generator(name, options, makeScene),
    };
  };
}

export const affordance = pointing("affordance", "that part", toolScene);
export const demand = pointing("demand", "the object that meets this need", needScene);
