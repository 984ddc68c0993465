/** Draws scenes, as the rows of a data file would give them. */
import { must } from "../../../util/errors.js";
import { range } from "../../../util/numbers.js";
import type { Articulated } from "../simulator/object.js";
import { movingPixels } from "../simulator/search.js";
import { ORIGIN, plus, times, type Vector, vectorAt } from "../simulator/vectors.js";
import { View } from "../simulator/view.js";
import { Dice } from "./dice.js";
import { KINDS, makeObject, SEEN_KINDS } from "./kinds.js";

export const TEST_SCENES = 300;
export const DEFAULT_FOV = 35;

export type Split = "train" | "test";
export type Viewpoint = { position: Vector; target: Vector; roll?: number };

const DEGREE = Math.PI / 180;
const HIGHEST = 85 * DEGREE;
const PROBE_SIZE = 56;
/** Half a percent of the probe. */
const ENOUGH_PIXELS = 16;
const TRIES = 8;

export const rounded = (value: number): number => Number(value.toFixed(4)) + 0;

/**
 * ManipLLM's cameras, for an object whose front looks along the azimuth `facing`. A test camera is then turned by 0.2
 * to 0.6 radians, either way, in azimuth, elevation and roll. It orbits the target, which thus stays in the middle.
 */
export function drawViewpoint(dice: Dice, split: Split, target = ORIGIN, facing = Math.PI): Viewpoint {
  const turn = (): number => (split === "test" ? dice.pick([-1, 1]) * dice.between(0.2, 0.6) : 0);
  const azimuth = facing + dice.between(-0.3, 0.3) * Math.PI + turn();
  const [height, tilt, roll] = [dice.between(30, 60) * DEGREE, turn(), turn()];
  const elevation = height + tilt > HIGHEST ? height - tilt : height + tilt;
  const level = Math.cos(elevation);
  const offset = times(
    [level * Math.cos(azimuth), level * Math.sin(azimuth), Math.sin(elevation)],
    dice.between(4.5, 5.5),
  );
  const short = (vector: Vector): Vector => vectorAt(vector.map(rounded), 0);
  return { position: short(plus(target, offset)), target: short(target), ...(roll ? { roll: rounded(roll) } : {}) };
}

/** How many pixels of a small picture promise a pull that succeeds. */
export function promise(object: Articulated, viewpoint: Viewpoint): number {
  const view = new View(object, { fov: DEFAULT_FOV, roll: 0, ...viewpoint }, PROBE_SIZE);
  return movingPixels(view).filter(({ isPromising }) => isPromising).length;
}

/** The first draw that shows enough to pull on, or else the best of a few. */
export function bestDraw<T extends { camera: Viewpoint }>(draw: () => [T, Articulated]): { row: T; pixels: number } {
  const attempt = (): { row: T; pixels: number } => {
    const [row, object] = draw();
    return { row, pixels: promise(object, row.camera) };
  };
  let best = attempt();
  for (let i = 1; i < TRIES && best.pixels < ENOUGH_PIXELS; i++) {
    const next = attempt();
    if (next.pixels > best.pixels) best = next;
  }
  return best;
}

/** Scenes of generated objects. Numbers below TEST_SCENES are kept for testing. */
export function generatedScenes(split: Split, seed: number, count: number): object[] {
  if (split === "train") {
    const dice = new Dice(["scenes", seed]);
    // The kinds are built so that every training camera sees something to pull, which spares a look at each scene.
    return range(count).map(() => ({
      kind: dice.pick(SEEN_KINDS),
      number: Math.floor(dice.between(TEST_SCENES, 2 ** 31)),
      camera: drawViewpoint(dice, split),
    }));
  }
  const dice = new Dice(["test scenes"]);
  return range(count).map((number) => {
    const kind = must(KINDS[number % KINDS.length]);
    const object = makeObject(kind, number);
    const { row } = bestDraw(() => [{ kind, number, camera: drawViewpoint(dice, split) }, object]);
    return { ...row, split: SEEN_KINDS.includes(kind) ? "seen" : "unseen" };
  });
}
