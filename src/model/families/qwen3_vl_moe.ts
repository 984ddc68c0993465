/** Qwen3-VL with Qwen3-MoE's routed experts in place of its MLPs. */
import { z } from "zod";
import { jsonObject, validate } from "../../util/files.js";
import type { Family } from "../architecture.js";
import { expertsOf, ROUTERS_AND_EXPERTS } from "./qwen3_moe.js";
import { qwen3VlModel } from "./qwen3_vl.js";

export const VL_EXPERT_DEFAULTS = { num_experts: 60, num_experts_per_tok: 4, moe_intermediate_size: 1408 };

export const qwen3_vl_moe: Family = (config, place, context = {}) => {
  const { text_config } = validate(z.object({ text_config: jsonObject }), config, place);
  // Transformers always scales a token's routing weights to add up to 1 here, whatever the config says.
  const experts = expertsOf({ ...text_config, norm_topk_prob: true }, place, VL_EXPERT_DEFAULTS);
  return {
    ...qwen3VlModel(config, place, context, { defaults: { num_key_value_heads: 16 }, experts }),
    onRequest: ROUTERS_AND_EXPERTS,
    stacksExperts: true,
  };
};
