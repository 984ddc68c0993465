import { concat, op, ops, type Tensor } from "../../../engine/tensor/tensor.js";
import { must } from "../../../util/errors.js";
import type { AttentionPattern, Block, Sublayer } from "../block.js";
import type { CacheState } from "../cache.js";
import type { Rotate } from "../layers.js";
import type { Layer, Modules } from "../modules.js";
import type { Frame, Pass, PassInput } from "../pass.js";
import type { Rope } from "../rope.js";
import { type Attend, type AttentionPlan, type AttentionShape, kernelAttention, seesAhead } from "./attend.js";
import { flashAttention } from "./flash-attention.js";
import { plainAttention } from "./plain-attention.js";

export interface AttentionSizes {
  hiddenSize: number;
  heads: number;
  kvHeads: number;
  headDim: number;
}

export interface AttentionOptions extends AttentionPattern, Pick<AttentionShape, "scale"> {
  /** Absent in a layer that has no position embedding. */
  rope?: Rope;
  qkvBias?: boolean;
  outputBias?: boolean;
  /** The name of the one layer that gives queries, keys and values, if they do not have one each. */
  packed?: string;
  /** Whether each query head is followed by a gate, whose sigmoid multiplies that head's output. */
  gated?: boolean;
  /** Declares the norm of each head's queries or keys, if they have one. */
  headNorm?(modules: Modules, name: "q_norm" | "k_norm"): Layer;
  /** A factor on each token's queries, [T, 1, 1]. */
  queryScale?: PassInput<Tensor>;
  /** The name of the output layer, if it is not `o_proj`. */
  output?: string;
}

/** Flash attention has no mask in which some tokens see ahead, so passes with such tokens go without it. */
function attentionFor({ engine, layout }: Frame, attentionPattern: AttentionPattern): AttentionPlan {
  if (engine.kernels) return kernelAttention;
  return engine.flash && !seesAhead(layout, attentionPattern) ? flashAttention : plainAttention;
}

/**
 * The pass input for attention over a tree, in which a token sees its own node and its ancestors. `slots` are where a
 * sampler stores new keys.
 */
function treeAttention(shape: AttentionShape): PassInput<{ attend: Attend; slots?: Tensor; readsPages: boolean }> {
  return {
    key: `attention ${JSON.stringify(shape)}`,
    stage(frame, upload) {
      const plan = attentionFor(frame, shape);
      const attend = plan(frame, upload, shape);
      const slots = frame.sampling && upload.indices(frame.sampling.slots);
      const readsPages = plan === flashAttention && frame.engine.flash === "pages";
      return () => ({ attend: attend(), slots: slots?.(), readsPages });
    },
  };
}

/**
 * Applies RoPE to queries and keys. With `together` they are rotated as one tensor, for where a call costs more than
 * its arithmetic.
 */
export function rotated(rotate: Rotate, q: Tensor, k: Tensor, together: boolean): Tensor[] {
  if (!together) return [rotate(q), rotate(k)];
  return ops("split_with_sizes", rotate(concat([q, k], 1)), [q.size(1), k.size(1)], 1);
}

/** Attention without its linear layers. Every tensor is [T, heads, head dimension]. */
export interface AttentionCore extends Pick<Block, "cacheStates" | "inputs" | "attentionPattern"> {
  /** Attends to the pass's own keys and values and to the earlier ones, and keeps its own for the tokens that follow. */
  attend(pass: Pass, q: Tensor, k: Tensor, v: Tensor): Tensor;
  /** Does the same in a sampler, for keys and values that lie side by side as [T, 2 × heads, …], with one copy. */
  attendJoined(pass: Pass, q: Tensor, joined: Tensor): Tensor;
  /**
   * Attends to the keys and values that `attend` was given earlier in the pass. A sampler has them in its cache, and a
   * training pass must give them again as `own`.
   */
  attendAgain(pass: Pass, q: Tensor, own: readonly Tensor[]): Tensor;
}

export function attentionCore(shape: AttentionShape, headDim: number): AttentionCore {
  const { kvHeads, window, wholeViews } = shape;
  const keys: CacheState = { per: "token", shape: [kvHeads, headDim] };
  const values = { ...keys };
  const tree = treeAttention(shape);

  function withEarlier(pass: Pass, cacheState: CacheState, own: Tensor | undefined): Tensor {
    const { cache, lineage } = pass;
    if (cache) return pass.input(tree).readsPages ? cache.pages(cacheState) : cache.pool(cacheState);
    const inherited = lineage.inherited?.get(cacheState);
    return inherited ? concat([must(own), ...inherited]) : must(own);
  }

  function keep(pass: Pass, cacheState: CacheState, own: Tensor): Tensor {
    if (pass.cache) op("index_copy_", pass.cache.pool(cacheState), 0, pass.input(tree).slots, own);
    else pass.lineage.saveState?.(cacheState, own);
    return withEarlier(pass, cacheState, own);
  }

  const attendAgain: AttentionCore["attendAgain"] = (pass, q, [k, v]) =>
    pass.input(tree).attend(q, withEarlier(pass, keys, k), withEarlier(pass, values, v));

  return {
    cacheStates: [keys, values],
    inputs: [tree],
    attentionPattern: window || wholeViews ? { window, wholeViews } : undefined,
    attend: (pass, q, k, v) => pass.input(tree).attend(q, keep(pass, keys, k), keep(pass, values, v)),
    attendJoined(pass, q, joined) {
      const pool = must(pass.cache).keysAndValues(keys);
      op("index_copy_", pool, 0, pass.input(tree).slots, joined.reshape(-1, 2, kvHeads, headDim));
      return attendAgain(pass, q, []);
    },
    attendAgain,
  };
}

/** Grouped-query attention with rotary positions. A node hands its keys and values to its children. */
export function selfAttention(modules: Modules, sizes: AttentionSizes, options: AttentionOptions): Sublayer {
  const { hiddenSize, heads, kvHeads, headDim } = sizes;
  const { rope, qkvBias, outputBias, packed, gated, headNorm, queryScale, scale, window, wholeViews } = options;
  const outputs = { q_proj: (gated ? 2 : 1) * heads * headDim, k_proj: kvHeads * headDim, v_proj: kvHeads * headDim };
  const qkvProj = packed
    ? modules.packedLinear(packed, hiddenSize, Object.values(outputs), headDim)
    : modules.linearGroup(hiddenSize, outputs, { hasBias: qkvBias, headDim });
  const oProj = modules.linear(options.output ?? "o_proj", heads * headDim, hiddenSize, outputBias);
  const [qNorm, kNorm] = [headNorm?.(modules, "q_norm"), headNorm?.(modules, "k_norm")];
  const core = attentionCore({ heads, kvHeads, scale, window, wholeViews }, headDim);
  const saved = ((heads + kvHeads) * (headNorm ? 3 : 2) + (gated ? 3 * heads : 0)) * headDim;

  function attend(pass: Pass, q: Tensor, k: Tensor, v: Tensor): Tensor {
    const rotate: Rotate = rope ? pass.input(rope) : (x) => x;
    const scaled = (query: Tensor): Tensor => (queryScale ? query.mul(pass.input(queryScale)) : query);
    if (!pass.fused || !pass.cache) return core.attend(pass, scaled(rotate(q)), rotate(k), v);
    // A sampler on stock operators joins all three, so that one rotation and one copy into the cache serve them.
    const all = rotate(concat([q, k, v], 1), heads + kvHeads);
    const [query, joined] = ops("split_with_sizes", all, [heads, 2 * kvHeads], 1) as [Tensor, Tensor];
    return core.attendJoined(pass, scaled(query), joined);
  }

  return {
    cacheStates: core.cacheStates,
    inputs: [rope ?? [], queryScale ?? [], core.inputs].flat(),
    activations: { kernels: saved, stock: 1.5 * saved },
    attentionPattern: core.attentionPattern,
    forward(pass, x, onto) {
      const [queries, k, v] = qkvProj(pass, x) as [Tensor, Tensor, Tensor];
      const everyOther = (first: number): Tensor => op("slice.Tensor", queries, 1, first, null, 2);
      const q = gated ? everyOther(0) : queries;
      const mixed = attend(pass, qNorm?.(pass, q) ?? q, kNorm?.(pass, k) ?? k, v);
      return oProj(pass, (gated ? mixed.mul(op("sigmoid", everyOther(1))) : mixed).reshape(x.size(0), -1), onto);
    },
  };
}
