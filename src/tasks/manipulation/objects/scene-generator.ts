/** Generates random scenes, in the form of the rows of a data file. */
import { must } from "../../../util/errors.js";
import { range } from "../../../util/numbers.js";
import type { Articulated } from "../simulator/object.js";
import { movingPixels } from "../simulator/search.js";
import { length, mapPoint, minus, ORIGIN, plus, times, type Vector, vectorAt } from "../simulator/vectors.js";
import { cameraPose, View } from "../simulator/view.js";
import { KINDS, makeObject, SEEN_KINDS } from "./kinds.js";
import { Rng } from "./rng.js";

export const TEST_SCENES = 300;
export const DEFAULT_FOV = 35;

export type Split = "train" | "test";
export type Viewpoint = { position: Vector; target: Vector; roll?: number; fov?: number };

export type SceneRow = { camera: Viewpoint };

const DEGREE = Math.PI / 180;
const HIGHEST = 85 * DEGREE;
/** The side of the small picture that shows whether a camera sees anything to pull. */
export const PROBE_SIZE = 56;
/** A good view has this many pixels to pull on in the small picture, which is half a percent of it. */
const ENOUGH_PIXELS = 16;
const TRIES = 8;
/** A camera's field of view in degrees, and how far the object may be from the middle, as a share of the picture's side. */
const FRAMING = { fov: [46, 58], offset: 0.35 } as const;

export const rounded = (value: number): number => Number(value.toFixed(4)) + 0;
const short = (vector: Vector): Vector => vectorAt(vector.map(rounded), 0);

/**
 * Places a camera as ManipLLM does, for an object whose front looks along the azimuth `facing`. A test camera is then
 * turned about the target by 0.2 to 0.6 radians, either way, in azimuth, elevation and roll.
 */
function orbit(rng: Rng, split: Split, target: Vector, facing: number): Viewpoint {
  const turn = (): number => (split === "test" ? rng.pick([-1, 1]) * rng.between(0.2, 0.6) : 0);
  const azimuth = facing + rng.between(-0.3, 0.3) * Math.PI + turn();
  const [height, tilt, roll] = [rng.between(30, 60) * DEGREE, turn(), turn()];
  const elevation = height + tilt > HIGHEST ? height - tilt : height + tilt;
  const level = Math.cos(elevation);
  const offset = times(
    [level * Math.cos(azimuth), level * Math.sin(azimuth), Math.sin(elevation)],
    rng.between(4.5, 5.5),
  );
  return { position: short(plus(target, offset)), target: short(target), ...(roll ? { roll: rounded(roll) } : {}) };
}

/** Zooms a camera out and aims it past the object, so that no fixed pixel is a good answer. */
function reframed(rng: Rng, viewpoint: Viewpoint): Viewpoint {
  const fov = rounded(rng.between(...FRAMING.fov));
  const distance = length(minus(viewpoint.target, viewpoint.position));
  const aside = (): number => rng.between(-1, 1) * FRAMING.offset * 2 * distance * Math.tan((fov * DEGREE) / 2);
  const target = mapPoint(cameraPose({ roll: 0, ...viewpoint, fov }), [aside(), aside(), distance]);
  return { ...viewpoint, target: short(target), fov };
}

export function drawViewpoint(rng: Rng, split: Split, target = ORIGIN, facing = Math.PI): Viewpoint {
  return reframed(rng, orbit(rng, split, target, facing));
}

/** Counts the pixels of a small picture at which a pull is likely to succeed. */
export function pullablePixels(object: Articulated, viewpoint: Viewpoint): number {
  const view = new View(object, { fov: DEFAULT_FOV, roll: 0, ...viewpoint }, PROBE_SIZE);
  return movingPixels(view).filter(({ isPromising }) => isPromising).length;
}

/** Draws scenes until one shows enough to pull on. If none of a few does, it gives the best. */
export function bestDraw<T extends SceneRow>(draw: () => [T, Articulated]): { row: T; pixels: number } {
  const attempt = (): { row: T; pixels: number } => {
    const [row, object] = draw();
    return { row, pixels: pullablePixels(object, row.camera) };
  };
  let best = attempt();
  for (let i = 1; i < TRIES && best.pixels < ENOUGH_PIXELS; i++) {
    const next = attempt();
    if (next.pixels > best.pixels) best = next;
  }
  return best;
}

/** Makes scenes of generated objects. Objects whose numbers are below TEST_SCENES are kept for testing. */
export function generatedScenes(split: Split, seed: number, count: number): SceneRow[] {
  if (split === "train") {
    const rng = new Rng(["scenes", seed]);
    // The kinds are built so that every training camera sees something to pull, which spares a look at each scene.
    return range(count).map(() => ({
      kind: rng.pick(SEEN_KINDS),
      number: Math.floor(rng.between(TEST_SCENES, 2 ** 31)),
      camera: drawViewpoint(rng, split),
    }));
  }
  const rng = new Rng(["test scenes"]);
  return range(count).map((number) => {
    const kind = must(KINDS[number % KINDS.length]);
    const object = makeObject(kind, number);
    const { row } = bestDraw(() => [{ kind, number, camera: drawViewpoint(rng, split) }, object]);
    return { ...row, split: SEEN_KINDS.includes(kind) ? "seen" : "unseen" };
  });
}
