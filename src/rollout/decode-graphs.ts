/** Decoding as CUDA graphs: the calls of a pass are recorded once for each bucket of rows, and then replayed. */

import type { Graphs } from "../engine/runtime/cuda.js";
import { Owner } from "../engine/tensor/scope.js";
import { op, type Tensor } from "../engine/tensor/tensor.js";
import type { Upload } from "../engine/tensor/upload.js";
import { SCRATCH_PAGE, SCRATCH_STATE } from "../model/nn/pages.js";
import { must } from "../util/errors.js";
import type { Batch } from "./scheduler.js";

/** Decoding is bound by memory bandwidth, so a batch of this many rows takes no longer than one row. */
const SMALLEST_BUCKET = 16;

/** Fills the batch up to its bucket with rows that read and write scratch places. */
export function padToBucket(batch: Batch, pageSize: number): void {
  const { layout } = batch;
  const step = Math.max(SMALLEST_BUCKET, 2 ** Math.floor(Math.log2(layout.tokens.length)) / 2);
  const slot = SCRATCH_PAGE * pageSize;
  while (layout.tokens.length % step !== 0) {
    layout.tokens.push(0);
    layout.positions.push(0);
    layout.spans.push({ count: 1, keys: [{ start: slot, count: 1 }] });
    batch.slots.push(slot);
    batch.pages.push([SCRATCH_PAGE]);
    batch.states.push(SCRATCH_STATE);
  }
  while (batch.rows.length < layout.tokens.length) batch.rows.push(0);
}

/** The samplers of this process that have recorded a graph. */
const recorders = new Set<DecodeGraphs>();

export class DecodeGraphs implements Disposable {
  hasFailed = false;
  private readonly owner = new Owner();
  private readonly recorded = new Map<string, { id: number; input: Tensor; output: Tensor }>();
  private readonly ids: number[] = [];

  constructor(
    private readonly graphs: Graphs,
    private readonly onFailure: (error: unknown) => void,
  ) {}

  /** Gives the result of `compute`, which reads the first `words` of the upload. The next call overwrites that result. */
  run(upload: Upload, { signature, words }: Pick<Upload, "signature" | "words">, compute: () => Tensor): Tensor {
    if (this.hasFailed) return compute();
    const sent = must(upload.buffer);
    const known = this.recorded.get(signature);
    if (known) {
      op("copy_", known.input, sent.narrow(0, 0, words));
      this.graphs.replay(known.id);
      return known.output;
    }
    this.graphs.useSideStream(true);
    try {
      // Recording computes nothing, so a plain run comes first. It also sets the libraries up on the recording stream.
      const result = compute();
      recorders.add(this);
      upload.buffer = this.owner.keep(() => sent.narrow(0, 0, words).on(sent.device, "int64", true));
      this.record(signature, upload.buffer, compute);
      return result;
    } finally {
      upload.buffer = sent;
      this.graphs.useSideStream(false);
    }
  }

  private record(signature: string, input: Tensor, compute: () => Tensor): void {
    const failures: unknown[] = [];
    try {
      const id = this.graphs.beginCapture(this.ids[0]);
      this.ids.push(id);
      try {
        this.recorded.set(signature, { id, input, output: this.owner.keep(compute) });
      } catch (error) {
        failures.push(error);
      }
      this.graphs.endCapture(id);
    } catch (error) {
      failures.push(error);
    }
    if (failures.length === 0) return;
    this.hasFailed = true;
    // Ending a capture that a call has broken fails too, and only the first error tells why.
    this.onFailure(failures[0]);
  }

  /**
   * All graphs are recorded on one stream, and releasing any of them frees the cuBLAS workspace of that stream, whose
   * address the others hold. So every sampler's graphs are released together, and those still at work record them again.
   */
  [Symbol.dispose](): void {
    if (!recorders.has(this)) return;
    for (const recorder of recorders) {
      recorder.owner[Symbol.dispose]();
      recorder.recorded.clear();
      for (const id of recorder.ids.splice(0)) recorder.graphs.release(id);
    }
    recorders.clear();
  }
}
