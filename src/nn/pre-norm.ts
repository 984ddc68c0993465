import { type Block, blockOf } from "./block.js";
import type { Modules } from "./modules.js";

/** The commonest shape of a block: h = x + attention(norm(x)), then h + mlp(norm(h)). */
export function preNormBlock(
  modules: Modules,
  { hiddenSize, normEps }: { hiddenSize: number; normEps: number },
  { attention, mlp }: { attention: Block; mlp: Block },
): Block {
  const inputNorm = modules.rmsNorm("input_layernorm", hiddenSize, normEps);
  const mlpNorm = modules.rmsNorm("post_attention_layernorm", hiddenSize, normEps);
  return blockOf([attention, mlp], 4 * hiddenSize, (pass, x) => {
    const h = x.add(attention.forward(pass, inputNorm(pass, x)));
    return h.add(mlp.forward(pass, mlpNorm(pass, h)));
  });
}
