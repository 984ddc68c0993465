/**
 * The generated objects. Doors and lids stand shut, a little open or wide open, never between, so that no training
 * camera sees one edge-on.
 */

import type { Articulated } from "../simulator/object.js";
import { times } from "../simulator/vectors.js";
import {
  around,
  BOARD,
  box,
  cylinder,
  disc,
  divide,
  GLASS,
  inset,
  ObjectBuilder,
  type Span,
  STEEL,
} from "./builder.js";
import { Rng } from "./rng.js";

type Maker = (builder: ObjectBuilder, rng: Rng) => void;

const SIDES = ["left", "right"] as const;

const cabinet: Maker = (builder, rng) => {
  const [depth, width, height] = [rng.between(0.4, 0.7), rng.between(0.7, 1.4), rng.between(0.8, 1.4)];
  const [y, z] = builder.openCase(depth, around(0, width), [0, height]);
  if (rng.chance(0.5)) builder.legs([0, depth], around(0, width), [-rng.between(0.1, 0.3), 0]);
  const level = rng.pick(builder.shelves(depth, y, z, rng.pick([1, 1, 2])));
  if (width < 0.95) builder.door(y, level, rng.pick(SIDES));
  else for (const [i, half] of divide(y, 2, 0.01).entries()) builder.door(half, level, i === 0 ? "right" : "left");
};

const dresser: Maker = (builder, rng) => {
  const [depth, width, height] = [rng.between(0.5, 0.8), rng.between(0.7, 1.4), rng.between(0.7, 1.3)];
  const [y, z] = builder.openCase(depth, around(0, width), [0, height]);
  builder.legs([0, depth], around(0, width), [-rng.between(0.05, 0.3), 0]);
  const levels = builder.shelves(depth, y, z, rng.pick([2, 3, 4]));
  const open = rng.chance(0.4) ? rng.pick(levels) : undefined;
  for (const level of levels) if (level !== open) builder.drawer(depth, y, level);
};

const fridge: Maker = (builder, rng) => {
  const [depth, width, split] = [rng.between(0.55, 0.7), rng.between(0.55, 0.8), rng.between(0.45, 0.95)];
  const hinge = rng.pick(SIDES);
  builder.door(...builder.openCase(depth, around(0, width), [0, split]), hinge);
  builder.door(...builder.openCase(depth, around(0, width), [split, 1.4]), hinge);
};

const microwave: Maker = (builder, rng) => {
  const [depth, height, panel] = [rng.between(0.6, 0.9), rng.between(0.65, 0.9), rng.between(0.25, 0.45)];
  const hinge = rng.pick(SIDES);
  const sign = hinge === "left" ? 1 : -1;
  builder.door(...builder.openCase(depth, around((sign * panel) / 2, 1.4 - panel), [0, height]), hinge, {
    hasWindow: true,
  });
  const centre = -sign * (0.7 - panel / 2);
  builder.fix(
    box([0, depth], around(centre, panel), [0, height], builder.body),
    box([-0.005, 0], around(centre, 0.7 * panel), around(0.8 * height, 0.1), GLASS),
    disc([-0.04, 0], around(centre, 0.13), around(0.35 * height, 0.13), builder.metal),
  );
};

const chest: Maker = (builder, rng) => {
  const [depth, y, height] = [rng.between(0.55, 0.9), around(0, rng.between(0.9, 1.4)), rng.between(0.45, 0.8)];
  const top = height + rng.between(0.04, 0.12);
  builder.fix(...builder.tray([0, depth], y, [0, height], BOARD, builder.body));
  builder.lid(depth, height, rng.chance(0.3) ? rng.between(1.4, 1.8) : builder.ajar(0.2), [
    box([-0.02, depth], inset(y, -0.02), [height, top], builder.front),
    box([-0.05, -0.02], around(0, rng.between(0.08, 0.3)), [height - 0.08, top - 0.01], builder.metal),
  ]);
};

const laptop: Maker = (builder, rng) => {
  const [depth, y] = [rng.between(0.8, 1), around(0, rng.between(1.1, 1.4))];
  const x: Span = [0, depth];
  builder.fix(
    box(x, y, [-0.05, 0], builder.body),
    box([0.4 * depth, 0.9 * depth], inset(y, 0.1), [0, 0.005], times(builder.body, 0.35)),
    box([0.08 * depth, 0.32 * depth], around(0, 0.35), [0, 0.005], STEEL),
  );
  builder.lid(depth, 0.01, rng.between(1.4, 2.1), [
    box(x, y, [0.015, 0.05], builder.front),
    box(inset(x, 0.06), inset(y, 0.06), [0.01, 0.015], times([0.3, 0.55, 0.9], rng.between(0.2, 1))),
  ]);
};

const bin: Maker = (builder, rng) => {
  const [width, height, solid] = [rng.between(0.65, 0.95), rng.between(0.9, 1.3), rng.pick([cylinder, cylinder, box])];
  const [x, y] = [[0, width] as const, around(0, width)];
  builder.fix(
    solid(x, y, [0, height], builder.body),
    solid(inset(x, BOARD), inset(y, BOARD), [height, height + 0.002], GLASS),
    box([-0.12, 0.05], around(0, 0.2), [0.02, 0.06], builder.metal),
  );
  builder.lid(width, height, builder.ajar(0.2), [
    solid(inset(x, -0.02), inset(y, -0.02), [height + 0.004, height + 0.07], builder.front),
    box(around(0.2 * width, 0.05), around(0, 0.2), [height + 0.07, height + 0.11], builder.metal),
  ]);
};

const oven: Maker = (builder, rng) => {
  const [depth, y, height] = [rng.between(0.8, 1), around(0, rng.between(0.9, 1.2)), rng.between(0.75, 1.05)];
  const top = height + 0.2;
  builder.door(...builder.openCase(depth, y, [0, height]), "bottom", { hasWindow: true });
  builder.fix(box([0, depth], y, [height, top], builder.body));
  for (const [low] of divide(inset(y, 0.15), rng.pick([3, 4, 5]), 0)) {
    builder.fix(disc([-0.04, 0], [low + 0.03, low + 0.12], around(height + 0.1, 0.09), builder.metal));
  }
  for (const along of divide([0.1, depth - 0.1], 2, 0.1)) {
    for (const across of divide(inset(y, 0.12), 2, 0.15))
      builder.fix(cylinder(along, across, [top, top + 0.015], GLASS));
  }
};

const desk: Maker = (builder, rng) => {
  const [depth, height, width] = [rng.between(0.55, 0.8), rng.between(0.7, 0.95), rng.between(0.45, 0.65)];
  const centre = rng.pick([-1, 1]) * (0.65 - width / 2);
  builder.fix(box([-0.02, depth + 0.02], around(0, 1.4), [height, height + BOARD], builder.body));
  builder.legs([0.01, depth - 0.01], around(0, 1.28), [0, height], 0.028);
  const count = rng.pick([2, 3]);
  const [y, z] = builder.openCase(depth, around(centre, width), [height * (1 - 0.32 * count), height]);
  for (const level of builder.shelves(depth, y, z, count)) builder.drawer(depth, y, level);
};

const washer: Maker = (builder, rng) => {
  const [depth, width, height] = [rng.between(0.8, 1), rng.between(0.9, 1.1), rng.between(1.2, 1.4)];
  const diameter = width * rng.between(0.65, 0.85);
  const [y, z] = [around(0, diameter), around(0.43 * height, diameter)];
  builder.fix(
    box([0.004, depth], around(0, width), [0, height], builder.body),
    disc([0.001, 0.004], inset(y, 0.06), inset(z, 0.06), GLASS),
    box([0, 0.004], [-0.4 * width, -0.1 * width], around(height - 0.13, 0.1), GLASS),
    disc([-0.04, 0.004], around(0.2 * width, 0.13), around(height - 0.13, 0.13), builder.metal),
  );
  builder.door(y, z, rng.pick(SIDES), { hasWindow: true, isRound: true });
};

const SEEN = { cabinet, dresser, fridge, microwave, chest, laptop, bin };
const UNSEEN = { oven, desk, washer };
const MAKERS = { ...SEEN, ...UNSEEN };

export type Kind = keyof typeof MAKERS;
export const KINDS = Object.keys(MAKERS) as Kind[];
/** The kinds that training scenes use. The others appear only in tests. */
export const SEEN_KINDS = Object.keys(SEEN) as Kind[];

/** The longest side of the objects that ManipLLM's cameras were placed for. */
export const OBJECT_SIZE = 1.4;

/** Makes an object. The kind and the number fix everything: sizes, colours, handles, and how far each part stands open. */
export function makeObject(kind: Kind, number: number): Articulated {
  const rng = new Rng(["object", kind, number]);
  const builder = new ObjectBuilder(rng);
  MAKERS[kind](builder, rng);
  return builder.finish(OBJECT_SIZE * rng.between(0.9, 1.1));
}
