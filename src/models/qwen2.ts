import { decoderArchitecture, type Family } from "./architecture.js";

/** Qwen2 and Qwen2.5. */
export const qwen2: Family = (config, place) => ({
  ...decoderArchitecture({ max_position_embeddings: 32768, ...config }, place),
  biased: ["q_proj", "k_proj", "v_proj"],
});
