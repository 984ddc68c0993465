/** The pieces that generated objects are made of. An object faces -x, and its front lies in the plane x = 0. */

import { type Articulated, BASE, boundsOf, type Part, type Shape, scaled } from "../simulator/object.js";
import { BOX, CYLINDER } from "../simulator/primitives.js";
import {
  compose,
  ORIGIN,
  type Pose,
  rotation,
  shift,
  stretch,
  times,
  type Vector,
  X,
  Y,
  Z,
} from "../simulator/vectors.js";
import type { Rng } from "./rng.js";

export type Span = readonly [low: number, high: number];
export type Piece = Omit<Shape, "part">;
export type Side = "left" | "right" | "bottom";

/** The thickness of a board. */
export const BOARD = 0.04;
const GAP = 0.008;
export const GLASS: Vector = [0.1, 0.13, 0.17];
export const STEEL: Vector = [0.8, 0.8, 0.83];
const METALS: Vector[] = [STEEL, [0.12, 0.12, 0.12], [0.85, 0.68, 0.25]];

export const middle = ([low, high]: Span): number => (low + high) / 2;
export const extent = ([low, high]: Span): number => high - low;
export const around = (centre: number, width: number): Span => [centre - width / 2, centre + width / 2];
export const inset = ([low, high]: Span, margin: number): Span => [low + margin, high - margin];

/** Divides a span into `count` equal ones, with a gap of `rail` between neighbours. */
export function divide(span: Span, count: number, rail = BOARD): Span[] {
  const pitch = (extent(span) + rail) / count;
  return Array.from({ length: count }, (_, i) => [span[0] + i * pitch, span[0] + (i + 1) * pitch - rail]);
}

export function box(x: Span, y: Span, z: Span, colour: Vector): Piece {
  return {
    triangles: BOX,
    colour,
    pose: stretch([extent(x), extent(y), extent(z)], [middle(x), middle(y), middle(z)]),
  };
}

/** An upright cylinder that fills the box. */
export function cylinder(x: Span, y: Span, z: Span, colour: Vector): Piece {
  return { ...box(x, y, z, colour), triangles: CYLINDER };
}

/** A cylinder along x that fills the box. */
export function disc(x: Span, y: Span, z: Span, colour: Vector): Piece {
  return { triangles: CYLINDER, colour, pose: compose(box(x, y, z, colour).pose, rotation(Y, Math.PI / 2)) };
}

function randomColour(rng: Rng): Vector {
  const [hue, saturation, value] = [rng.between(0, 6), rng.between(0.05, 0.7), rng.between(0.5, 0.95)];
  const channel = (phase: number): number => {
    const k = (phase + hue) % 6;
    return value * (1 - saturation * Math.max(0, Math.min(k, 4 - k, 1)));
  };
  return [channel(5), channel(3), channel(1)];
}

/** Builds one object. Each piece is given at the place that it has when the object is shut. */
export class ObjectBuilder {
  private readonly object: Articulated = { parts: [], shapes: [] };
  readonly body: Vector;
  /** The colour of doors, drawers and lids. It is often the body's, so that colour alone does not tell what moves. */
  readonly front: Vector;
  readonly metal: Vector;
  private readonly hasKnobs: boolean;

  constructor(readonly rng: Rng) {
    this.body = randomColour(rng);
    this.front = rng.chance(0.3) ? this.body : randomColour(rng);
    this.metal = rng.pick(METALS);
    this.hasKnobs = rng.chance(0.4);
  }

  /** Adds pieces to the base, which does not move. */
  fix(...pieces: Piece[]): void {
    this.object.shapes.push(...pieces.map((piece) => ({ ...piece, part: BASE })));
  }

  private addPart(
    kind: string,
    at: Vector,
    joint: Pick<Part, "slides" | "axis" | "limits" | "value">,
    pieces: Piece[],
  ): void {
    const { parts, shapes } = this.object;
    const part = parts.length;
    parts.push({ ...joint, name: `${kind}_${part}`, parent: BASE, origin: shift(at) });
    shapes.push(...pieces.map((piece) => ({ ...piece, part, pose: compose(shift(times(at, -1)), piece.pose) })));
  }

  /** Draws how far a part stands open, up to `most`. Half of all parts are shut. */
  ajar(most: number): number {
    return this.rng.chance(0.5) ? 0 : this.rng.between(0.25 * most, most);
  }

  /** Adds a case that is open at the front, and returns the opening. */
  openCase(depth: number, y: Span, z: Span): [y: Span, z: Span] {
    const [x, wide, tall] = [[0, depth] as const, inset(y, BOARD), inset(z, BOARD)];
    this.fix(
      box(x, y, [z[0], tall[0]], this.body),
      box(x, y, [tall[1], z[1]], this.body),
      box(x, [y[0], wide[0]], tall, this.body),
      box(x, [wide[1], y[1]], tall, this.body),
      box([depth - BOARD, depth], wide, tall, times(this.body, 0.6)),
    );
    return [wide, tall];
  }

  /** Divides an opening by shelves, and returns the compartments from the bottom up. */
  shelves(depth: number, y: Span, z: Span, count: number): Span[] {
    const levels = divide(z, count);
    this.fix(...levels.slice(1).map(([low]) => box([0, depth - BOARD], y, [low - BOARD, low], this.body)));
    return levels;
  }

  /** Makes the pieces of a box that is open at the top. */
  tray(x: Span, y: Span, z: Span, wall: number, colour: Vector): Piece[] {
    const inner = inset(x, wall);
    return [
      box([x[0], inner[0]], y, z, colour),
      box([inner[1], x[1]], y, z, colour),
      box(inner, [y[0], y[0] + wall], z, colour),
      box(inner, [y[1] - wall, y[1]], z, colour),
      box(inner, inset(y, wall), [z[0], z[0] + wall], times(colour, 0.6)),
    ];
  }

  legs(x: Span, y: Span, z: Span, width = 0.07): void {
    const ends = ([low, high]: Span): Span[] => [
      [low, low + width],
      [high - width, high],
    ];
    this.fix(...ends(x).flatMap((along) => ends(y).map((across) => box(along, across, z, times(this.body, 0.7)))));
  }

  /** Makes a knob, or a bar on two posts, for a front that is one board thick. */
  private handle(y: number, z: number, bar: number, isUpright: boolean): Piece[] {
    const [posts, grip] = [[-BOARD - 0.04, -BOARD] as const, [-BOARD - 0.07, -BOARD - 0.04] as const];
    if (this.hasKnobs) return [disc([grip[0] + 0.01, -BOARD], around(y, 0.075), around(z, 0.075), this.metal)];
    const piece = (x: Span, offset: number, long: number): Piece =>
      isUpright
        ? box(x, around(y, 0.035), around(z + offset, long), this.metal)
        : box(x, around(y + offset, long), around(z, 0.035), this.metal);
    return [piece(grip, 0, bar), piece(posts, -0.4 * bar, 0.03), piece(posts, 0.4 * bar, 0.03)];
  }

  /** Adds a door. `hinge` is the side as seen from the front, where left is +y. */
  door(y: Span, z: Span, hinge: Side, { hasWindow = false, isRound = false } = {}): void {
    const slab = isRound ? disc : box;
    const pieces = [slab([-BOARD, 0], inset(y, GAP), inset(z, GAP), this.front)];
    const margin = 0.22 * Math.min(extent(y), extent(z));
    if (hasWindow) pieces.push(slab([-BOARD - 0.005, -BOARD], inset(y, margin), inset(z, margin), GLASS));
    const [edge, bar] = [Math.min(0.08, margin / 2), this.rng.between(0.3, 0.5)];
    const joint = { slides: false, limits: [0, Math.PI / 2], value: this.ajar(0.35) } as const;
    if (hinge === "bottom") {
      pieces.push(...this.handle(middle(y), z[1] - edge, 1.5 * bar * extent(y), false));
      this.addPart("door", [0, 0, z[0]], { ...joint, axis: times(Y, -1) }, pieces);
    } else {
      const isLeft = hinge === "left";
      pieces.push(...this.handle(isLeft ? y[0] + edge : y[1] - edge, middle(z), bar * extent(z), true));
      this.addPart("door", [0, y[isLeft ? 1 : 0], 0], { ...joint, axis: times(Z, isLeft ? -1 : 1) }, pieces);
    }
  }

  drawer(depth: number, y: Span, z: Span): void {
    const travel = 0.8 * depth;
    this.addPart(
      "drawer",
      ORIGIN,
      { slides: true, axis: times(X, -1), limits: [0, travel], value: this.ajar(0.3 * travel) },
      [
        box([-BOARD, 0], inset(y, GAP), inset(z, GAP), this.front),
        ...this.tray([0, depth - 2 * BOARD], inset(y, 2 * GAP), inset(z, 3 * GAP), BOARD / 2, [0.8, 0.7, 0.55]),
        ...this.handle(middle(y), middle(z), this.rng.between(0.25, 0.5) * extent(y), false),
      ],
    );
  }

  /** Adds a lid that is hinged along the back, at this depth and height. */
  lid(depth: number, height: number, value: number, pieces: Piece[]): void {
    this.addPart("lid", [depth, 0, height], { slides: false, axis: Y, limits: [0, 2.3], value }, pieces);
  }

  /** Gives the object, centred on the origin and scaled to this longest side. */
  finish(longest: number): Articulated {
    const { centre, across } = boundsOf(this.object);
    const centred = (pose: Pose): Pose => compose(shift(times(centre, -1)), pose);
    const parts = this.object.parts.map((part) => ({ ...part, origin: centred(part.origin) }));
    const shapes = this.object.shapes.map((shape) =>
      shape.part === BASE ? { ...shape, pose: centred(shape.pose) } : shape,
    );
    return scaled({ parts, shapes }, longest / across);
  }
}
