/** Attention in stock operators, tile by tile, for any device and type. */
import type { Engine } from "../../../engine/runtime/engine.js";
import { scope } from "../../../engine/tensor/scope.js";
import { concat, op, type Tensor, zeros } from "../../../engine/tensor/tensor.js";
import type { Upload } from "../../../engine/tensor/upload.js";
import { must } from "../../../util/errors.js";
import { largest, range } from "../../../util/numbers.js";
import { keyIndices } from "../layout.js";
import { type Attend, type AttentionPlan, type AttentionShape, boundsOf } from "./attend.js";
import { type Tile, tileKeys, tilesOf, unmask } from "./tiles.js";

/** GPU kernels want the rows of a mask aligned. */
const KEY_ALIGNMENT = 16;
/** A tile with more queries than this gets a call of its own. */
const FEW_QUERIES = 64;

const aligned = (count: number): number => Math.ceil(count / KEY_ALIGNMENT) * KEY_ALIGNMENT;

/** Tiles that go through one call, each padded to the same size. */
interface Batch {
  tiles: Tile[];
  queries: number;
  keys: number;
}

function batchesOf(tiles: readonly Tile[]): Batch[] {
  const bySize = new Map<string, Tile[]>();
  for (const tile of tiles) {
    const sizes = [Math.max(4, tile.count), aligned(tile.keys)].map((count) => Math.ceil(Math.log2(count)));
    const kind = tile.count > FEW_QUERIES ? `tile ${tile.start}` : String(sizes);
    if (!bySize.has(kind)) bySize.set(kind, []);
    bySize.get(kind)?.push(tile);
  }
  return Array.from(bySize.values(), (own) => ({
    tiles: own,
    queries: largest(own.map((tile) => tile.count)),
    keys: aligned(largest(own.map((tile) => tile.keys))),
  }));
}

/** Joins lists of rows, each padded to `length` with its first row, which is sure to hold finite values. */
function padded(lists: readonly number[][], length: number): number[] {
  const all: number[] = [];
  for (const list of lists) for (let i = 0; i < length; i++) all.push((list[i] ?? list[0]) as number);
  return all;
}

/** Stages the batch's keys, as row indices into k, and its mask, [tiles, 1, queries × copies, keys]. */
function stageKeys(
  engine: Engine,
  { tiles, queries, keys }: Batch,
  copies: number,
  upload: Upload,
): () => [Tensor, Tensor] {
  const hidden = new Uint8Array(tiles.length * queries * keys).fill(1);
  for (const [i, tile] of tiles.entries()) {
    unmask(tile, hidden.subarray(i * queries * keys), keys);
    // A padding query must see some key, or its softmax is not finite.
    for (let row = tile.count; row < queries; row++) hidden[(i * queries + row) * keys] = 0;
  }
  const rows = upload.indices(
    padded(
      tiles.map((tile) => keyIndices(tileKeys(tile))),
      keys,
    ),
  );
  const isHidden = upload.booleans(hidden, [tiles.length, queries, 1, keys]);
  const mask = (): Tensor =>
    op(
      "masked_fill_.Scalar",
      zeros([tiles.length, queries, copies, keys], engine.dtype, engine.device),
      isHidden(),
      -Infinity,
    );
  return () => [rows(), scope(() => mask().reshape(tiles.length, 1, queries * copies, keys))];
}

/**
 * Attention for one large tile. Key-value heads are the batch axis, so that their query heads share keys and mask
 * without a copy.
 */
function attendLargeTile(
  engine: Engine,
  batch: Batch,
  { heads, kvHeads, scale }: AttentionShape,
  upload: Upload,
): () => Attend {
  const tile = must(batch.tiles[0]);
  const staged = tile.isRoot ? undefined : stageKeys(engine, batch, 1, upload);
  return () => {
    const [rows, mask] = staged?.() ?? [];
    return (q, k, v) => {
      const byHead = (x: Tensor): Tensor => x.reshape(x.size(0), kvHeads, -1, q.size(2)).permute(1, 2, 0, 3);
      const keys = [k, v].map((x) => {
        const own = rows ? x.indexSelect(rows) : x.narrow(0, must(tileKeys(tile)[0]).start, tile.count);
        const shared = op("expand", byHead(own), [-1, heads / kvHeads, -1, -1]);
        // Before libtorch 2.14, CUDA's kernel gives a last block of one query the first query's row of the mask, if heads
        // share their keys in memory and no gradient is taken. A copy gives each head keys of its own.
        return mask && engine.device !== "cpu" && !q.requiresGrad ? shared.on(engine.device, x.dtype, true) : shared;
      });
      return op(
        "scaled_dot_product_attention",
        byHead(q.narrow(0, tile.start, tile.count)),
        ...keys,
        mask,
        0,
        !mask,
        scale,
      )
        .permute(2, 0, 1, 3)
        .reshape(tile.count, heads, -1);
    };
  };
}

/**
 * Attention for a batch of small tiles. The query heads of one key-value head go in as more queries, so that its keys
 * are read once.
 */
function attendSmallTiles(
  engine: Engine,
  batch: Batch,
  { heads, kvHeads, scale }: AttentionShape,
  upload: Upload,
): () => Attend {
  const { tiles, queries, keys } = batch;
  const group = heads / kvHeads;
  const queryRows = upload.indices(
    padded(
      tiles.map((tile) => range(tile.count, tile.start)),
      queries,
    ),
  );
  const staged = stageKeys(engine, batch, group, upload);
  return () => {
    const [own, [rows, mask]] = [queryRows(), staged()];
    return (q, k, v) => {
      const headDim = q.size(2);
      const byHead = (x: Tensor): Tensor => x.indexSelect(rows).reshape(-1, keys, kvHeads, headDim).permute(0, 2, 1, 3);
      const folded = q.indexSelect(own).reshape(-1, queries, kvHeads, group, headDim).permute(0, 2, 1, 3, 4);
      return op(
        "scaled_dot_product_attention",
        folded.reshape(tiles.length, kvHeads, -1, headDim),
        byHead(k),
        byHead(v),
        mask,
        0,
        false,
        scale,
      )
        .reshape(-1, kvHeads, queries, group, headDim)
        .permute(0, 2, 1, 3, 4)
        .reshape(-1, heads, headDim);
    };
  };
}

export const plainAttention: AttentionPlan = ({ engine, layout }, upload, shape) => {
  const batches = batchesOf(tilesOf(layout.spans, boundsOf(layout, shape)));
  const staged = batches.map((batch) =>
    (batch.queries > FEW_QUERIES ? attendLargeTile : attendSmallTiles)(engine, batch, shape, upload),
  );
  const order: number[] = [];
  let row = 0;
  for (const { tiles, queries } of batches) {
    for (const tile of tiles) {
      for (let i = 0; i < tile.count; i++) order[tile.start + i] = row + i;
      row += queries;
    }
  }
  const isInOrder = row === order.length && order.every((from, to) => from === to);
  const uploadedOrder = isInOrder ? undefined : upload.indices(order);
  return () => {
    const [parts, rows] = [staged.map((make) => make()), uploadedOrder?.()];
    return (q, k, v) => {
      const results = parts.map((attend) => scope(() => attend(q, k, v)));
      const all = results.length === 1 ? must(results[0]) : concat(results);
      return rows ? all.indexSelect(rows) : all;
    };
  };
};
