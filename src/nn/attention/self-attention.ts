import type { Engine } from "../../runtime/engine.js";
import { op, type Tensor } from "../../tensor/tensor.js";
import type { Block, Handoff } from "../block.js";
import type { Layer, Modules } from "../modules.js";
import type { PassInput } from "../pass.js";
import type { Rope } from "../rope.js";
import type { Attend, AttentionPlan, AttentionShape } from "./attend.js";
import { flashAttention } from "./flash-attention.js";
import { kernelAttention } from "./kernel-attention.js";
import { plainAttention } from "./plain-attention.js";

export interface AttentionSizes extends AttentionShape {
  hiddenSize: number;
  headDim: number;
}

export interface AttentionOptions {
  rope: Rope;
  qkvBias?: boolean;
  outputBias?: boolean;
  /** Declares the norm of each head's queries or keys, if they have one. */
  headNorm?(modules: Modules, name: string): Layer;
}

export function attentionFor({ kernels, flash }: Engine): AttentionPlan {
  return kernels ? kernelAttention : flash ? flashAttention : plainAttention;
}

/** Attention in which each token sees its own node and that node's ancestors, and the slots for a sampler's new keys. */
function overTree({ heads, kvHeads }: AttentionShape): PassInput<{ attend: Attend; slots?: Tensor }> {
  return {
    key: `attention ${heads} ${kvHeads}`,
    stage(frame, upload) {
      const attend = attentionFor(frame.engine)(frame, upload, { heads, kvHeads });
      const slots = frame.sampling && upload.indices(frame.sampling.slots);
      return () => ({ attend: attend(), slots: slots?.() });
    },
  };
}

/** Grouped-query attention with rotary positions. A node hands its keys and values to its children. */
export function selfAttention(modules: Modules, sizes: AttentionSizes, options: AttentionOptions): Block {
  const { hiddenSize, heads, kvHeads, headDim } = sizes;
  const { rope, qkvBias, outputBias, headNorm } = options;
  const outputs = { q_proj: heads * headDim, k_proj: kvHeads * headDim, v_proj: kvHeads * headDim };
  const qkvProj = modules.linearGroup(hiddenSize, outputs, { hasBias: qkvBias, headDim });
  const oProj = modules.linear("o_proj", heads * headDim, hiddenSize, outputBias);
  const [qNorm, kNorm] = [headNorm?.(modules, "q_norm"), headNorm?.(modules, "k_norm")];
  const keys: Handoff = { per: "token", shape: [kvHeads, headDim] };
  const values = { ...keys };
  const tree = overTree(sizes);
  return {
    handoffs: [keys, values],
    inputs: [rope, tree],
    activations: (heads + kvHeads) * headDim * (headNorm ? 3 : 2),
    forward(pass, x) {
      const { cache, engine } = pass;
      const [rotate, { attend, slots }] = [pass.input(rope), pass.input(tree)];
      const withEarlier = (handoff: Handoff, own: Tensor): Tensor => {
        if (!cache) return own;
        const pool = op("index_copy_", cache.pool(handoff), 0, slots, own);
        return engine.flash === "pages" ? cache.pages(handoff) : pool;
      };
      const [q, k, v] = qkvProj(pass, x) as [Tensor, Tensor, Tensor];
      const [query, key] = [rotate(qNorm?.(pass, q) ?? q), rotate(kNorm?.(pass, k) ?? k)];
      return oProj(pass, attend(query, withEarlier(keys, key), withEarlier(values, v)).reshape(x.size(0), -1));
    },
  };
}
