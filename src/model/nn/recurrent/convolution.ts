/** A short causal convolution over a tree, in which each token reads those just before it on its own path. */
import { concat, op, type Tensor, zeros } from "../../../engine/tensor/tensor.js";
import type { Upload } from "../../../engine/tensor/upload.js";
import { must } from "../../../util/errors.js";
import { range } from "../../../util/numbers.js";
import { placed } from "../attention/attend.js";
import { SCRATCH_STATE } from "../pages.js";
import type { Frame } from "../pass.js";
import { history } from "./ancestry.js";
import type { Carried } from "./delta-rule.js";

/**
 * Convolves x, [T, C], with a filter of [1, taps, C], and then applies the activation. The carried state is the last
 * taps − 1 rows of x.
 */
export type Convolve = (x: Tensor, filter: Tensor, carried: Carried, activation?: "silu") => Tensor;

export function convolution(frame: Frame, parents: readonly number[], taps: number, upload: Upload): () => Convolve {
  const { engine, layout, sampling } = frame;
  const [tokens, tail] = [parents.length, taps - 1];
  // In training the same inputs come before every span that has no parent in the pass.
  const rows = range(tokens).flatMap((token) => history(parents, token, taps, tail));
  const windows = upload.indices(
    sampling ? rows : rows.map((row) => (row < tokens ? row : tokens + ((row - tokens) % tail))),
  );
  const spans = placed(layout.spans);
  // A recorded graph must serve any number of spans.
  const sequences = range(sampling?.decoding && engine.graphs ? tokens : spans.length);
  const lastOf = (i: number): number => (spans[i] ? spans[i].start + spans[i].count - 1 : 0);
  const cached = sampling && {
    states: upload.indices(sequences.map((i) => sampling.states[i] ?? SCRATCH_STATE)),
    tails: upload.indices(sequences.flatMap((i) => history(parents, lastOf(i), tail, tail))),
  };
  return () => {
    const [own, states, tails] = [windows(), cached?.states(), cached?.tails()];
    return (x, filter, { pool, first, saveState }, activation) => {
      const channels = x.size(1);
      const before = pool
        ? pool.indexSelect(must(states)).reshape(-1, channels)
        : (first ?? zeros([tail, channels], x.dtype, engine.device));
      if (saveState) {
        const fresh = Math.min(tokens, tail);
        saveState(concat([before.narrow(0, fresh, tail - fresh), x.narrow(0, tokens - fresh, fresh)]));
      }
      const all = pool || !engine.kernels ? concat([x, before]) : undefined;
      if (pool) op("index_copy_", pool, 0, states, must(all).indexSelect(must(tails)).reshape(-1, tail, channels));
      if (engine.kernels) return op("grpo_ma::convolve", x, before, filter.reshape(taps, channels), own, !!activation);
      const mixed = must(all).indexSelect(own).reshape(tokens, taps, channels).mul(filter).sum(1);
      return activation ? op(activation, mixed) : mixed;
    };
  };
}
