/** Boxes and paths, in continuous coordinates: pixel (i, j) covers [i, i + 1) × [j, j + 1). */
import { must } from "../util/errors.js";
import { largest, mean } from "../util/numbers.js";

export type Point = [x: number, y: number];
export type Box = [x1: number, y1: number, x2: number, y2: number];

export const centreOf = ([x1, y1, x2, y2]: Box): Point => [(x1 + x2) / 2, (y1 + y2) / 2];

/** A box whose corners are reversed has an area of 0. */
export const areaOf = ([x1, y1, x2, y2]: Box): number => Math.max(0, x2 - x1) * Math.max(0, y2 - y1);

export function overlap(a: Box, b: Box): number {
  return areaOf([Math.max(a[0], b[0]), Math.max(a[1], b[1]), Math.min(a[2], b[2]), Math.min(a[3], b[3])]);
}

export function iou(a: Box, b: Box): number {
  const shared = overlap(a, b);
  return shared > 0 ? shared / (areaOf(a) + areaOf(b) - shared) : 0;
}

export const distance = (a: Point, b: Point): number => Math.sqrt((a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2);

/** The discrete Fréchet distance: F(i, j) = max(|aᵢ − bⱼ|, min(F(i − 1, j), F(i − 1, j − 1), F(i, j − 1))). */
export function frechet(a: readonly Point[], b: readonly Point[]): number {
  let above = [0, ...b.map(() => Infinity)];
  for (const p of a) {
    const row = [Infinity];
    for (const [j, q] of b.entries()) {
      row.push(Math.max(distance(p, q), Math.min(must(above[j]), must(above[j + 1]), must(row[j]))));
    }
    above = row;
  }
  return must(above.at(-1));
}

/** The Hausdorff distance: the farthest that a point of either path lies from the nearest point of the other. */
export function hausdorff(a: readonly Point[], b: readonly Point[]): number {
  const toNearest = (p: Point, path: readonly Point[]): number =>
    path.reduce((least, q) => Math.min(least, distance(p, q)), Infinity);
  return largest([...a.map((p) => toNearest(p, b)), ...b.map((q) => toNearest(q, a))]);
}

/** The root mean square distance between points, which are paired in order as far as the shorter path goes. */
export function rmse(a: readonly Point[], b: readonly Point[]): number {
  return Math.sqrt(mean(a.slice(0, b.length).map((p, i) => distance(p, must(b[i])) ** 2)));
}
