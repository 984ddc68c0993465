/** A pinhole camera, with square pixels and a square picture. */
import { compose, cross, length, minus, type Pose, rotation, unit, type Vector, Y, Z } from "./vectors.js";

export interface Camera {
  position: Vector;
  target: Vector;
  /** The vertical field of view, in degrees. */
  fov: number;
  /** Radians by which the camera is turned clockwise about its line of sight, as seen from behind it. */
  roll: number;
}

/** x runs to the picture's right, y down it, and z along the line of sight. */
export function cameraPose({ position, target, roll }: Camera): Pose {
  const z = unit(minus(target, position));
  // A camera that looks straight up or down has +y at the top.
  const x = unit(cross(z, length(cross(z, Z)) > 1e-9 ? Z : Y));
  return compose({ x, y: cross(z, x), z, at: position }, rotation(Z, roll));
}

/** In pixels. */
export function focalLength({ fov }: Camera, size: number): number {
  return size / 2 / Math.tan((fov * Math.PI) / 360);
}
