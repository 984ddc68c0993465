/** A model's weights under llama.cpp's names and in its layout, with the adapter merged in. */

import { concat, type Tensor, tensor } from "../../engine/tensor/tensor.js";
import type { Decoder } from "../../model/decoder.js";
import { must } from "../../util/errors.js";
import { range } from "../../util/numbers.js";
import { type GgufFamily, unsupported } from "./gguf-decoder.js";
import type { GgufTensor } from "./gguf-file.js";

/** llama.cpp's name for each module of a block. A module with several names holds their rows one after the other. */
const IN_BLOCK: Record<string, string | string[]> = {
  input_layernorm: "attn_norm",
  "self_attn.q_proj": "attn_q",
  "self_attn.k_proj": "attn_k",
  "self_attn.v_proj": "attn_v",
  "self_attn.qkv_proj": "attn_qkv",
  "self_attn.o_proj": "attn_output",
  "self_attn.q_norm": "attn_q_norm",
  "self_attn.k_norm": "attn_k_norm",
  post_attention_layernorm: "ffn_norm",
  "mlp.gate_proj": "ffn_gate",
  "mlp.up_proj": "ffn_up",
  "mlp.gate_up_proj": "ffn_up",
  "mlp.down_proj": "ffn_down",
  "shared_mlp.input_linear": ["ffn_gate", "ffn_up"],
  "shared_mlp.output_linear": "ffn_down",
  "mlp.gate": "ffn_gate_inp",
  "mlp.shared_expert_gate": "ffn_gate_inp_shexp",
  "mlp.shared_expert.gate_proj": "ffn_gate_shexp",
  "mlp.shared_expert.up_proj": "ffn_up_shexp",
  "mlp.shared_expert.down_proj": "ffn_down_shexp",
  "mlp.experts.0.gate_proj": "ffn_gate_exps",
  "mlp.experts.0.up_proj": "ffn_up_exps",
  "mlp.experts.0.down_proj": "ffn_down_exps",
};

function ggufNames(name: string, family: GgufFamily, { architecture }: Decoder): string[] {
  if (name === architecture.embedding) return ["token_embd.weight"];
  if (name === architecture.head) return ["output.weight"];
  // The vision tower is left out. Experts are written as one stack, under the first expert's entry.
  if (architecture.vision?.modules.shapes.has(name) || /\.experts\.[1-9]/.test(name)) return [];
  const [, block, module = "", kind = ""] = name.match(/\.layers\.(\d+)\.(.+?)(\.weight|\.bias)?$/) ?? [];
  if (block === undefined) {
    const outer: Record<string, string> = { norm: "output_norm", ...family.outer };
    return [`${outer[must(name.split(".").at(-2))] ?? unsupported(`the weight ${name}`)}.weight`];
  }
  const names = family.modules?.[module] ?? IN_BLOCK[module] ?? unsupported(`the weight ${name}`);
  return [names].flat().map((own) => `blk.${block}.${own}${kind}`);
}

export function ggufTensors(family: GgufFamily, model: Decoder): GgufTensor[] {
  const trained = (source: string): Tensor => model.merged(source).to("float32");
  const constants = Object.entries(family.constants ?? {}).map(([name, values]) => ({
    name,
    shape: [values.length],
    make: () => tensor(values, "float32", "cpu"),
  }));
  const weights = Object.entries(model.weights).flatMap(([source, { shape }]) =>
    ggufNames(source, family, model).map((name, part, parts): GgufTensor => {
      if (source.includes(".experts.0.")) {
        const experts = range(Number(family.keys.expert_count?.value)).map((i) =>
          source.replace(".experts.0.", `.experts.${i}.`),
        );
        return {
          name,
          shape: [experts.length, ...shape],
          make: () => concat(experts.map(trained)),
        };
      }
      const rows = must(shape[0]) / parts.length;
      const make = (): Tensor => {
        const weight = model.merged(source).narrow(0, part * rows, rows);
        return family.adjust?.(name, weight.to("float32")) ?? weight;
      };
      // A convolution's middle axis is of size 1, and llama.cpp has none.
      return {
        name,
        shape: [rows, ...shape.slice(1).slice(-1)],
        needsFloat32: /ffn_gate_inp|conv1d|shortconv\.conv/.test(name),
        make,
      };
    }),
  );
  return [...constants, ...weights];
}
