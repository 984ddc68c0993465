/**
 * The generated objects. Doors and lids stand shut, a little open or wide open, never between, so that no training
 * camera sees one edge-on.
 */

import type { Articulated } from "../simulator/object.js";
import { times } from "../simulator/vectors.js";
import { Dice } from "./dice.js";
import { around, BOARD, box, disc, divide, drum, GLASS, inset, Joinery, type Span, STEEL } from "./joinery.js";

type Maker = (work: Joinery, dice: Dice) => void;

const SIDES = ["left", "right"] as const;

const cabinet: Maker = (work, dice) => {
  const [depth, width, height] = [dice.between(0.4, 0.7), dice.between(0.7, 1.4), dice.between(0.8, 1.4)];
  const [y, z] = work.carcass(depth, around(0, width), [0, height]);
  if (dice.chance(0.5)) work.legs([0, depth], around(0, width), [-dice.between(0.1, 0.3), 0]);
  const level = dice.pick(work.shelves(depth, y, z, dice.pick([1, 1, 2])));
  if (width < 0.95) work.door(y, level, dice.pick(SIDES));
  else for (const [i, half] of divide(y, 2, 0.01).entries()) work.door(half, level, i === 0 ? "right" : "left");
};

const dresser: Maker = (work, dice) => {
  const [depth, width, height] = [dice.between(0.5, 0.8), dice.between(0.7, 1.4), dice.between(0.7, 1.3)];
  const [y, z] = work.carcass(depth, around(0, width), [0, height]);
  work.legs([0, depth], around(0, width), [-dice.between(0.05, 0.3), 0]);
  const levels = work.shelves(depth, y, z, dice.pick([2, 3, 4]));
  const open = dice.chance(0.4) ? dice.pick(levels) : undefined;
  for (const level of levels) if (level !== open) work.drawer(depth, y, level);
};

const fridge: Maker = (work, dice) => {
  const [depth, width, split] = [dice.between(0.55, 0.7), dice.between(0.55, 0.8), dice.between(0.45, 0.95)];
  const hinge = dice.pick(SIDES);
  work.door(...work.carcass(depth, around(0, width), [0, split]), hinge);
  work.door(...work.carcass(depth, around(0, width), [split, 1.4]), hinge);
};

const microwave: Maker = (work, dice) => {
  const [depth, height, panel] = [dice.between(0.6, 0.9), dice.between(0.65, 0.9), dice.between(0.25, 0.45)];
  const hinge = dice.pick(SIDES);
  const sign = hinge === "left" ? 1 : -1;
  work.door(...work.carcass(depth, around((sign * panel) / 2, 1.4 - panel), [0, height]), hinge, { hasWindow: true });
  const centre = -sign * (0.7 - panel / 2);
  work.fix(
    box([0, depth], around(centre, panel), [0, height], work.body),
    box([-0.005, 0], around(centre, 0.7 * panel), around(0.8 * height, 0.1), GLASS),
    disc([-0.04, 0], around(centre, 0.13), around(0.35 * height, 0.13), work.metal),
  );
};

const chest: Maker = (work, dice) => {
  const [depth, y, height] = [dice.between(0.55, 0.9), around(0, dice.between(0.9, 1.4)), dice.between(0.45, 0.8)];
  const top = height + dice.between(0.04, 0.12);
  work.fix(...work.tray([0, depth], y, [0, height], BOARD, work.body));
  work.lid(depth, height, dice.chance(0.3) ? dice.between(1.4, 1.8) : work.ajar(0.2), [
    box([-0.02, depth], inset(y, -0.02), [height, top], work.front),
    box([-0.05, -0.02], around(0, dice.between(0.08, 0.3)), [height - 0.08, top - 0.01], work.metal),
  ]);
};

const laptop: Maker = (work, dice) => {
  const [depth, y] = [dice.between(0.8, 1), around(0, dice.between(1.1, 1.4))];
  const x: Span = [0, depth];
  work.fix(
    box(x, y, [-0.05, 0], work.body),
    box([0.4 * depth, 0.9 * depth], inset(y, 0.1), [0, 0.005], times(work.body, 0.35)),
    box([0.08 * depth, 0.32 * depth], around(0, 0.35), [0, 0.005], STEEL),
  );
  work.lid(depth, 0.01, dice.between(1.4, 2.1), [
    box(x, y, [0.015, 0.05], work.front),
    box(inset(x, 0.06), inset(y, 0.06), [0.01, 0.015], times([0.3, 0.55, 0.9], dice.between(0.2, 1))),
  ]);
};

const bin: Maker = (work, dice) => {
  const [width, height, solid] = [dice.between(0.65, 0.95), dice.between(0.9, 1.3), dice.pick([drum, drum, box])];
  const [x, y] = [[0, width] as const, around(0, width)];
  work.fix(
    solid(x, y, [0, height], work.body),
    solid(inset(x, BOARD), inset(y, BOARD), [height, height + 0.002], GLASS),
    box([-0.12, 0.05], around(0, 0.2), [0.02, 0.06], work.metal),
  );
  work.lid(width, height, work.ajar(0.2), [
    solid(inset(x, -0.02), inset(y, -0.02), [height + 0.004, height + 0.07], work.front),
    box(around(0.2 * width, 0.05), around(0, 0.2), [height + 0.07, height + 0.11], work.metal),
  ]);
};

const oven: Maker = (work, dice) => {
  const [depth, y, height] = [dice.between(0.8, 1), around(0, dice.between(0.9, 1.2)), dice.between(0.75, 1.05)];
  const top = height + 0.2;
  work.door(...work.carcass(depth, y, [0, height]), "bottom", { hasWindow: true });
  work.fix(box([0, depth], y, [height, top], work.body));
  for (const [low] of divide(inset(y, 0.15), dice.pick([3, 4, 5]), 0)) {
    work.fix(disc([-0.04, 0], [low + 0.03, low + 0.12], around(height + 0.1, 0.09), work.metal));
  }
  for (const along of divide([0.1, depth - 0.1], 2, 0.1)) {
    for (const across of divide(inset(y, 0.12), 2, 0.15)) work.fix(drum(along, across, [top, top + 0.015], GLASS));
  }
};

const desk: Maker = (work, dice) => {
  const [depth, height, width] = [dice.between(0.55, 0.8), dice.between(0.7, 0.95), dice.between(0.45, 0.65)];
  const centre = dice.pick([-1, 1]) * (0.65 - width / 2);
  work.fix(box([-0.02, depth + 0.02], around(0, 1.4), [height, height + BOARD], work.body));
  work.legs([0.01, depth - 0.01], around(0, 1.28), [0, height], 0.028);
  const count = dice.pick([2, 3]);
  const [y, z] = work.carcass(depth, around(centre, width), [height * (1 - 0.32 * count), height]);
  for (const level of work.shelves(depth, y, z, count)) work.drawer(depth, y, level);
};

const washer: Maker = (work, dice) => {
  const [depth, width, height] = [dice.between(0.8, 1), dice.between(0.9, 1.1), dice.between(1.2, 1.4)];
  const diameter = width * dice.between(0.65, 0.85);
  const [y, z] = [around(0, diameter), around(0.43 * height, diameter)];
  work.fix(
    box([0.004, depth], around(0, width), [0, height], work.body),
    disc([0.001, 0.004], inset(y, 0.06), inset(z, 0.06), GLASS),
    box([0, 0.004], [-0.4 * width, -0.1 * width], around(height - 0.13, 0.1), GLASS),
    disc([-0.04, 0.004], around(0.2 * width, 0.13), around(height - 0.13, 0.13), work.metal),
  );
  work.door(y, z, dice.pick(SIDES), { hasWindow: true, isRound: true });
};

const SEEN = { cabinet, dresser, fridge, microwave, chest, laptop, bin };
const UNSEEN = { oven, desk, washer };
const MAKERS = { ...SEEN, ...UNSEEN };

export type Kind = keyof typeof MAKERS;
export const KINDS = Object.keys(MAKERS) as Kind[];
/** Training draws from these alone. */
export const SEEN_KINDS = Object.keys(SEEN) as Kind[];

/** The longest side of the objects that ManipLLM's cameras were placed for. */
export const OBJECT_SIZE = 1.4;

/** The kind and the number fix everything: sizes, colours, handles, and how far each part stands open. */
export function makeObject(kind: Kind, number: number): Articulated {
  const dice = new Dice(["object", kind, number]);
  const work = new Joinery(dice);
  MAKERS[kind](work, dice);
  return work.finish(OBJECT_SIZE * dice.between(0.9, 1.1));
}
