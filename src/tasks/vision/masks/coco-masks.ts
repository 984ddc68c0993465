/** Turns COCO's polygons and run lengths into edges: the indices, down the columns, at which a mask starts and stops. */

import { checkEdges, firstWhere } from "../../../images/mask.js";
import type { Size } from "../../../images/picture.js";
import { must } from "../../../util/errors.js";

/**
 * Decodes COCO's compressed counts. Each character is 48 + five bits of a signed number, lowest first, + 32 if more bits
 * follow. From the fourth number on, each is the change from the count two before it.
 */
function unpack(text: string): number[] {
  const counts: number[] = [];
  let [value, weight] = [0, 1];
  for (let i = 0; i < text.length; i++) {
    const code = text.charCodeAt(i) - 48;
    if (code < 0 || code > 63 || weight > 2 ** 35) throw new Error(`the run lengths are damaged at character ${i}`);
    [value, weight] = [value + (code % 32) * weight, 32 * weight];
    if (code >= 32) continue;
    counts.push(value - (code >= 16 ? weight : 0) + (counts.length > 2 ? must(counts.at(-2)) : 0));
    checkEdges(counts.length);
    [value, weight] = [0, 1];
  }
  if (weight > 1) throw new Error("the run lengths are cut short");
  return counts;
}

/** Gives the edges of run lengths. The runs go down the columns, and the first run is background. */
export function runEdges(counts: string | readonly number[], { width, height }: Size): number[] {
  let total = 0;
  checkEdges(typeof counts === "string" ? 0 : counts.length);
  const edges = (typeof counts === "string" ? unpack(counts) : counts).map((count) => {
    if (!Number.isInteger(count) || count < 0) throw new Error(`a run length is ${count}`);
    total += count;
    return total;
  });
  if (total !== width * height) throw new Error(`the run lengths add up to ${total}, not to ${width}×${height}`);
  return edges.slice(0, edges.length - (edges.length % 2));
}

/**
 * COCO defines a polygon's pixels on a grid five times as fine: each side is stepped along its longer axis, and where
 * it passes the middle of a column, from fine x = 5c + 2 to 5c + 3, the pixels below change between out and in.
 */
const FINE = 5;
const snap = (value: number): number => Math.trunc(value + 0.5);

/** The smaller fine y of the step in which a side passes from fine `x` to `x + 1`. */
function crossing(x: number, x1: number, y1: number, x2: number, y2: number): number {
  const isFlat = Math.abs(x2 - x1) >= Math.abs(y2 - y1);
  if (isFlat ? x1 > x2 : y1 > y2) return crossing(x, x2, y2, x1, y1);
  if (isFlat) {
    const slope = (y2 - y1) / (x2 - x1);
    return snap(y1 + slope * (x - x1 + (slope < 0 ? 1 : 0)));
  }
  const slope = (x2 - x1) / (y2 - y1);
  return y1 + firstWhere(1, y2 - y1, (t) => snap(x1 + slope * t) > x === slope > 0) - 1;
}

/** Gives the edges of a polygon, which is listed as x, y, x, y. `used` is how many edges the rest of its mask has. */
export function polygonEdges(polygon: readonly number[], { width, height }: Size, used = 0): Uint32Array {
  const fine = (i: number): number => snap(FINE * must(polygon[i % polygon.length]));
  const columnsOf = (i: number): [from: number, to: number] => {
    const column = (x: number): number => Math.min(Math.max(Math.ceil((x - 2) / FINE), 0), width);
    return [column(Math.min(fine(i), fine(i + 2))), column(Math.max(fine(i), fine(i + 2)))];
  };
  let count = 0;
  for (let i = 0; i < polygon.length; i += 2) {
    const [from, to] = columnsOf(i);
    count += to - from;
    checkEdges(used + count);
  }
  const edges = new Uint32Array(count);
  for (let i = 0; i < polygon.length; i += 2) {
    for (let [column, to] = columnsOf(i); column < to; column++) {
      const y = crossing(FINE * column + 2, fine(i), fine(i + 1), fine(i + 2), fine(i + 3));
      edges[--count] = column * height + Math.min(Math.max(Math.ceil((y - 2) / FINE), 0), height);
    }
  }
  return edges.sort();
}
