import { type Tensor, tensor } from "../tensor/tensor.js";
import { planAttention } from "./attention.js";
import type { Block, Handoff } from "./block.js";
import { KvCache } from "./kv-cache.js";
import type { Layer, Modules } from "./modules.js";
import type { Pass } from "./pass.js";
import type { Rope } from "./rope.js";

export interface AttentionSizes {
  hiddenSize: number;
  heads: number;
  kvHeads: number;
  headDim: number;
}

export interface AttentionOptions {
  rope: Rope;
  qkvBias?: boolean;
  outputBias?: boolean;
  /** Declares the norm of each head's queries or keys, if they have one. */
  headNorm?(modules: Modules, name: string): Layer;
}

/** Each token attends to its own node and that node's ancestors. q is [T, H, head dimension]. */
function attendOverTree(pass: Pass, handoff: Handoff<KvCache>, q: Tensor, k: Tensor, v: Tensor): Tensor {
  const { engine, layout, sampling } = pass;
  const group = q.size(1) / k.size(1);
  const attend = pass.shared(`attention ${group}`, () =>
    planAttention(engine, layout.spans, group, sampling?.decoding ? sampling.cache.used : 0),
  );
  if (!sampling) return attend(q, k, v);
  const slots = pass.shared("slots", () => tensor(sampling.slots, "int64", engine.device));
  return attend(q, ...sampling.cache.storeOf(handoff).write(slots, sampling.cache.used, k, v));
}

/** Grouped-query attention with rotary positions. A node hands its keys and values to its children. */
export function selfAttention(modules: Modules, sizes: AttentionSizes, options: AttentionOptions): Block {
  const { hiddenSize, heads, kvHeads, headDim } = sizes;
  const { rope, qkvBias, outputBias, headNorm } = options;
  const qProj = modules.linear("q_proj", hiddenSize, heads * headDim, qkvBias);
  const kProj = modules.linear("k_proj", hiddenSize, kvHeads * headDim, qkvBias);
  const vProj = modules.linear("v_proj", hiddenSize, kvHeads * headDim, qkvBias);
  const oProj = modules.linear("o_proj", heads * headDim, hiddenSize, outputBias);
  const [qNorm, kNorm] = [headNorm?.(modules, "q_norm"), headNorm?.(modules, "k_norm")];
  const handoff: Handoff<KvCache> = { perToken: 2 * kvHeads * headDim, newStore: (engine) => new KvCache(engine) };
  return {
    handoffs: [handoff],
    activations: (heads + kvHeads) * headDim * (headNorm ? 3 : 2),
    forward(pass, x) {
      const byHead = (projection: Layer, norm?: Layer): Tensor => {
        const y = projection(pass, x).reshape(x.size(0), -1, headDim);
        return norm ? norm(pass, y) : y;
      };
      const [q, k] = [rope(pass, byHead(qProj, qNorm)), rope(pass, byHead(kProj, kNorm))];
      return oProj(pass, attendOverTree(pass, handoff, q, k, byHead(vProj)).reshape(x.size(0), -1));
    },
  };
}
