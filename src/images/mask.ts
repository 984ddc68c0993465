/** Sets of pixels, kept as runs down the columns, as COCO keeps them: pixel (x, y) has the number x × height + y. */

import { must } from "../util/errors.js";
import type { Point } from "./geometry.js";
import type { Size } from "./picture.js";

/** This limit bounds a mask's memory, and the time to make it. The outline of a photographed object takes a few thousand. */
export const MAX_MASK_EDGES = 4e6;

export interface Mask extends Size {
  /** The pixels' numbers at which the mask starts and stops, in turn and strictly rising. */
  edges: Uint32Array;
}

export function checkEdges(count: number): void {
  if (count > MAX_MASK_EDGES) throw new Error(`the mask is over the limit of ${MAX_MASK_EDGES / 1e6} million edges`);
}

export function maskOf({ width, height }: Size, isInside: (x: number, y: number) => boolean): Mask {
  const edges: number[] = [];
  for (let x = 0; x < width; x++) {
    for (let y = 0; y < height; y++) if (isInside(x, y) !== (edges.length % 2 === 1)) edges.push(x * height + y);
    checkEdges(edges.length);
  }
  if (edges.length % 2 === 1) edges.push(width * height);
  return { width, height, edges: Uint32Array.from(edges) };
}

/** The union of lists of runs. Each list holds starts and stops in turn. Runs may be empty, and may overlap. */
export function union({ width, height }: Size, lists: readonly ArrayLike<number>[]): Mask {
  const [starts, stops]: [number[], number[]] = [[], []];
  for (const list of lists) for (let i = 0; i < list.length; i++) (i % 2 ? stops : starts).push(must(list[i]));
  const [from, to] = [Uint32Array.from(starts).sort(), Uint32Array.from(stops).sort()];
  const edges: number[] = [];
  for (const [i, start] of from.entries()) {
    const stop = must(to[i]);
    if (start <= (edges.at(-1) ?? -1)) edges[edges.length - 1] = stop;
    else if (start < stop) edges.push(start, stop);
  }
  return { width, height, edges: Uint32Array.from(edges) };
}

/** Bisects for the first whole number from `low` that `passes`, given that all later ones pass too. Returns `high` if none does. */
export function firstWhere(low: number, high: number, passes: (value: number) => boolean): number {
  while (low < high) {
    const middle = Math.floor((low + high) / 2);
    if (passes(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}

export function contains({ width, height, edges }: Mask, [x, y]: Point): boolean {
  if (!(x >= 0 && x < width && y >= 0 && y < height)) return false;
  const pixel = Math.floor(x) * height + Math.floor(y);
  return firstWhere(0, edges.length, (i) => must(edges[i]) > pixel) % 2 === 1;
}
