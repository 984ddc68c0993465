import { ATTENTION_PROJECTIONS, decoderArchitecture, type Family } from "./architecture.js";

export const qwen3: Family = (config, place) => ({
  ...decoderArchitecture({ max_position_embeddings: 32768, head_dim: 128, ...config }, place),
  biased: config.attention_bias ? ATTENTION_PROJECTIONS : [],
  headNorms: true,
});
