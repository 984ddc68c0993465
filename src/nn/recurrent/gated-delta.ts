/** A gated delta-rule layer: a short causal convolution, then linear attention with a state of fixed size. */
import { scope } from "../../tensor/scope.js";
import { concat, op, ops, type Tensor, zeros } from "../../tensor/tensor.js";
import type { Upload } from "../../tensor/upload.js";
import { must } from "../../util/errors.js";
import { range } from "../../util/numbers.js";
import { placed } from "../attention/attend.js";
import type { Handoff, Sublayer } from "../block.js";
import { swiglu } from "../layers.js";
import type { Modules } from "../modules.js";
import { SCRATCH_STATE } from "../pages.js";
import type { Frame, PassInput } from "../pass.js";
import { type Carried, chunked, type DeltaRule, stepwise } from "./delta-rule.js";
import { CHUNK, history, parentsOf } from "./lineage.js";

export interface DeltaSizes {
  hiddenSize: number;
  normEps: number;
  keyHeads: number;
  valueHeads: number;
  keyDim: number;
  valueDim: number;
  /** How many tokens the convolution reads. */
  taps: number;
}

const L2_EPS = 1e-6;

/** From [T, C], each token with those before it, as [T, taps, C]. */
type Recall = (x: Tensor, carried: Carried) => Tensor;

function recalling({ engine, layout, sampling }: Frame, parents: number[], taps: number, upload: Upload): () => Recall {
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
    return (x, { pool, first, handOn }) => {
      const channels = x.size(1);
      const before = pool
        ? pool.indexSelect(must(states)).reshape(-1, channels)
        : (first ?? zeros([tail, channels], x.dtype, engine.device));
      const all = concat([x, before]);
      if (pool) op("index_copy_", pool, 0, states, all.indexSelect(must(tails)).reshape(-1, tail, channels));
      handOn?.(concat([before, x]).narrow(0, tokens, tail).on(engine.device, x.dtype, true));
      return all.indexSelect(own).reshape(tokens, taps, channels);
    };
  };
}

function downTree(taps: number): PassInput<{ recall: Recall; rule: DeltaRule }> {
  return {
    key: `delta rule ${taps}`,
    stage(frame, upload) {
      const { layout, sampling } = frame;
      const parents = parentsOf(layout, sampling !== undefined);
      const recall = recalling(frame, parents, taps, upload);
      const rule = sampling?.decoding ? stepwise(frame, sampling, upload) : chunked(frame, parents, upload);
      return () => ({ recall: recall(), rule: rule() });
    },
  };
}

/** A node hands its children its last state, and the convolution's last inputs. */
export function gatedDeltaNet(modules: Modules, sizes: DeltaSizes): Sublayer {
  const { hiddenSize, normEps, keyHeads, valueHeads: heads, keyDim, valueDim, taps } = sizes;
  const [keysSize, valuesSize] = [2 * keyHeads * keyDim, heads * valueDim];
  const channels = keysSize + valuesSize;
  const inProj = modules.linearGroup(hiddenSize, {
    in_proj_qkv: channels,
    in_proj_z: valuesSize,
    in_proj_b: heads,
    in_proj_a: heads,
  });
  const outProj = modules.linear("out_proj", valuesSize, hiddenSize);
  const filter = modules.weight("conv1d.weight", [channels, 1, taps]);
  const [logRate, stepBias] = [modules.weight("A_log", [heads]), modules.weight("dt_bias", [heads])];
  const norm = modules.rmsNorm("norm", valueDim, normEps);
  const state: Handoff = { per: "branch", shape: [heads, keyDim, valueDim], dtype: "float32" };
  const lastInputs: Handoff = { per: "branch", shape: [taps - 1, channels] };
  const tree = downTree(taps);

  /** Queries and keys of length 1, a copy for each value head. The queries are also divided by √keyDim. */
  function queriesAndKeys(both: Tensor): { q: Tensor; k: Tensor } {
    const normed = op("rms_norm", both.reshape(-1, 2 * keyHeads, 1, keyDim), [keyDim], null, L2_EPS / keyDim);
    const copies =
      heads === keyHeads
        ? normed
        : op("expand", normed, [-1, -1, heads / keyHeads, -1]).reshape(-1, 2 * heads, 1, keyDim);
    const [q, k] = ops("split_with_sizes", copies, [heads, heads], 1) as [Tensor, Tensor];
    return { q: q.div(keyDim), k: k.div(Math.sqrt(keyDim)) };
  }

  const inChunks = 8 * keyDim + 6 * valueDim + 6 * CHUNK + (2 * keyDim * valueDim) / CHUNK;
  return {
    handoffs: [state, lastInputs],
    inputs: [tree],
    activations: (taps + 3) * channels + 4 * valuesSize + heads * inChunks,
    forward(pass, x, onto) {
      const { cache, engine, lineage } = pass;
      const carried = (handoff: Handoff): Carried => ({
        pool: cache?.pool(handoff),
        first: lineage.inherited?.get(handoff)?.[0],
        handOn: lineage.handOn && ((tensor) => lineage.handOn?.(handoff, tensor)),
      });
      const { recall, rule } = pass.input(tree);
      const [qkv, gate, b, a] = inProj(pass, x) as [Tensor, Tensor, Tensor, Tensor];
      const inputs = scope(() => {
        const weights = filter(pass).to("float32").permute(1, 2, 0);
        const mixed = op("silu", recall(qkv, carried(lastInputs)).mul(weights).sum(1));
        const [both, v] = ops("split_with_sizes", mixed, [keysSize, valuesSize], 1) as [Tensor, Tensor];
        const steps = op("softplus", a.to("float32").add(stepBias(pass)));
        return {
          ...queriesAndKeys(both),
          v: v.reshape(-1, heads, 1, valueDim),
          g: steps.mul(logRate(pass).to("float32").exp().mul(-1)).reshape(-1, heads, 1, 1),
          beta: op("sigmoid", b.to("float32")).reshape(-1, heads, 1, 1),
        };
      });
      const read = scope(() => rule(inputs, carried(state))).to(x.dtype);
      const normed = norm(pass, read.reshape(-1, valueDim)).reshape(-1, valuesSize);
      return outProj(pass, swiglu(engine, gate, normed), onto);
    },
  };
}
