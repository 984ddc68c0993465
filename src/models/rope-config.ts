import { z } from "zod";
import { UserError } from "../util/errors.js";
import { type JsonObject, jsonObject, validate } from "../util/files.js";
import { range } from "../util/numbers.js";

const positive = z.number().positive();
const base = z.object({
  rope_theta: positive.default(10000),
  partial_rotary_factor: z.literal(1, "only 1 is supported").nullish(),
});
const llama3 = z.object({
  factor: positive,
  low_freq_factor: positive,
  high_freq_factor: positive,
  original_max_position_embeddings: positive,
});

/** The angle that each pair of a head turns by for each position. */
export function ropeFrequencies(config: JsonObject, headDim: number, place: string): number[] {
  // Transformers 4 writes rope_theta and rope_scaling; 5 joins them in rope_parameters.
  const nested = validate(jsonObject, config.rope_scaling ?? config.rope_parameters ?? {}, place);
  const parameters = { ...config, ...nested };
  const theta = validate(base, parameters, place).rope_theta;
  // Rounded where Transformers rounds, since an angle's error grows with the position.
  const plain = range(headDim / 2).map((i) => 1 / Math.fround(theta ** Math.fround((2 * i) / headDim)));
  const type = nested.rope_type ?? nested.type ?? "default";
  if (type === "default") return plain;
  if (type === "linear") {
    const { factor } = validate(llama3.pick({ factor: true }), parameters, place);
    return plain.map((frequency) => frequency / factor);
  }
  if (type === "llama3") {
    // Slow pairs are slowed by the factor, fast ones are kept, and those between are blended.
    const p = validate(llama3, parameters, place);
    return plain.map((frequency) => {
      const turns = (p.original_max_position_embeddings * frequency) / (2 * Math.PI);
      const kept = Math.min(1, Math.max(0, (turns - p.low_freq_factor) / (p.high_freq_factor - p.low_freq_factor)));
      return frequency * (kept + (1 - kept) / p.factor);
    });
  }
  throw new UserError(`${place}: the RoPE type "${type}" is not supported; default, linear and llama3 are.`);
}
