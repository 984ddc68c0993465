/** Generated scenes for the pointing tasks: tools with parts, and things that meet needs. */

import type { Box } from "../../../images/geometry.js";
import { must } from "../../../util/errors.js";
import type { Random } from "../../../util/random.js";
import { BRIGHT_COLOURS, type SceneMaker, scatterSquares } from "./placement.js";
import type { Colour, Scene, Shape } from "./shapes.js";

/** A shape whose box is in eighths of its object's square. An object's parts do not overlap. */
type Part = [kind: Shape["kind"], ...eighths: Box];

function placed([kind, ...eighths]: Part, colour: Colour, [x, y, right]: Box): Shape {
  const box = eighths.map((value, i) => (i % 2 ? y : x) + Math.round((value * (right - x)) / 8));
  return { kind, colour, box: box as Box };
}

/** Chooses two or three different items, and places a square for each. */
function layOut<Item>(items: readonly Item[], random: Random, size: number): [Item, Box][] {
  const chosen = random.shuffled(items);
  return scatterSquares(random, size).map((box, i) => [must(chosen[i]), box]);
}

function scenes(size: number, shapes: Shape[], targets: Shape[]): { image: Scene; mask: Scene } {
  return {
    image: { size, background: "grey", shapes },
    mask: { size, background: "black", shapes: targets.map((shape) => ({ ...shape, colour: "white" })) },
  };
}

const HANDLE: Part = ["rectangle", 3, 4, 5, 8];
const TOOLS: { name: string; use: string; head: Part }[] = [
  { name: "knife", use: "cuts", head: ["triangle", 2, 0, 6, 4] },
  { name: "hammer", use: "pounds", head: ["rectangle", 0, 1, 8, 4] },
  { name: "spoon", use: "scoops", head: ["ellipse", 1, 0, 7, 4] },
];

export const toolScene: SceneMaker = (random, size) => {
  const tools = layOut(TOOLS, random, size).map(([{ name, use, head }, box]) => {
    // Hammers and spoons may be upside down, so that a part's place does not give it away.
    const isFlipped = head[0] !== "triangle" && random.integer(0, 1) === 1;
    const turn = ([kind, x1, y1, x2, y2]: Part): Part =>
      isFlipped ? [kind, x1, 8 - y2, x2, 8 - y1] : [kind, x1, y1, x2, y2];
    return [
      { question: `Which part of the ${name} is for grasping?`, shape: placed(turn(HANDLE), "brown", box) },
      { question: `Which part of the ${name} ${use}?`, shape: placed(turn(head), random.pick(BRIGHT_COLOURS), box) },
    ];
  });
  const parts = tools.flat();
  const { question, shape } = random.pick(parts);
  const shapes = parts.map((part) => part.shape);
  return { question, ...scenes(size, shapes, [shape]) };
};

const THINGS: { needs: string[]; parts: [Colour, Part][] }[] = [
  {
    needs: ["I am hungry.", "I want some fruit."],
    parts: [
      ["red", ["ellipse", 0, 1, 8, 8]],
      ["green", ["rectangle", 4, 0, 5, 1]],
    ],
  },
  {
    needs: ["I am thirsty.", "I want some water."],
    parts: [
      ["blue", ["rectangle", 2, 3, 6, 8]],
      ["blue", ["rectangle", 3, 0, 5, 3]],
    ],
  },
  {
    needs: ["It is too dark.", "I want some light."],
    parts: [
      ["yellow", ["triangle", 0, 0, 8, 5]],
      ["black", ["rectangle", 3, 5, 5, 8]],
    ],
  },
  {
    needs: ["I am tired of standing.", "I want to sit."],
    parts: [
      ["brown", ["rectangle", 1, 0, 3, 8]],
      ["brown", ["rectangle", 3, 4, 7, 6]],
      ["brown", ["rectangle", 5, 6, 7, 8]],
    ],
  },
];

/** Makes a scene from an apple, a bottle, a lamp and a chair. The question gives a need, and never the thing's name. */
export const needScene: SceneMaker = (random, size) => {
  const things = layOut(THINGS, random, size).map(([{ needs, parts }, box]) => ({
    needs,
    shapes: parts.map(([colour, part]) => placed(part, colour, box)),
  }));
  const target = random.pick(things);
  const shapes = things.flatMap((thing) => thing.shapes);
  return { question: random.pick(target.needs), ...scenes(size, shapes, target.shapes) };
};
