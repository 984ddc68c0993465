/** Qwen3.5, whose gated delta rules llama.cpp files under its names for state-space layers. */
import { concat, type Tensor } from "../../engine/tensor/tensor.js";
import { range } from "../../util/numbers.js";
import { type Describe, decoder, periodOf, ropeOf, unsupported } from "./gguf-decoder.js";
import { list, u32 } from "./gguf-file.js";

const MODULES = {
  post_attention_layernorm: "post_attention_norm",
  "linear_attn.in_proj_qkv": "attn_qkv",
  "linear_attn.in_proj_z": "attn_gate",
  "linear_attn.in_proj_a": "ssm_alpha",
  "linear_attn.in_proj_b": "ssm_beta",
  "linear_attn.conv1d": "ssm_conv1d",
  "linear_attn.norm": "ssm_norm",
  "linear_attn.out_proj": "ssm_out",
  "linear_attn.A_log": "ssm_a",
  "linear_attn.dt_bias": "ssm_dt.bias",
};

export const qwen35: Describe = (config, architecture) => {
  const c = { num_key_value_heads: 4, head_dim: 256, partial_rotary_factor: 0.25, ...config } as typeof config;
  const [keyHeads, valueHeads] = [Number(c.linear_num_key_heads ?? 16), Number(c.linear_num_value_heads ?? 32)];
  const size = Number(c.linear_key_head_dim ?? 128);
  if (size !== (c.linear_value_head_dim ?? 128)) unsupported("delta rules whose keys and values differ in size");
  const kinds = c.layer_types as string[] | undefined;
  const full = kinds?.map((kind) => kind === "full_attention");
  const sections = (ropeOf(c).mrope_section ?? [11, 11, 10]) as number[];
  const keys = {
    full_attention_interval: u32(full ? periodOf(full, "attention layers") : Number(c.full_attention_interval ?? 4)),
    "rope.dimension_sections": list(
      "INT32",
      range(4).map((axis) => sections[axis] ?? 0),
    ),
    "ssm.conv_kernel": u32(Number(c.linear_conv_kernel_dim ?? 4)),
    "ssm.state_size": u32(size),
    "ssm.group_count": u32(keyHeads),
    "ssm.time_step_rank": u32(valueHeads),
    "ssm.inner_size": u32(size * valueHeads),
  };

  /** Transformers keeps the value heads of a key head together. llama.cpp takes one of each key head's in turn. */
  const inTurn = (weight: Tensor, rows = 1): Tensor =>
    weight
      .reshape(rows, keyHeads, valueHeads / keyHeads, -1)
      .permute(0, 2, 1, 3)
      .reshape(-1);

  function adjust(name: string, weight: Tensor): Tensor {
    if (/attn_qkv|ssm_conv1d/.test(name)) {
      const values = 2 * keyHeads * size;
      return concat([weight.narrow(0, 0, values).reshape(-1), inTurn(weight.narrow(0, values, valueHeads * size))]);
    }
    if (name.endsWith("ssm_a")) return inTurn(weight.exp().mul(-1));
    if (/attn_gate|ssm_(alpha|beta|dt)/.test(name)) return inTurn(weight);
    if (name.includes("ssm_out")) return inTurn(weight, weight.size(0));
    return /(?<!ssm)_norm\./.test(name) ? weight.add(1) : weight;
  }
  return { ...decoder("qwen35", c, architecture, keys), modules: MODULES, adjust };
};
