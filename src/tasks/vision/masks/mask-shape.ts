/** A mask's outlines and its deepest point. Both come from a grid of bounded size, whatever the image's. */

import { distance, type Point } from "../../../images/geometry.js";
import { contains, type Mask } from "../../../images/mask.js";
import { must } from "../../../util/errors.js";
import { mean } from "../../../util/numbers.js";

interface Grid {
  /** The cells row by row, with 1 inside the mask and 0 outside. The border cells are all 0. */
  cells: Uint16Array;
  columns: number;
  /** The pixel at a cell's top left, which the cell stands for. */
  cornerOf(cell: number): Point;
}

/** Samples a mask that is not empty, over its bounding box. The first of its pixels is always sampled. */
function sample(mask: Mask, mostCells: number): Grid {
  const { edges, height } = mask;
  const [left, right] = [Math.floor(must(edges[0]) / height), Math.floor((must(edges.at(-1)) - 1) / height)];
  let [top, bottom] = [height, 0];
  for (let i = 0; i < edges.length; i += 2) {
    const first = must(edges[i]) % height;
    const last = first + must(edges[i + 1]) - must(edges[i]) - 1;
    [top, bottom] = [Math.min(top, last < height ? first : 0), Math.max(bottom, Math.min(last, height - 1))];
  }
  const step = Math.ceil((Math.max(right - left, bottom - top) + 1) / mostCells);
  top += ((must(edges[0]) % height) - top) % step;
  const [columns, rows] = [Math.floor((right - left) / step) + 3, Math.floor((bottom - top) / step) + 3];
  const cornerOf = (cell: number): Point => [
    left + ((cell % columns) - 1) * step,
    top + (Math.floor(cell / columns) - 1) * step,
  ];
  const cells = new Uint16Array(columns * rows).map((_, cell) => Number(contains(mask, cornerOf(cell))));
  return { cells, columns, cornerOf };
}

/** The centre of a pixel that is as far from the outside as any, by the 3-4 chamfer distance. */
export function innerPoint(mask: Mask): Point {
  const { cells, columns, cornerOf } = sample(mask, 128);
  const depths = cells.map((inside) => inside * 0xffff);
  for (const sign of [1, -1]) {
    for (let cell = sign > 0 ? 0 : cells.length - 1; cell in cells; cell += sign) {
      if (!cells[cell]) continue;
      const via = (offset: number, cost: number): number => must(depths[cell - sign * offset]) + cost;
      depths[cell] = Math.min(via(0, 0), via(1, 3), via(columns, 3), via(columns - 1, 4), via(columns + 1, 4));
    }
  }
  const most = depths.reduce((a, b) => Math.max(a, b));
  const deepest = [...depths.keys()].filter((cell) => depths[cell] === most).map(cornerOf);
  const middle: Point = [mean(deepest.map(([x]) => x)), mean(deepest.map(([, y]) => y))];
  const [x, y] = deepest.reduce((best, one) => (distance(one, middle) < distance(best, middle) ? one : best));
  return [x + 0.5, y + 0.5];
}

/** Traces closed paths around the mask's parts and holes. */
export function outlines(mask: Mask): Point[][] {
  const { cells, columns, cornerOf } = sample(mask, 512);
  // A corner has the number of the cell below and to its right. Sides run clockwise around the inside.
  const sides = new Map<number, number[]>();
  for (const [cell, inside] of cells.entries()) {
    if (!inside) continue;
    const corners = [cell, cell + 1, cell + columns + 1, cell + columns, cell];
    for (const [i, offset] of [-columns, 1, columns, -1].entries()) {
      const from = must(corners[i]);
      if (!cells[cell + offset]) sides.set(from, [...(sides.get(from) ?? []), must(corners[i + 1])]);
    }
  }
  const loops: Point[][] = [];
  for (const leaving of sides.values()) {
    const loop: Point[] = [];
    for (let at = leaving.pop(); at !== undefined; at = sides.get(at)?.pop()) loop.push(cornerOf(at));
    if (loop.length > 0) loops.push(loop);
  }
  return loops;
}
