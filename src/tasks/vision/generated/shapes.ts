/** Square pictures of flat shapes, described in plain JSON. Every edge lies between pixels, so labels are exact. */
import { z } from "zod";
import type { Drawing, Picture } from "../../../images/picture.js";
import { must } from "../../../util/errors.js";

const COLOURS = {
  red: [230, 25, 25],
  green: [20, 180, 40],
  blue: [30, 60, 240],
  yellow: [250, 220, 0],
  brown: [130, 80, 30],
  grey: [128, 128, 128],
  black: [0, 0, 0],
  white: [255, 255, 255],
} as const;
export type Colour = keyof typeof COLOURS;

const MAX_SIZE = 4096;
const colour = z.enum(Object.keys(COLOURS) as Colour[]);
const pixel = z.int().min(0).max(MAX_SIZE);
const shape = z.object({
  /** Every kind of shape touches all four sides of its box. A triangle points up. */
  kind: z.enum(["rectangle", "ellipse", "triangle", ..."0123456789"]),
  colour,
  box: z.tuple([pixel, pixel, pixel, pixel]),
});
export const sceneSchema = z.object({ size: pixel.min(1), background: colour, shapes: z.array(shape).max(64) });

export type Shape = z.output<typeof shape>;
export type Scene = z.output<typeof sceneSchema>;

/** The digits 0 to 9 on a grid of 3 × 5. */
const DIGITS = [
  "### .#. ### ### #.# ### ### ### ### ###",
  "#.# ##. ..# ..# #.# #.. #.. ..# #.# #.#",
  "#.# .#. ### ### ### ### ### ..# ### ###",
  "#.# .#. #.. ..# ..# ..# #.# ..# #.# ..#",
  "### ### ### ### ..# ### ### ..# ### ###",
];

/** The ranges [from, to) of pixels that a shape covers in one row of its box. */
function spansOf(kind: string, row: number, width: number, height: number): [number, number][] {
  const centred = (share: number): [number, number][] => {
    const inset = Math.min(Math.round((width * (1 - share)) / 2), Math.ceil(width / 2) - 1);
    return [[inset, width - inset]];
  };
  if (kind === "rectangle") return centred(1);
  if (kind === "triangle") return centred((row + 1) / height);
  if (kind === "ellipse") return centred(Math.sqrt(1 - ((2 * row + 1) / height - 1) ** 2));
  const line = must(DIGITS[Math.floor((5 * row) / height)]);
  const edge = (column: number): number => Math.round((column * width) / 3);
  return [0, 1, 2].filter((i) => line[4 * Number(kind) + i] === "#").map((i) => [edge(i), edge(i + 1)]);
}

function draw({ size, background, shapes }: Scene): Picture {
  const data = Buffer.alloc(3 * size * size, Buffer.from(COLOURS[background]));
  for (const { kind, colour, box } of shapes) {
    const [x1, y1, x2, y2] = box;
    const paint = Buffer.alloc(3 * size, Buffer.from(COLOURS[colour]));
    for (let y = y1; y < Math.min(y2, size); y++) {
      for (const [from, to] of spansOf(kind, y - y1, x2 - x1, y2 - y1)) {
        const count = Math.min(x1 + to, size) - (x1 + from);
        if (count > 0) paint.copy(data, 3 * (y * size + x1 + from), 0, 3 * count);
      }
    }
  }
  return { width: size, height: size, data };
}

export function sceneDrawing(scene: Scene): Drawing {
  return { width: scene.size, height: scene.size, key: JSON.stringify(scene), draw: () => draw(scene) };
}
