/** Draws scenes, as the rows of a data file would give them. */
import { must } from "../../../util/errors.js";
import { range } from "../../../util/numbers.js";
import { cameraPose } from "../simulator/camera.js";
import type { Articulated } from "../simulator/object.js";
import { movingPixels } from "../simulator/search.js";
import { length, mapPoint, minus, ORIGIN, plus, times, type Vector, vectorAt } from "../simulator/vectors.js";
import { View } from "../simulator/view.js";
import { Dice } from "./dice.js";
import { KINDS, makeObject, SEEN_KINDS } from "./kinds.js";

export const TEST_SCENES = 300;
export const DEFAULT_FOV = 35;

export type Split = "train" | "test";
export type Viewpoint = { position: Vector; target: Vector; roll?: number; fov?: number };

const DEGREE = Math.PI / 180;
const HIGHEST = 85 * DEGREE;
const PROBE_SIZE = 56;
/** Half a percent of the probe. */
const ENOUGH_PIXELS = 16;
const TRIES = 8;
/** Of a varied view: its field in degrees, and how far the object may be from the middle, as a share of the side. */
const VARIED = { fov: [46, 58], offset: 0.35 } as const;

export const rounded = (value: number): number => Number(value.toFixed(4)) + 0;
const short = (vector: Vector): Vector => vectorAt(vector.map(rounded), 0);

/**
 * ManipLLM's cameras, for an object whose front looks along the azimuth `facing`. A test camera is then turned by 0.2
 * to 0.6 radians, either way, in azimuth, elevation and roll. It orbits the target, which thus stays in the middle.
 */
function orbit(dice: Dice, split: Split, target: Vector, facing: number): Viewpoint {
  const turn = (): number => (split === "test" ? dice.pick([-1, 1]) * dice.between(0.2, 0.6) : 0);
  const azimuth = facing + dice.between(-0.3, 0.3) * Math.PI + turn();
  const [height, tilt, roll] = [dice.between(30, 60) * DEGREE, turn(), turn()];
  const elevation = height + tilt > HIGHEST ? height - tilt : height + tilt;
  const level = Math.cos(elevation);
  const offset = times(
    [level * Math.cos(azimuth), level * Math.sin(azimuth), Math.sin(elevation)],
    dice.between(4.5, 5.5),
  );
  return { position: short(plus(target, offset)), target: short(target), ...(roll ? { roll: rounded(roll) } : {}) };
}

/** The camera stays where it is, zooms out and looks past the object, so that no one pixel is a good answer. */
function varied(dice: Dice, viewpoint: Viewpoint): Viewpoint {
  const fov = rounded(dice.between(...VARIED.fov));
  const distance = length(minus(viewpoint.target, viewpoint.position));
  const aside = (): number => dice.between(-1, 1) * VARIED.offset * 2 * distance * Math.tan((fov * DEGREE) / 2);
  const target = mapPoint(cameraPose({ roll: 0, ...viewpoint, fov }), [aside(), aside(), distance]);
  return { ...viewpoint, target: short(target), fov };
}

export function drawViewpoint(dice: Dice, split: Split, target = ORIGIN, facing = Math.PI): Viewpoint {
  return varied(dice, orbit(dice, split, target, facing));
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
