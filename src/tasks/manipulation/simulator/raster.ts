/** Finds the nearest triangle on the ray through each pixel's centre. */
import { cross, dot, type Vector } from "./vectors.js";

/** How many times over triangles may cover the picture, which bounds the time that a mesh takes. Furniture needs about 5. */
const MAX_LAYERS = 1000;
/** A face must be nearer by this factor to hide another, so that rounding does not decide between two in one plane. */
const NEARER = 1 + 1e-6;

export class Raster {
  /** For each pixel, row by row, the id of the triangle that it shows, or -1. */
  readonly ids: Int32Array;
  /** For each pixel, the inverse depth 1 / z of what it shows, or 0. */
  readonly nearness: Float32Array;
  private budget: number;

  constructor(
    readonly size: number,
    readonly focal: number,
  ) {
    this.ids = new Int32Array(size * size).fill(-1);
    this.nearness = new Float32Array(size * size);
    this.budget = MAX_LAYERS * size * size;
  }

  /** The ray through a pixel's centre is (slope(column), slope(row), 1). */
  slope(index: number): number {
    return (index + 0.5 - this.size / 2) / this.focal;
  }

  private indexAt(slope: number): number {
    return slope * this.focal + this.size / 2 - 0.5;
  }

  /**
   * Draws a triangle whose corners are in the camera's frame. A ray d meets it where d·(b×c), d·(c×a) and d·(a×b) all have
   * the sign of V = a·(b×c), and there 1 / z is their sum over V. That needs no clipping for corners behind the camera.
   */
  add(id: number, a: Vector, b: Vector, c: Vector): void {
    const { size, ids, nearness } = this;
    let [top, bottom] = [0, size - 1];
    if (a[2] > 0 && b[2] > 0 && c[2] > 0) {
      top = Math.max(top, Math.ceil(this.indexAt(Math.min(a[1] / a[2], b[1] / b[2], c[1] / c[2]))));
      bottom = Math.min(bottom, Math.floor(this.indexAt(Math.max(a[1] / a[2], b[1] / b[2], c[1] / c[2]))));
    } else if (a[2] <= 0 && b[2] <= 0 && c[2] <= 0) return;
    if (top > bottom) return;
    const edges = [cross(b, c), cross(c, a), cross(a, b)] as const;
    const volume = dot(a, edges[0]);
    if (!(Math.abs(volume) > 1e-12 * Math.abs(dot(a, a) * a[2]))) return;
    const sign = Math.sign(volume);
    const perColumn = (edges[0][0] + edges[1][0] + edges[2][0]) / volume / this.focal;
    for (let row = top; row <= bottom; row++) {
      const y = this.slope(row);
      let left = 0;
      let right = size - 1;
      let atCentre = 0;
      for (const edge of edges) {
        const rest = edge[1] * y + edge[2];
        atCentre += rest / volume;
        if (sign * edge[0] > 0) left = Math.max(left, Math.ceil(this.indexAt(-rest / edge[0])));
        else if (sign * edge[0] < 0) right = Math.min(right, Math.floor(this.indexAt(-rest / edge[0])));
        else if (sign * rest < 0) right = -1;
      }
      if (left > right) continue;
      this.budget -= right - left + 1;
      let near = atCentre + perColumn * (left + 0.5 - size / 2);
      for (let pixel = row * size + left, last = row * size + right; pixel <= last; pixel++, near += perColumn) {
        if (near <= (nearness[pixel] as number) * NEARER) continue;
        nearness[pixel] = near;
        ids[pixel] = id;
      }
    }
    if (this.budget < 0) throw new Error(`its faces cover the picture over ${MAX_LAYERS} times; simplify the meshes`);
  }
}
