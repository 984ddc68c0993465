/**
 * Vectors and affine maps in three dimensions. z is up. gl-matrix would add 15 to 20 ms to the start of every command,
 * and since it writes into an argument, each function here would remain as a wrapper.
 */

export type Vector = readonly [x: number, y: number, z: number];

/** An affine map, given by where it takes the three unit vectors and the origin. */
export interface Pose {
  x: Vector;
  y: Vector;
  z: Vector;
  at: Vector;
}

export const ORIGIN: Vector = [0, 0, 0];
export const X: Vector = [1, 0, 0];
export const Y: Vector = [0, 1, 0];
export const Z: Vector = [0, 0, 1];

export const plus = (a: Vector, b: Vector): Vector => [a[0] + b[0], a[1] + b[1], a[2] + b[2]];
export const minus = (a: Vector, b: Vector): Vector => [a[0] - b[0], a[1] - b[1], a[2] - b[2]];
export const times = (a: Vector, factor: number): Vector => [a[0] * factor, a[1] * factor, a[2] * factor];
export const dot = (a: Vector, b: Vector): number => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
export const length = (a: Vector): number => Math.sqrt(dot(a, a));
export const unit = (a: Vector): Vector => times(a, 1 / length(a));

export function cross(a: Vector, b: Vector): Vector {
  return [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]];
}

export function vectorAt(values: ArrayLike<number>, start: number): Vector {
  return [values[start] as number, values[start + 1] as number, values[start + 2] as number];
}

export const shift = (at: Vector): Pose => ({ x: X, y: Y, z: Z, at });
export const IDENTITY = shift(ORIGIN);

export function stretch([x, y, z]: Vector, at = ORIGIN): Pose {
  return { x: [x, 0, 0], y: [0, y, 0], z: [0, 0, z], at };
}

/** A rotation about a unit axis, by Rodrigues' formula. */
export function rotation(axis: Vector, angle: number): Pose {
  const [cos, sin] = [Math.cos(angle), Math.sin(angle)];
  const turned = (v: Vector): Vector =>
    plus(plus(times(v, cos), times(cross(axis, v), sin)), times(axis, dot(axis, v) * (1 - cos)));
  return { x: turned(X), y: turned(Y), z: turned(Z), at: ORIGIN };
}

export function mapDirection({ x, y, z }: Pose, v: Vector): Vector {
  return [
    x[0] * v[0] + y[0] * v[1] + z[0] * v[2],
    x[1] * v[0] + y[1] * v[1] + z[1] * v[2],
    x[2] * v[0] + y[2] * v[1] + z[2] * v[2],
  ];
}

export const mapPoint = (pose: Pose, point: Vector): Vector => plus(mapDirection(pose, point), pose.at);

/** Composes poses as functions are composed, so the last one acts first. */
export function compose(...poses: Pose[]): Pose {
  return poses.reduce((outer, { x, y, z, at }) => ({
    x: mapDirection(outer, x),
    y: mapDirection(outer, y),
    z: mapDirection(outer, z),
    at: mapPoint(outer, at),
  }));
}

/** Inverts a pose whose axes are orthonormal. */
export function inverse({ x, y, z, at }: Pose): Pose {
  const row = (i: 0 | 1 | 2): Vector => [x[i], y[i], z[i]];
  return { x: row(0), y: row(1), z: row(2), at: [-dot(x, at), -dot(y, at), -dot(z, at)] };
}
