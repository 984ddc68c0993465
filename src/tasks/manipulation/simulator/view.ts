/** What a camera sees of an object. The picture and `touch` read the same raster, so they cannot disagree. */

import type { Picture } from "../../../images/picture.js";
import { must } from "../../../util/errors.js";
import { type Articulated, placedShapes, type Shape } from "./object.js";
import { Raster } from "./raster.js";
import {
  compose,
  cross,
  dot,
  inverse,
  length,
  mapDirection,
  mapPoint,
  minus,
  type Pose,
  rotation,
  times,
  unit,
  type Vector,
  vectorAt,
  Y,
  Z,
} from "./vectors.js";

/** A pinhole camera, with square pixels and a square picture. */
export interface Camera {
  position: Vector;
  target: Vector;
  /** The vertical field of view, in degrees. */
  fov: number;
  /** Radians by which the camera is turned clockwise about its line of sight, as seen from behind it. */
  roll: number;
}

/** Gives the camera's frame: x runs to the picture's right, y down it, and z along the line of sight. */
export function cameraPose({ position, target, roll }: Camera): Pose {
  const z = unit(minus(target, position));
  // A camera that looks straight up or down has +y at the top.
  const x = unit(cross(z, length(cross(z, Z)) > 1e-9 ? Z : Y));
  return compose({ x, y: cross(z, x), z, at: position }, rotation(Z, roll));
}

/** The focal length in pixels, for a picture with this side. */
function focalLength({ fov }: Camera, size: number): number {
  return size / 2 / Math.tan((fov * Math.PI) / 360);
}

/** Where a pixel's ray meets the object, in the world. */
export interface Touch {
  part: number;
  point: Vector;
  /** A unit vector, on the camera's side of the surface. */
  normal: Vector;
}

/** A triangle that some pixel shows. */
interface Face {
  shape: Shape;
  /** The unit normal, in the camera's frame. */
  normal: Vector;
  colour: Vector;
}

const BACKGROUND = 245;
/** The direction to the lamp, which is above the camera and to its left. */
const LAMP = unit([-0.45, -0.6, -0.65]);
const [AMBIENT, DIFFUSE] = [0.45, 0.55];
/** The share of light that reaches a pixel beside a nearer shape. The shading shows gaps that are narrower than a pixel. */
const CREVICE = 0.55;

export class View {
  private readonly raster: Raster;
  private readonly eye: Pose;
  /** The shapes, with their poses in the camera's frame. `first` is the id of a shape's first triangle. */
  private readonly shapes: (Shape & { first: number })[] = [];
  private readonly faces = new Map<number, Face>();

  constructor(
    readonly object: Articulated,
    camera: Camera,
    readonly size: number,
  ) {
    this.eye = cameraPose(camera);
    this.raster = new Raster(size, focalLength(camera, size));
    const toCamera = inverse(this.eye);
    let id = 0;
    for (const placed of placedShapes(object)) {
      const shape = { ...placed, pose: compose(toCamera, placed.pose), first: id };
      this.shapes.push(shape);
      for (let i = 0; i < shape.triangles.length; i += 9) {
        this.raster.add(id++, cornerOf(shape, i), cornerOf(shape, i + 3), cornerOf(shape, i + 6));
      }
    }
  }

  private faceOf(id: number): Face {
    let face = this.faces.get(id);
    if (!face) {
      const shape = must(this.shapes.findLast(({ first }) => first <= id));
      const start = 9 * (id - shape.first);
      const a = cornerOf(shape, start);
      const either = unit(cross(minus(cornerOf(shape, start + 3), a), minus(cornerOf(shape, start + 6), a)));
      const normal = times(either, dot(either, a) > 0 ? -1 : 1);
      face = { shape, normal, colour: times(shape.colour, 255 * (AMBIENT + DIFFUSE * Math.max(0, dot(normal, LAMP)))) };
      this.faces.set(id, face);
    }
    return face;
  }

  /** Finds what the pixel (⌊x⌋, ⌊y⌋) shows, or gives undefined if that is not the object. */
  touch(x: number, y: number): Touch | undefined {
    const { raster, size, eye } = this;
    if (!(x >= 0 && x < size && y >= 0 && y < size)) return undefined;
    const [column, row] = [Math.floor(x), Math.floor(y)];
    const id = raster.ids[row * size + column] as number;
    if (id < 0) return undefined;
    const { shape, normal } = this.faceOf(id);
    const depth = 1 / (raster.nearness[row * size + column] as number);
    const point = mapPoint(eye, times([raster.slope(column), raster.slope(row), 1], depth));
    return { part: shape.part, point, normal: mapDirection(eye, normal) };
  }

  picture(): Picture {
    const { size } = this;
    const { ids, nearness } = this.raster;
    const data = new Uint8Array(3 * size * size).fill(BACKGROUND);
    const shades = (other: number, pixel: number, shape: Shape): boolean =>
      ids[other] !== ids[pixel] &&
      (nearness[other] ?? 0) > (nearness[pixel] as number) &&
      this.faceOf(ids[other] as number).shape !== shape;
    for (let pixel = 0; pixel < ids.length; pixel++) {
      if ((ids[pixel] as number) < 0) continue;
      const { shape, colour } = this.faceOf(ids[pixel] as number);
      const isShaded =
        shades(pixel - size, pixel, shape) ||
        shades(pixel + size, pixel, shape) ||
        (pixel % size > 0 && shades(pixel - 1, pixel, shape)) ||
        (pixel % size < size - 1 && shades(pixel + 1, pixel, shape));
      for (let k = 0; k < 3; k++) data[3 * pixel + k] = (colour[k] as number) * (isShaded ? CREVICE : 1);
    }
    return { width: size, height: size, data };
  }
}

function cornerOf({ pose, triangles }: Shape, start: number): Vector {
  return mapPoint(pose, vectorAt(triangles, start));
}
