/** Qwen3-MoE: Qwen3's attention, with routed experts in place of most or all MLPs. */
import { z } from "zod";
import { type JsonObject, validate } from "../../util/files.js";
import { type Family, textConfig } from "../architecture.js";
import { routedExperts } from "../nn/experts.js";
import { type Experts, qwen3Decoder } from "./qwen3.js";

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

/**
 * Routers and experts get LoRA only on request. At the default rank, LoRA on the experts of Qwen3-30B-A3B would be 3.3
 * billion numbers.
 */
export const ROUTERS_AND_EXPERTS = /\.mlp\.(gate$|experts\.)/;

/** Reads a config's mixture of experts. `defaults` are a family's, where they differ from Qwen3-MoE's. */
export function expertsOf(config: JsonObject, place: string, defaults: JsonObject = {}): Experts {
  const num_experts = config.num_local_experts ?? defaults.num_experts;
  const e = validate(expertConfig, { ...defaults, num_experts, ...config }, place);
  const sizes = {
    intermediateSize: e.moe_intermediate_size,
    experts: e.num_experts,
    active: e.num_experts_per_tok,
    normalises: e.norm_topk_prob,
  };
  const isSparse = (index: number): boolean =>
    e.num_experts > 0 && (index + 1) % e.decoder_sparse_step === 0 && !e.mlp_only_layers?.includes(index);
  return (modules, { hiddenSize }, index) =>
    isSparse(index) ? routedExperts(modules, { ...sizes, hiddenSize }) : undefined;
}

export const qwen3_moe: Family = (config, place) => {
  const c = textConfig({ max_position_embeddings: 32768, num_key_value_heads: 4, ...config }, place);
  return {
    ...qwen3Decoder(c, "model", { hasBias: Boolean(config.attention_bias), experts: expertsOf(config, place) }),
    onRequest: ROUTERS_AND_EXPERTS,
  };
};
