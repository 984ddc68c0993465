/** The trajectory task: the model gives the path that carries out an instruction. */
import { z } from "zod";
import { centreOf, distance, frechet, hausdorff, type Point, rmse } from "../../images/geometry.js";
import type { Mark } from "../../images/picture.js";
import type { BuiltIn, Sample } from "../../scoring/task.js";
import { must } from "../../util/errors.js";
import type { JsonObject } from "../../util/files.js";
import { mean, sum } from "../../util/numbers.js";
import { answerOf, imageTask, listText, PATH, placeOf } from "./answers.js";
import { generator, plainScene } from "./generated/placement.js";
import { checkPixels, type ImageRow, labelField, pointSchema, readImageRow, shown } from "./rows.js";

export interface TrajectoryRow extends ImageRow {
  path: Point[];
}

type Measure = (a: Point[], b: Point[]) => number;
const endpoint: Measure = (a, b) => distance(must(a.at(-1)), must(b.at(-1)));
const startpoint: Measure = (a, b) => distance(must(a[0]), must(b[0]));

/** The reward's terms. Each distance d is measured on x / width and y / height, and earns exp(−d / scale). */
const TERMS: [Measure, scale: number][] = [
  [frechet, 0.1],
  [hausdorff, 0.1],
  [rmse, 0.1],
  [endpoint, 0.12],
  [startpoint, 0.12],
];

const gold = z.array(pointSchema).min(1);

function read(data: JsonObject, folder: string): TrajectoryRow {
  const row = readImageRow(data, folder);
  const value = labelField(data, ["answer", "trajectory", "points"]);
  const path = gold.safeParse(value).data;
  if (!path) throw new Error(`"answer" must be a list of points, [[x, y], …], not ${shown(value)}`);
  return { ...row, path };
}

function closeness(sample: Sample<TrajectoryRow>, withStart: boolean): number {
  const path = answerOf(PATH, sample);
  if (!path) return 0;
  const { width, height } = must(sample.images[0]);
  const scaled = (points: Point[]): Point[] => points.map(([x, y]) => [x / width, y / height]);
  const terms = TERMS.filter(([measure]) => withStart || measure !== startpoint);
  return sum(terms.map(([measure, scale]) => Math.exp(-measure(scaled(path), scaled(sample.row.path)) / scale)));
}

/** Mean distances in pixels, over the answers that hold a path. */
function metrics(samples: Sample<TrajectoryRow>[]): Record<string, number> {
  const pairs = samples.flatMap((sample) => {
    const path = answerOf(PATH, sample);
    return path ? [[path, sample.row.path] as const] : [];
  });
  const means = Object.entries({ frechet, hausdorff, rmse, endpoint }).map(([name, measure]) => [
    name,
    mean(pairs.map((pair) => measure(...pair))),
  ]);
  return { ...Object.fromEntries(means), unparsed: (samples.length - pairs.length) / samples.length };
}

export const trajectory: BuiltIn<TrajectoryRow> = (options) => ({
  ...imageTask<TrajectoryRow, Point[]>(PATH, options.think, {
    accuracy: (sample) => closeness(sample, options.trajectoryStart),
    solution: ({ path }, size) => ({
      think: `${placeOf(must(path[0]), size)} to ${placeOf(must(path.at(-1)), size)}`,
      answer: `[${path.map(listText).join(", ")}]`,
    }),
  }),
  coordinates: true,
  read,
  check: async ({ path }, [size]) => checkPixels("the path", path, must(size)),
  metrics,
  marks(sample) {
    const mark = (points: Point[], role: Mark["role"]): Mark => ({ shape: "path", points, role });
    const path = answerOf(PATH, sample);
    return [mark(sample.row.path, "truth"), ...(path ? [mark(path, "answer")] : [])];
  },
  generate: generator("trajectory", options, (random, size) => {
    const { image, things } = plainScene(random, size);
    const [from, to] = random.shuffled(things);
    const [start, end] = [centreOf(must(from).box), centreOf(must(to).box)];
    const answer = [start, centreOf([...start, ...end]).map(Math.round), end];
    return { image, question: `Move ${must(from).name} to ${must(to).name}, in three points.`, answer };
  }),
});
