/**
 * libtorch's flash attention, on CUDA. Its causal mask is aligned at the bottom right, so a node sees all of its
 * ancestors' keys.
 */
import { ops, type Tensor } from "../../../engine/tensor/tensor.js";
import type { Upload } from "../../../engine/tensor/upload.js";
import { must } from "../../../util/errors.js";
import { largest, range } from "../../../util/numbers.js";
import { keyCount, keyIndices, type Layout } from "../layout.js";
import { SCRATCH_PAGE } from "../pages.js";
import type { Sampling } from "../pass.js";
import type { Attend, AttentionPlan, AttentionShape } from "./attend.js";

export const takesFlash = (headDim: number): boolean => headDim % 8 === 0 && headDim <= 256;

interface Lengths {
  /** Where each sequence starts, and where the last one ends. */
  queryStarts: Tensor;
  keyStarts: Tensor;
  mostQueries: number;
  mostKeys: number;
  /** `keysUsed` and `pageTable` serve only sampling, since the backward pass takes neither. */
  keysUsed?: Tensor;
  pageTable?: Tensor;
}

function flash(q: Tensor, k: Tensor, v: Tensor, lengths: Lengths, { scale, window }: AttentionShape): Tensor {
  const { queryStarts, keyStarts, mostQueries, mostKeys, keysUsed, pageTable } = lengths;
  const [dropout, isCausal, debugMask, alibi] = [0, true, false, null];
  const [left, right] = window ? [window - 1, 0] : [null, null];
  const options = [
    dropout,
    isCausal,
    debugMask,
    scale ?? null,
    left,
    right,
    keysUsed,
    alibi,
    ...(pageTable ? [pageTable] : []),
  ];
  return must(ops("_flash_attention_forward", q, k, v, queryStarts, keyStarts, mostQueries, mostKeys, ...options)[0]);
}

function startsOf(counts: readonly number[]): number[] {
  const starts = [0];
  for (const count of counts) starts.push(must(starts.at(-1)) + count);
  return starts;
}

/** In training, each span's keys are gathered, and all spans go in one call. */
function gathered({ spans }: Layout, upload: Upload, shape: AttentionShape): () => Attend {
  const [queries, keys] = [spans.map((span) => span.count), spans.map((span) => keyCount(span.keys))];
  const [queryStarts, keyStarts] = [upload.int32(startsOf(queries)), upload.int32(startsOf(keys))];
  const keyRows = upload.indices(spans.flatMap((span) => keyIndices(span.keys)));
  const [mostQueries, mostKeys] = [upload.constant(largest(queries)), upload.constant(largest(keys))];
  return () => {
    const [rows, lengths] = [keyRows(), { queryStarts: queryStarts(), keyStarts: keyStarts(), mostQueries, mostKeys }];
    return (q, k, v) => flash(q, k.indexSelect(rows), v.indexSelect(rows), lengths, shape);
  };
}

/** In sampling, keys are read in place from the cache. With a page table, k and v are [pages, page size, …]. */
function cached(
  { spans }: Layout,
  sampling: Sampling,
  hasPageTable: boolean,
  upload: Upload,
  shape: AttentionShape,
): () => Attend {
  const { pageSize, longestPath } = sampling.cache;
  // The kernel splits its work over the keys only if each sequence has one query, so each decoded token is a sequence.
  const sequences = spans.flatMap(({ count, keys }, i) => {
    const [pages, used] = [must(sampling.pages[i]), keyCount(keys)];
    if (!sampling.decoding) return [{ queries: count, used, pages }];
    return range(count, used - count + 1).map((upTo) => ({ queries: 1, used: upTo, pages }));
  });
  const columns = Math.ceil(longestPath / pageSize);
  const queries = sequences.map((sequence) => sequence.queries);
  const used = sequences.map((sequence) => sequence.used);
  const stretches = (): number[] => [...sequences.map(({ pages }) => must(pages[0]) * pageSize), 0];
  const table = (): number[] => sequences.flatMap(({ pages }) => range(columns).map((i) => pages[i] ?? SCRATCH_PAGE));
  const [queryStarts, keysUsed] = [upload.int32(startsOf(queries)), upload.int32(used)];
  const keyStarts = upload.int32(hasPageTable ? startsOf(used) : stretches());
  const pageTable = hasPageTable ? upload.int32(table(), [sequences.length, columns]) : undefined;
  const [mostQueries, mostKeys] = [upload.constant(largest(queries)), upload.constant(columns * pageSize)];
  return () => {
    const starts = { queryStarts: queryStarts(), keyStarts: keyStarts() };
    const lengths = { ...starts, mostQueries, mostKeys, keysUsed: keysUsed(), pageTable: pageTable?.() };
    return (q, k, v) => flash(q, k, v, lengths, shape);
  };
}

export const flashAttention: AttentionPlan = ({ engine, layout, sampling }, upload, shape) =>
  sampling ? cached(layout, sampling, engine.flash === "pages", upload, shape) : gathered(layout, upload, shape);
