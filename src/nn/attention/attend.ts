/** Attention over the spans of a layout. Each way of computing it is planned once for a pass, and serves every layer. */
import type { Tensor } from "../../tensor/tensor.js";
import type { Upload } from "../../tensor/upload.js";
import type { Span } from "../layout.js";
import type { Frame } from "../pass.js";

/** q is [T, H, head dimension], and k and v are [keys, key-value heads, head dimension]. The result has q's shape. */
export type Attend = (q: Tensor, k: Tensor, v: Tensor) => Tensor;

export interface AttentionShape {
  heads: number;
  kvHeads: number;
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
