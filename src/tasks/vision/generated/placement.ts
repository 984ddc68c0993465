/** What the scene generators share: fast seeded draws, placement, and the split into training and test scenes. */

import { type Box, overlap } from "../../../images/geometry.js";
import type { Task, TaskOptions } from "../../../scoring/task.js";
import { must } from "../../../util/errors.js";
import { sum } from "../../../util/numbers.js";
import { type Key, keyedInteger, Random } from "../../../util/random.js";
import type { Scene, Shape } from "./shapes.js";

const TEST_SCENES = 300;
export const BRIGHT_COLOURS = ["red", "green", "blue", "yellow"] as const;

/** Marsaglia's xorshift128 generator. A scene takes about a hundred draws, too many to hash each one. */
class Xorshift extends Random {
  private state: [number, number, number, number];

  constructor(key: Key) {
    super(key);
    const word = (i: number): number => keyedInteger([...key, i]) | 0;
    this.state = [word(0), word(1), word(2), word(3)];
  }

  override integer(low: number, high: number): number {
    const [x, y, z, w] = this.state;
    const t = x ^ (x << 11);
    const next = w ^ (w >>> 19) ^ t ^ (t >>> 8);
    this.state = [y, z, w, next];
    return low + Math.floor(((next >>> 0) / 2 ** 32) * (high - low + 1));
  }
}

export interface SceneRow {
  image: Scene;
  question: string;
  [label: string]: unknown;
}

export type SceneMaker = (random: Random, size: number) => SceneRow;

/** The split depends on the picture alone, so no seed and no question brings a test picture into training. */
const isTestScene = ({ shapes }: Scene): boolean => sum(shapes.map(({ box }) => box[0] + box[1])) % 7 === 0;

export function generator(
  name: string,
  { scenes, sceneSize }: TaskOptions,
  make: SceneMaker,
): NonNullable<Task["generate"]> {
  return (split, seed) => {
    const isTest = split === "test";
    const random = new Xorshift([name, split, isTest ? 0 : seed]);
    const rows: SceneRow[] = [];
    while (rows.length < (isTest ? TEST_SCENES : scenes)) {
      const row = make(random, sceneSize);
      if (isTestScene(row.image) === isTest) rows.push(row);
    }
    return rows;
  };
}

/** Places two or three boxes that do not touch. `extent` gives a random width and height for each. */
export function scatter(random: Random, size: number, extent: () => [number, number]): Box[] {
  const count = random.integer(2, 3);
  const gap = Math.ceil(size / 56);
  const place = (): Box => {
    const [width, height] = extent();
    const [x, y] = [random.integer(1, size - 1 - width), random.integer(1, size - 1 - height)];
    return [x, y, x + width, y + height];
  };
  let boxes: Box[] = [];
  while (boxes.length < count) {
    const box = place();
    const widened: Box = [box[0] - gap, box[1] - gap, box[2] + gap, box[3] + gap];
    boxes = boxes.some((other) => overlap(other, widened) > 0) ? [] : [...boxes, box];
  }
  return boxes;
}

/** Places squares of a quarter to two fifths of the picture's side. Their sides are even, so their centres are integers. */
export function scatterSquares(random: Random, size: number): Box[] {
  return scatter(random, size, () => {
    const side = 2 * random.integer(Math.ceil(size / 8), Math.floor(size / 5));
    return [side, side];
  });
}

const KINDS = { circle: "ellipse", square: "rectangle", triangle: "triangle" } as const;
const KIND_NAMES = Object.keys(KINDS) as (keyof typeof KINDS)[];

/** Makes a scene of circles, squares and triangles, each in its own colour, with names such as "the red circle". */
export function plainScene(random: Random, size: number): { image: Scene; things: { name: string; box: Box }[] } {
  const colours = random.shuffled(BRIGHT_COLOURS);
  const things = scatterSquares(random, size).map((box, i) => {
    const [colour, kind] = [must(colours[i]), random.pick(KIND_NAMES)];
    return { name: `the ${colour} ${kind}`, box, shape: { kind: KINDS[kind], colour, box } satisfies Shape };
  });
  return { image: { size, background: "grey", shapes: things.map(({ shape }) => shape) }, things };
}
