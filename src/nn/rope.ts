/** Rotary position embedding over a layout. */
import type { Engine } from "../runtime/engine.js";
import { op, type Tensor, tensor } from "../tensor/tensor.js";
import { must } from "../util/errors.js";
import { range } from "../util/numbers.js";
import { type Rotation, rotate } from "./layers.js";
import type { Layer } from "./modules.js";
import type { Pass } from "./pass.js";

/** Rotates [T, H, head dimension] by each token's position. */
export type Rope = Layer<Pass>;

export function rotationBy(engine: Engine, angles: Tensor): Rotation {
  return { cos: op("cos", angles).to(engine.dtype), sin: op("sin", angles).to(engine.dtype) };
}

/** [T, 1, 1], or with images on a grid [T, 1, frequencies]: a token of a view also has its row and its column. */
function positionsOf({ engine, layout: { positions, views = [] } }: Pass, axes?: readonly number[]): Tensor {
  const floats = (values: number[]): Tensor => tensor(values, "float32", engine.device);
  if (!axes || views.length === 0) return floats(positions).reshape(-1, 1, 1);
  const places = positions.map((position) => [position, position, position]);
  for (const { start, count, columns = 1 } of views) {
    const first = must(positions[start]);
    for (const i of range(count)) places[start + i] = [first, first + Math.floor(i / columns), first + (i % columns)];
  }
  return op("index_select", floats(places.flat()).reshape(-1, 1, 3), 2, tensor(axes, "int64", engine.device));
}

/** `axes` gives, for each frequency, the axis of a token's position that it reads: 0 order, 1 row, 2 column. */
export function rotary(frequencies: readonly number[], axes?: readonly number[]): Rope {
  const rotationOf = (pass: Pass): Rotation =>
    rotationBy(pass.engine, positionsOf(pass, axes).mul(tensor(frequencies, "float32", pass.engine.device)));
  return (pass, x) =>
    rotate(
      pass.engine,
      x,
      pass.shared(frequencies, () => rotationOf(pass)),
    );
}
