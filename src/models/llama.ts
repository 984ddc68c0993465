import { ATTENTION_PROJECTIONS, decoderArchitecture, type Family } from "./architecture.js";

/** Llama 3, SmolLM2 and their kin. */
export const llama: Family = (config, place) => ({
  ...decoderArchitecture(config, place),
  biased: [
    ...(config.attention_bias ? ATTENTION_PROJECTIONS : []),
    ...(config.mlp_bias ? ["gate_proj", "up_proj", "down_proj"] : []),
  ],
});
