/** Attention over the spans of a layout. A plan is made once for a batch and serves every layer. */

import type { Engine } from "../runtime/engine.js";
import { scope } from "../tensor/scope.js";
import { concat, fromBytes, op, type Tensor, tensor, zeros } from "../tensor/tensor.js";
import { must } from "../util/errors.js";
import { largest, range } from "../util/numbers.js";
import { keyCount, keyIndices, type Span } from "./layout.js";

/** q is [T, H, headDim], k and v are [keys, key-value heads, headDim]; the result has q's shape. */
export type Attend = (q: Tensor, k: Tensor, v: Tensor) => Tensor;

/** GPU kernels want the rows of a mask aligned. */
export const KEY_ALIGNMENT = 16;

const aligned = (count: number): number => Math.ceil(count / KEY_ALIGNMENT) * KEY_ALIGNMENT;

interface PlacedSpan extends Span {
  start: number;
}

function kernelPlan(spans: readonly PlacedSpan[]): Attend {
  const ranges: number[] = [];
  const table = spans.flatMap(({ start, count, keys }) => {
    const firstRange = ranges.length / 2;
    for (const part of keys) ranges.push(part.start, part.count);
    return [start, count, firstRange, keys.length];
  });
  const spanTable = fromBytes(Int32Array.from(table), [spans.length, 4], "int32");
  const rangeTable = fromBytes(Int32Array.from(ranges), [ranges.length / 2, 2], "int32");
  return (q, k, v) => op("grpo_ma::attend", q, k, v, spanTable, rangeTable);
}

/**
 * Fused attention for `batch` padded sequences, given `hidden`, [batch, queries, keys]. The query heads of one
 * key-value head go in as extra queries, because the fused GPU kernels that take a mask do not take grouped heads.
 */
function fused(engine: Engine, hidden: Tensor, group: number): Attend {
  const [batch, queries, keys] = hidden.shape as [number, number, number];
  const mask = scope(() =>
    zeros([batch, queries, group, keys], engine.dtype, engine.device)
      .maskedFill(hidden.reshape(batch, queries, 1, keys), -Infinity)
      .reshape(batch, 1, queries * group, keys),
  );
  return (q, k, v) => {
    const [heads, headDim] = [k.size(1), k.size(2)];
    const byHead = (x: Tensor): Tensor => x.reshape(batch, keys, heads, headDim).permute(0, 2, 1, 3);
    const folded = q.reshape(batch, queries, heads, group, headDim).permute(0, 2, 1, 3, 4);
    return op("scaled_dot_product_attention", folded.reshape(batch, heads, -1, headDim), byHead(k), byHead(v), mask)
      .reshape(batch, heads, queries, group, headDim)
      .permute(0, 2, 1, 3, 4)
      .reshape(batch * queries, heads * group, headDim);
  };
}

/** Decoding: a few queries against the whole cache under a mask, so that the cache is not copied. */
function maskedPlan(engine: Engine, spans: readonly PlacedSpan[], group: number, keys: number): Attend {
  const queries = spans.flatMap((span) => range(span.count).map((i) => ({ span, later: span.count - 1 - i })));
  const hidden = new Uint8Array(queries.length * keys).fill(1);
  for (const [row, { span, later }] of queries.entries()) {
    let left = keyCount(span.keys) - later;
    for (const { start, count } of span.keys) {
      if (left > 0) hidden.fill(0, row * keys + start, row * keys + start + Math.min(count, left));
      left -= count;
    }
  }
  const attend = fused(engine, fromBytes(hidden, [1, queries.length, keys], "bool").on(engine.device), group);
  return (q, k, v) => attend(q, k.narrow(0, 0, keys), v.narrow(0, 0, keys));
}

/** Training and prefill: spans of like size form one padded batch, each with its own keys gathered. */
function gatheredPlan(engine: Engine, spans: readonly PlacedSpan[], group: number): Attend {
  const indices = (values: number[]): Tensor => tensor(values, "int64", engine.device);
  const buckets = new Map<string, PlacedSpan[]>();
  for (const span of spans) {
    const size = String([span.count, keyCount(span.keys)].map((count) => Math.ceil(Math.log2(aligned(count)))));
    buckets.set(size, [...(buckets.get(size) ?? []), span]);
  }
  const outputRows: number[] = [];
  let padded = 0;
  const parts = [...buckets.values()].map((bucket): Attend => {
    const queries = largest(bucket.map((span) => span.count));
    const keys = aligned(largest(bucket.map((span) => keyCount(span.keys))));
    const pad = (values: number[], length: number): number[] => range(length).map((i) => must(values[i] ?? values[0]));
    const queryRows = indices(bucket.flatMap((span) => pad(range(span.count, span.start), queries)));
    const keyRows = indices(bucket.flatMap((span) => pad(keyIndices(span.keys), keys)));
    const visible = bucket.flatMap((span) => pad(range(span.count, keyCount(span.keys) - span.count + 1), queries));
    const attend = fused(engine, indices(range(keys)).ge(indices(visible).reshape(-1, queries, 1)), group);
    for (const span of bucket) {
      for (let i = 0; i < span.count; i++) outputRows[span.start + i] = padded + i;
      padded += queries;
    }
    return (q, k, v) => attend(q.indexSelect(queryRows), k.indexSelect(keyRows), v.indexSelect(keyRows));
  });
  const order = indices(outputRows);
  return (q, k, v) => concat(parts.map((part) => part(q, k, v))).indexSelect(order);
}

/** `group` is the query heads for each key-value head. `cachedKeys`, the cache's used length, marks a decoding step. */
export function planAttention(engine: Engine, spans: readonly Span[], group: number, cachedKeys?: number): Attend {
  let start = 0;
  const placed = spans.map((span) => {
    start += span.count;
    return { ...span, start: start - span.count };
  });
  if (engine.kernels) return kernelPlan(placed);
  return cachedKeys ? maskedPlan(engine, placed, group, aligned(cachedKeys)) : gatheredPlan(engine, placed, group);
}
