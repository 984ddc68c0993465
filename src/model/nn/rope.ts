/** Rotary position embedding over a layout. */
import { op, type Tensor } from "../../engine/tensor/tensor.js";
import { must } from "../../util/errors.js";
import { range } from "../../util/numbers.js";
import { partialRotationBy, type Rotate, rotationBy } from "./layers.js";
import type { Layout } from "./layout.js";
import type { PassInput } from "./pass.js";

/** Rotates [T, H, head dimension] by each token's position. */
export type Rope = PassInput<Rotate>;

export interface RopeShape {
  /**
   * The angle by which each pair rotates for each position. If there are fewer than headDim / 2, the rest of a head is
   * left as it is.
   */
  frequencies: readonly number[];
  headDim: number;
  /** The factor on the rotated dimensions, which YaRN and LongRoPE call the attention factor. */
  scale: number;
}

/**
 * Each token's position on M-RoPE's three axes: order, row and column. These differ only for the tokens of a view on a
 * grid.
 */
function gridPositions({ positions, views = [] }: Layout): number[] {
  const places = positions.map((position) => [position, position, position]);
  for (const { start, count, columns = 1 } of views) {
    const first = must(positions[start]);
    for (const i of range(count)) places[start + i] = [first, first + Math.floor(i / columns), first + (i % columns)];
  }
  return places.flat();
}

/** `axes` gives, for each frequency, the axis of a token's position that it reads: 0 order, 1 row, 2 column. */
export function rotary({ frequencies, headDim, scale }: RopeShape, axes?: readonly number[]): Rope {
  const half = frequencies.length;
  const partners = range(headDim).map((i) => (i < 2 * half ? (i + half) % (2 * half) : i));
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
      const pairs = 2 * half < headDim && upload.indices(partners);
      return () => {
        const angles = positions().mul(rates());
        return pairs
          ? partialRotationBy(engine, angles, scale, pairs())
          : rotationBy(engine, angles, engine.dtype, scale);
      };
    },
  };
}
