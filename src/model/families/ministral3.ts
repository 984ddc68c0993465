/**
 * Ministral 3: Mistral's block, with queries that grow with their position. It is published inside `mistral3`, beside a
 * vision tower that we do not run, and so is Mistral Small 3.1.
 */
import { z } from "zod";
import type { Tensor } from "../../engine/tensor/tensor.js";
import { type JsonObject, validate } from "../../util/files.js";
import { type Architecture, type Family, LLAVA_PREFIXES, nestedText, renaming } from "../architecture.js";
import type { PassInput } from "../nn/pass.js";
import { ropeParameters } from "../rope-config.js";
import { mistralDecoder } from "./mistral.js";

export const MINISTRAL_DEFAULTS = {
  head_dim: 128,
  num_key_value_heads: 8,
  max_position_embeddings: 262144,
  rms_norm_eps: 1e-5,
  sliding_window: null,
  rope_parameters: {
    rope_type: "yarn",
    rope_theta: 1e6,
    factor: 16,
    original_max_position_embeddings: 16384,
    mscale: 1,
    mscale_all_dim: 1,
    llama_4_scaling_beta: 0.1,
  },
};

const growth = z.object({ llama_4_scaling_beta: z.number(), original_max_position_embeddings: z.int().positive() });

/** Llama 4's factor on a query: 1 + β·ln(1 + the number of whole original contexts before it). */
function queryScale(config: JsonObject, place: string): PassInput<Tensor> {
  const own = validate(growth, ropeParameters(config, place), place);
  const scaleAt = (position: number): number =>
    1 + own.llama_4_scaling_beta * Math.log1p(Math.floor(position / own.original_max_position_embeddings));
  return {
    key: "query scale",
    stage({ engine, layout: { positions } }, upload) {
      const scales = upload.float32(positions.map(scaleAt), [positions.length, 1, 1]);
      return () => scales().to(engine.dtype);
    },
  };
}

function ministralDecoder(stored: JsonObject, place: string, prefix: string): Architecture {
  const config = { ...MINISTRAL_DEFAULTS, ...stored };
  return mistralDecoder(config, place, prefix, queryScale(config, place));
}

export const ministral3: Family = (config, place) => ministralDecoder(config, place, "model");

const outer = z.object({
  text_config: z.looseObject({
    model_type: z.enum(["ministral3", "mistral"], "only ministral3 and mistral are supported").default("mistral"),
  }),
});

export const mistral3: Family = (config, place) => {
  const { text_config } = validate(outer, config, place);
  const text = nestedText({ tie_word_embeddings: text_config.tie_word_embeddings ?? true, ...config }, text_config);
  const decoder = text_config.model_type === "ministral3" ? ministralDecoder : mistralDecoder;
  return {
    ...decoder(text, place, "model.language_model"),
    ...renaming(LLAVA_PREFIXES),
    unused: /^(model\.)?(vision_tower|multi_modal_projector)\./,
  };
};
