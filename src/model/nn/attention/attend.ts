/** Attention over the spans of a layout. Each way of computing it is planned once for a pass, and serves every layer. */
import { op, type Tensor } from "../../../engine/tensor/tensor.js";
import type { Upload } from "../../../engine/tensor/upload.js";
import type { AttentionPattern } from "../block.js";
import { keyCount, type Layout, type Span } from "../layout.js";
import type { Frame } from "../pass.js";

/** q is [T, H, head dimension], and k and v are [keys, key-value heads, head dimension]. The result has q's shape. */
export type Attend = (q: Tensor, k: Tensor, v: Tensor) => Tensor;

export interface AttentionShape extends AttentionPattern {
  heads: number;
  kvHeads: number;
  /** The factor on the attention scores. The default is 1/√(head dimension). */
  scale?: number;
}

export type AttentionPlan = (frame: Frame, upload: Upload, shape: AttentionShape) => () => Attend;

/** `start` is the span's first token in the layout. */
export type PlacedSpan = Span & { start: number };

export function placed(spans: readonly Span[]): PlacedSpan[] {
  let end = 0;
  return spans.map((span) => {
    end += span.count;
    return { ...span, start: end - span.count };
  });
}

export const seesAhead = ({ views }: Layout, { wholeViews }: AttentionPattern): boolean =>
  Boolean(wholeViews && views?.length);

/**
 * For each token, the first key that it sees and one past the last, counted within its span's keys. Returns undefined
 * if attention is plainly causal. A view never lies across two spans.
 */
export function boundsOf(layout: Layout, attentionPattern: AttentionPattern): number[] | undefined {
  const { window = Infinity } = attentionPattern;
  if (
    !seesAhead(layout, attentionPattern) &&
    (!attentionPattern.window || layout.spans.every(({ keys }) => keyCount(keys) <= window))
  )
    return;
  const ahead = new Int32Array(layout.tokens.length);
  for (const { start, count } of (attentionPattern.wholeViews && layout.views) || []) {
    for (let i = 0; i < count; i++) ahead[start + i] = count - 1 - i;
  }
  const bounds: number[] = [];
  for (const { start, count, keys } of placed(layout.spans)) {
    const before = keyCount(keys) - count;
    for (let i = 0; i < count; i++) {
      const end = before + i + 1;
      bounds.push(Math.max(0, end - window), end + (ahead[start + i] as number));
    }
  }
  return bounds;
}

/** Attention by our CPU kernel, which reads each range of keys in place. */
export const kernelAttention: AttentionPlan = ({ layout }, upload, shape) => {
  const ranges: number[] = [];
  const table = placed(layout.spans).flatMap(({ start, count, keys }) => {
    const firstRange = ranges.length / 2;
    for (const part of keys) ranges.push(part.start, part.count);
    return [start, count, firstRange, keys.length];
  });
  // Unused ranges keep the table's shape as sequences take new pages, so that a recorded pass serves for longer.
  while (ranges.length % 128 !== 0) ranges.push(0);
  const uploaded = [upload.int32(table, [table.length / 4, 4]), upload.int32(ranges, [ranges.length / 2, 2])];
  const bounds = boundsOf(layout, shape);
  const uploadedBounds = bounds && upload.int32(bounds, [bounds.length / 2, 2]);
  return () => {
    const tables = [...uploaded.map((part) => part()), uploadedBounds?.() ?? null];
    return (q, k, v) => op("grpo_ma::attend", q, k, v, ...tables, shape.scale ?? null);
  };
};
