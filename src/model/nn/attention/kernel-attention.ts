import { op } from "../../../engine/tensor/tensor.js";
import { type AttentionPlan, boundsOf, placed } from "./attend.js";

/** Our CPU kernel reads each range of keys where it lies. */
export const kernelAttention: AttentionPlan = ({ layout }, upload, shape) => {
  const ranges: number[] = [];
  const table = placed(layout.spans).flatMap(({ start, count, keys }) => {
    const firstRange = ranges.length / 2;
    for (const part of keys) ranges.push(part.start, part.count);
    return [start, count, firstRange, keys.length];
  });
  const uploaded = [upload.int32(table, [table.length / 4, 4]), upload.int32(ranges, [ranges.length / 2, 2])];
  const bounds = boundsOf(layout, shape);
  const uploadedBounds = bounds && upload.int32(bounds, [bounds.length / 2, 2]);
  return () => {
    const tables = [...uploaded.map((part) => part()), uploadedBounds?.() ?? null];
    return (q, k, v) => op("grpo_ma::attend", q, k, v, ...tables, shape.scale ?? null);
  };
};
