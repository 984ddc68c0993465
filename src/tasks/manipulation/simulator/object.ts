/** An articulated object as plain data: a fixed base, and rigid parts that each move on one joint. */
import { must } from "../../../util/errors.js";
import { largest } from "../../../util/numbers.js";
import {
  compose,
  IDENTITY,
  mapPoint,
  minus,
  type Pose,
  plus,
  rotation,
  shift,
  stretch,
  times,
  type Vector,
  vectorAt,
} from "./vectors.js";

/** The index that stands for the base, among those of the parts. */
export const BASE = -1;

export interface Shape {
  /** Each triangle is nine numbers, with its corners in either order. */
  triangles: Float32Array;
  /** The shape's pose in the frame of its part. */
  pose: Pose;
  /** Red, green and blue, from 0 to 1. */
  colour: Vector;
  part: number;
}

export interface Part {
  /** The name of its joint. */
  name: string;
  parent: number;
  /** The part's pose in its parent's frame, with the joint at 0. */
  origin: Pose;
  slides: boolean;
  /** The joint's axis, as a unit vector in the part's own frame. */
  axis: Vector;
  /** A joint that turns without end has no limits. */
  limits?: readonly [lower: number, upper: number];
  /** The joint's angle in radians, or its travel if it slides. */
  value: number;
  /** The joint's value is `offset + multiplier ×` that of another part, which mimics none. */
  mimic?: { part: number; multiplier: number; offset: number };
}

export interface Articulated {
  /** Parents come before their children, in depth-first order, which is also MuJoCo's. */
  parts: Part[];
  shapes: Shape[];
}

export function jointValue(parts: readonly Part[], { mimic, value }: Part): number {
  return mimic ? mimic.offset + mimic.multiplier * must(parts[mimic.part]).value : value;
}

export function motionOf({ slides, axis }: Pick<Part, "slides" | "axis">, value: number): Pose {
  return slides ? shift(times(axis, value)) : rotation(axis, value);
}

/** Each part's pose in the world. */
export function partPoses(parts: readonly Part[]): Pose[] {
  const poses: Pose[] = [];
  for (const part of parts) {
    const motion = motionOf(part, jointValue(parts, part));
    poses.push(compose(poses[part.parent] ?? IDENTITY, part.origin, motion));
  }
  return poses;
}

/** The shapes, with their poses in the world. */
export function placedShapes({ parts, shapes }: Articulated): Shape[] {
  const poses = partPoses(parts);
  return shapes.map((shape) => ({ ...shape, pose: compose(poses[shape.part] ?? IDENTITY, shape.pose) }));
}

/** The centre and the longest side of the box around an object. */
export interface Bounds {
  centre: Vector;
  across: number;
}

export function boundsOf(object: Articulated): Bounds {
  let low: Vector = [Infinity, Infinity, Infinity];
  let high = times(low, -1);
  for (const { triangles, pose } of placedShapes(object)) {
    for (let i = 0; i < triangles.length; i += 3) {
      const [x, y, z] = mapPoint(pose, vectorAt(triangles, i));
      low = [Math.min(low[0], x), Math.min(low[1], y), Math.min(low[2], z)];
      high = [Math.max(high[0], x), Math.max(high[1], y), Math.max(high[2], z)];
    }
  }
  return { centre: times(plus(low, high), 0.5), across: largest(minus(high, low)) };
}

/** Scales every length, the travel of sliding joints too, about the origin. */
export function scaled({ parts, shapes }: Articulated, scale: number): Articulated {
  const factorOf = (part: Part): number => (part.slides ? scale : 1);
  return {
    shapes: shapes.map((shape) => ({ ...shape, pose: compose(stretch([scale, scale, scale]), shape.pose) })),
    parts: parts.map((part) => {
      const [{ origin, limits, mimic }, factor] = [part, factorOf(part)];
      return {
        ...part,
        origin: { ...origin, at: times(origin.at, scale) },
        value: part.value * factor,
        limits: limits && [limits[0] * factor, limits[1] * factor],
        mimic: mimic && {
          part: mimic.part,
          multiplier: (mimic.multiplier * factor) / factorOf(must(parts[mimic.part])),
          offset: mimic.offset * factor,
        },
      };
    }),
  };
}

/** The parts with some joints, by name, set to other values. */
export function withJoints(parts: readonly Part[], values: Readonly<Record<string, number>>): Part[] {
  const free = parts.filter(({ mimic }) => !mimic);
  for (const [name, value] of Object.entries(values)) {
    const part = free.find((candidate) => candidate.name === name);
    if (!part)
      throw new Error(`"${name}" is none of the joints that can be set: ${free.map((p) => p.name).join(", ")}`);
    const [lower, upper] = part.limits ?? [-Infinity, Infinity];
    if (value < lower || value > upper)
      throw new Error(`the joint "${name}" goes from ${lower} to ${upper}, not to ${value}`);
  }
  return parts.map((part) => (Object.hasOwn(values, part.name) ? { ...part, value: must(values[part.name]) } : part));
}
