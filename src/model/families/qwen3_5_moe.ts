/** Qwen3.5 with routed experts in place of each MLP, and beside them one shared expert, which has a gate of its own. */
import { z } from "zod";
import { op } from "../../engine/tensor/tensor.js";
import { must } from "../../util/errors.js";
import { type JsonObject, jsonObject, validate } from "../../util/files.js";
import type { Family } from "../architecture.js";
import { blockOf } from "../nn/block.js";
import { gatedMlp } from "../nn/mlp.js";
import type { Experts } from "./qwen3.js";
import { qwen35Model, qwen35Text } from "./qwen3_5.js";
import { expertsOf, ROUTERS_AND_EXPERTS } from "./qwen3_moe.js";

const size = z.int().positive();
const ownConfig = z.object({
  num_experts: size.default(256),
  moe_intermediate_size: size.default(512),
  shared_expert_intermediate_size: size.default(512),
});

/** The language model's config, in which every layer is sparse and `intermediate_size` is the shared expert's. */
export function qwen35MoeConfig(config: JsonObject, place: string): JsonObject {
  const own = validate(ownConfig, config, place);
  const always = { norm_topk_prob: true, decoder_sparse_step: 1, mlp_only_layers: null };
  return {
    num_key_value_heads: 2,
    ...config,
    ...own,
    ...always,
    intermediate_size: own.shared_expert_intermediate_size,
  };
}

/** routed(x) + sigmoid(gate(x)) · shared(x) */
function withSharedExpert(config: JsonObject, place: string): Experts {
  const routedExperts = expertsOf(config, place);
  return (modules, c, index) => {
    const routed = must(routedExperts(modules, c, index));
    const shared = gatedMlp(modules.at("shared_expert"), c);
    const gate = modules.linear("shared_expert_gate", c.hiddenSize, 1);
    const forward: typeof routed.forward = (pass, x, onto) =>
      op("addcmul", routed.forward(pass, x, onto), op("sigmoid", gate(pass, x)), shared.forward(pass, x));
    return blockOf([routed, shared], { kernels: c.hiddenSize, stock: c.hiddenSize }, forward);
  };
}

const WITH_EXPERTS = { onRequest: ROUTERS_AND_EXPERTS, stacksExperts: true };

export const qwen3_5_moe_text: Family = (config, place) => {
  const text = qwen35MoeConfig(config, place);
  return { ...qwen35Text(text, place, withSharedExpert(text, place)), ...WITH_EXPERTS };
};

export const qwen3_5_moe: Family = (config, place, context = {}) => {
  const text = qwen35MoeConfig(validate(z.object({ text_config: jsonObject }), config, place).text_config, place);
  return {
    ...qwen35Model({ ...config, text_config: text }, place, context, withSharedExpert(text, place)),
    ...WITH_EXPERTS,
  };
};
