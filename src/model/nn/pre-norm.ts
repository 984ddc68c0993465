import { op } from "../../engine/tensor/tensor.js";
import { type Block, blockOf, savedByNorms } from "./block.js";
import type { Modules } from "./modules.js";

/** The commonest shape of a block: h = x + attention(norm(x)), then h + mlp(norm(h)). `gain` scales both additions. */
export function preNormBlock(
  modules: Modules,
  { hiddenSize, normEps }: { hiddenSize: number; normEps: number },
  { attention, mlp }: { attention: Block; mlp: Block },
  gain = 1,
): Block {
  const inputNorm = modules.rmsNorm("input_layernorm", hiddenSize, normEps);
  const mlpNorm = modules.rmsNorm("post_attention_layernorm", hiddenSize, normEps);
  return blockOf([attention, mlp], savedByNorms(2 * hiddenSize), (pass, x) => {
    const h = op("add.Tensor", x, attention.forward(pass, inputNorm(pass, x)), gain);
    return op("add.Tensor", h, mlp.forward(pass, mlpNorm(pass, h)), gain);
  });
}
