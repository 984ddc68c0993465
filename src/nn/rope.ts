/** Rotary position embedding over a layout. */
import { op, type Tensor } from "../tensor/tensor.js";
import { must } from "../util/errors.js";
import { range } from "../util/numbers.js";
import { type Rotate, rotationBy } from "./layers.js";
import type { Layout } from "./layout.js";
import type { PassInput } from "./pass.js";

/** Rotates [T, H, head dimension] by each token's position. */
export type Rope = PassInput<Rotate>;

/** Each token's order, row and column. They differ only for the tokens of a view that lies on a grid. */
function gridPositions({ positions, views = [] }: Layout): number[] {
  const places = positions.map((position) => [position, position, position]);
  for (const { start, count, columns = 1 } of views) {
    const first = must(positions[start]);
    for (const i of range(count)) places[start + i] = [first, first + Math.floor(i / columns), first + (i % columns)];
  }
  return places.flat();
}

/** `axes` gives, for each frequency, the axis of a token's position that it reads: 0 order, 1 row, 2 column. */
export function rotary(frequencies: readonly number[], axes?: readonly number[]): Rope {
  return {
    key: frequencies,
    stage({ engine, layout }, upload) {
      const grid = axes && layout.views?.length ? upload.indices(axes) : undefined;
      const shape = [layout.positions.length, 1, grid ? 3 : 1];
      const [places, rates] = [
        upload.float32(grid ? gridPositions(layout) : layout.positions, shape),
        upload.float32(frequencies),
      ];
      const positions = (): Tensor => (grid ? op("index_select", places(), 2, grid()) : places());
      return () => rotationBy(engine, positions().mul(rates()));
    },
  };
}
