/** Qwen3-MoE: Qwen3's attention, with routed experts in place of most or all MLPs. */
import { z } from "zod";
import { validate } from "../../util/files.js";
import { type Family, textConfig } from "../architecture.js";
import { routedExperts } from "../nn/experts.js";
import { qwen3Decoder } from "./qwen3.js";

const size = z.int().positive();
const expertConfig = z
  .object({
    num_experts: z.int().min(0).max(1024).default(128),
    num_experts_per_tok: size.default(8),
    moe_intermediate_size: size.default(768),
    norm_topk_prob: z.boolean().default(false),
    decoder_sparse_step: size.default(1),
    mlp_only_layers: z.array(z.int()).nullish(),
  })
  .refine(
    (e) => e.num_experts === 0 || e.num_experts_per_tok <= e.num_experts,
    "num_experts_per_tok is over num_experts",
  );

export const qwen3_moe: Family = (config, place) => {
  const c = textConfig({ max_position_embeddings: 32768, num_key_value_heads: 4, ...config }, place);
  const e = validate(expertConfig, { num_experts: config.num_local_experts, ...config }, place);
  const sizes = {
    hiddenSize: c.hiddenSize,
    intermediateSize: e.moe_intermediate_size,
    experts: e.num_experts,
    active: e.num_experts_per_tok,
    normalises: e.norm_topk_prob,
  };
  const isSparse = (index: number): boolean =>
    e.num_experts > 0 && (index + 1) % e.decoder_sparse_step === 0 && !e.mlp_only_layers?.includes(index);
  return {
    ...qwen3Decoder(c, "model", {
      hasBias: Boolean(config.attention_bias),
      experts: (modules, index) => (isSparse(index) ? routedExperts(modules, sizes) : undefined),
    }),
    // At the default rank, LoRA on the experts of Qwen3-30B-A3B would be 3.3 billion numbers.
    onRequest: /\.mlp\.(gate$|experts\.)/,
  };
};
