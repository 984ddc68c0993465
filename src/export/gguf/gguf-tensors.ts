/** A model's weights under llama.cpp's names and in its layout, with the adapter merged in. */
import type { Architecture } from "../../models/architecture.js";
import type { Decoder } from "../../models/decoder.js";
import { merged } from "../../nn/lora.js";
import { type Tensor, tensor } from "../../tensor/tensor.js";
import { UserError } from "../../util/errors.js";
import type { GgufFamily } from "./gguf-families.js";
import type { GgufTensor } from "./gguf-file.js";

const IN_BLOCK: Record<string, string> = {
  input_layernorm: "attn_norm",
  "self_attn.q_proj": "attn_q",
  "self_attn.k_proj": "attn_k",
  "self_attn.v_proj": "attn_v",
  "self_attn.o_proj": "attn_output",
  "self_attn.q_norm": "attn_q_norm",
  "self_attn.k_norm": "attn_k_norm",
  post_attention_layernorm: "ffn_norm",
  "mlp.gate_proj": "ffn_gate",
  "mlp.up_proj": "ffn_up",
  "mlp.down_proj": "ffn_down",
};

function ggufName(name: string, { embedding, head }: Architecture): string {
  if (name === embedding) return "token_embd.weight";
  if (name === head) return "output.weight";
  const [, block, module = "", kind] = name.match(/\.layers\.(\d+)\.(.+)\.(weight|bias)$/) ?? [];
  if (block === undefined && name.endsWith(".norm.weight")) return "output_norm.weight";
  if (IN_BLOCK[module]) return `blk.${block}.${IN_BLOCK[module]}.${kind}`;
  throw new UserError(`GGUF has no place for the weight ${name}. Export the model with --format safetensors.`);
}

/** Moves a head's rows i and i + headDim/2 next to each other. */
function interleaved(weight: Tensor, headDim: number): Tensor {
  return weight.reshape(weight.size(0) / headDim, 2, headDim / 2, -1).permute(0, 2, 1, 3);
}

export function ggufTensors(family: GgufFamily, architecture: Architecture, model: Decoder): GgufTensor[] {
  const constants = Object.entries(family.constants ?? {}).map(([name, values]) => ({
    name,
    shape: [values.length],
    make: () => tensor(values, "float32", "cpu"),
  }));
  const weights = Object.entries(model.weights).map(([source, weight]): GgufTensor => {
    const name = ggufName(source, architecture);
    const lora = source.endsWith(".weight") ? model.adapter?.layers[source.slice(0, -".weight".length)] : undefined;
    const make = (): Tensor => {
      const whole = lora ? merged(weight, lora) : weight;
      const headDim = /\.attn_[qk]\./.test(name) ? family.interleavedHeadDim : undefined;
      return headDim ? interleaved(whole, headDim) : whole;
    };
    return { name, shape: weight.shape, make };
  });
  return [...constants, ...weights];
}
