/**
 * Cuts a layout into tiles. A tile is a run of neighbouring tokens, with the keys that any of them sees. Neighbours
 * share their ancestors, so a tile gathers those once, and its mask is only as wide as its own part of the tree. This
 * file uses no tensors.
 */
import { must } from "../../../util/errors.js";
import { range, sum } from "../../../util/numbers.js";
import { firstKeys, keyCount, type Range, type Span } from "../layout.js";
import { type PlacedSpan, placed } from "./attend.js";

export const TILE_QUERIES = 512;
/** Gathering a key costs about as much as scoring it against this many queries. */
const GATHER_COST = 8;

export interface Tile {
  start: number;
  count: number;
  spans: PlacedSpan[];
  /**
   * The length of each of the tile's ranges of keys, by the range's start. Ranges that overlap always have the same
   * start.
   */
  ranges: Map<number, number>;
  keys: number;
  /** Whether the tile is one span with no ancestors, so that its mask is the plain causal one. */
  isRoot: boolean;
  /** What `boundsOf` gave for the whole layout. */
  bounds?: readonly number[];
}

const isRoot = ({ count, keys }: Span): boolean => keys.length === 1 && keyCount(keys) === count;
const costOf = (queries: number, keys: number): number => keys * (queries + GATHER_COST);

function piecesOf(span: PlacedSpan, bounds?: readonly number[]): PlacedSpan[] {
  if (span.count <= TILE_QUERIES || (!bounds && isRoot(span))) return [span];
  const before = keyCount(span.keys) - span.count;
  return range(Math.ceil(span.count / TILE_QUERIES)).map((i) => {
    const [from, to] = [i * TILE_QUERIES, Math.min(span.count, (i + 1) * TILE_QUERIES)];
    const end = bounds?.[2 * (span.start + to) - 1] ?? before + to;
    return { start: span.start + from, count: to - from, keys: firstKeys(span.keys, end) };
  });
}

export function tilesOf(spans: readonly Span[], bounds?: readonly number[]): Tile[] {
  const tiles: Tile[] = [];
  for (const span of placed(spans).flatMap((whole) => piecesOf(whole, bounds))) {
    const keysWith = (tile: Tile): number =>
      tile.keys + sum(span.keys.map(({ start, count }) => Math.max(0, count - (tile.ranges.get(start) ?? 0))));
    const fits = (tile: Tile): boolean =>
      tile.count + span.count <= TILE_QUERIES &&
      costOf(tile.count + span.count, keysWith(tile)) <=
        costOf(tile.count, tile.keys) + costOf(span.count, keyCount(span.keys));
    let tile = tiles.at(-1);
    if (!tile || !fits(tile)) {
      tile = { start: span.start, count: 0, spans: [], ranges: new Map(), keys: 0, isRoot: false, bounds };
      tiles.push(tile);
    }
    tile.keys = keysWith(tile);
    tile.count += span.count;
    tile.isRoot = tile.spans.push(span) === 1 && !bounds && isRoot(span);
    for (const { start, count } of span.keys) tile.ranges.set(start, Math.max(count, tile.ranges.get(start) ?? 0));
  }
  return tiles;
}

export function tileKeys({ ranges }: Tile): Range[] {
  return Array.from(ranges, ([start, count]) => ({ start, count }));
}

/**
 * Zeroes the entries of `hidden` for the keys that each of the tile's queries sees. It has a row of `columns` for each
 * query.
 */
export function unmask(tile: Tile, hidden: Uint8Array, columns: number): void {
  const columnOf = new Map<number, number>();
  let column = 0;
  for (const [start, count] of tile.ranges) {
    columnOf.set(start, column);
    column += count;
  }
  for (const span of tile.spans) {
    const before = keyCount(span.keys) - span.count;
    for (let i = 0; i < span.count; i++) {
      const row = (span.start + i - tile.start) * columns;
      let skipped = tile.bounds?.[2 * (span.start + i)] ?? 0;
      let left = tile.bounds?.[2 * (span.start + i) + 1] ?? before + i + 1;
      for (const { start, count } of span.keys) {
        const from = row + must(columnOf.get(start));
        if (left > 0) hidden.fill(0, from + Math.max(0, skipped), from + Math.min(count, left));
        skipped -= count;
        left -= count;
      }
    }
  }
}
