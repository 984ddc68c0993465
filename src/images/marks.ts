/** Draws the truth and a model's answer on a picture. */

import { must } from "../util/errors.js";
import type { Point } from "./geometry.js";
import type { Mark, Picture } from "./picture.js";

/** Each role's colour, as red, green and blue. */
export const MARK_COLOURS: Readonly<Record<Mark["role"], readonly [number, number, number]>> = {
  truth: [0, 200, 255],
  answer: [255, 0, 255],
  success: [0, 220, 0],
  failure: [255, 0, 0],
};
/** Every mark has a black rim, so that it shows on a background of its own colour too. */
const RIM = [0, 0, 0] as const;

/** The part of a segment within `margin` of the picture (Liang and Barsky), which bounds the work for any numbers. */
function clip(from: Point, to: Point, { width, height }: Picture, margin: number): [Point, Point] | undefined {
  let [enter, leave] = [0, 1];
  const within = (value: number, side: number): number => Math.min(Math.max(value, -margin), side + margin);
  for (const [axis, side] of [[0, width] as const, [1, height] as const]) {
    const [start, step] = [from[axis], to[axis] - from[axis]];
    if (step === 0 && within(start, side) !== start) return undefined;
    if (step === 0) continue;
    const crossings = [(-margin - start) / step, (side + margin - start) / step];
    [enter, leave] = [Math.max(enter, Math.min(...crossings)), Math.min(leave, Math.max(...crossings))];
  }
  const at = (t: number): Point => [
    within(from[0] + t * (to[0] - from[0]), width),
    within(from[1] + t * (to[1] - from[1]), height),
  ];
  return enter <= leave ? [at(enter), at(leave)] : undefined;
}

function disc({ data, width, height }: Picture, [x, y]: Point, radius: number, colour: readonly number[]): void {
  for (let j = Math.max(0, Math.floor(y - radius)); j < Math.min(height, y + radius); j++) {
    for (let i = Math.max(0, Math.floor(x - radius)); i < Math.min(width, x + radius); i++) {
      if ((i + 0.5 - x) ** 2 + (j + 0.5 - y) ** 2 <= radius ** 2) data.set(colour, 3 * (j * width + i));
    }
  }
}

function line(picture: Picture, from: Point, to: Point, radius: number, colour: readonly number[]): void {
  const seen = clip(from, to, picture, radius);
  if (!seen) return;
  const [[x1, y1], [x2, y2]] = seen;
  const steps = Math.ceil((2 * Math.hypot(x2 - x1, y2 - y1)) / radius) + 1;
  for (let i = 0; i <= steps; i++) {
    disc(picture, [x1 + (i / steps) * (x2 - x1), y1 + (i / steps) * (y2 - y1)], radius, colour);
  }
}

/** The points to join by lines. */
function cornersOf(shape: Mark["shape"], points: Point[]): Point[] {
  const [a, b] = points;
  if (shape === "box") return a && b ? [a, [b[0], a[1]], b, [a[0], b[1]], a] : [];
  if (shape === "outline") return a ? [...points, a] : [];
  return shape === "path" ? points : [];
}

/** Returns a PNG. Later marks lie on top, and a path's largest dot is its end. What is off the picture is left out. */
export async function drawMarks({ width, height, data }: Picture, marks: Mark[]): Promise<Buffer> {
  const picture = { width, height, data: Uint8Array.from(data) };
  const radius = Math.max(1, Math.max(width, height) / 400);
  for (const { shape, role, points: given } of marks) {
    const points = given.filter((point) => point.every(Number.isFinite));
    const corners = cornersOf(shape, points);
    const dots = shape === "points" || shape === "path" ? points : [];
    for (const [colour, extra] of [[RIM, Math.max(1, radius / 2)] as const, [MARK_COLOURS[role], 0] as const]) {
      for (const [i, to] of corners.slice(1).entries()) line(picture, must(corners[i]), to, radius + extra, colour);
      for (const [i, dot] of dots.entries()) {
        disc(picture, dot, (shape === "path" && i < dots.length - 1 ? 2 : 3.5) * radius + extra, colour);
      }
    }
  }
  const { default: sharp } = await import("sharp");
  return sharp(picture.data, { raw: { width, height, channels: 3 } })
    .png()
    .toBuffer();
}
