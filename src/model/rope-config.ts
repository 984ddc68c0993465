/** The kinds of RoPE that a config can ask for. */
import { z } from "zod";
import { must, UserError } from "../util/errors.js";
import { type JsonObject, jsonObject, validate } from "../util/files.js";
import { range } from "../util/numbers.js";
import type { RopeShape } from "./nn/rope.js";

export interface RopeOptions {
  /** Whether the family's attention can rotate only a part of each head. */
  isPartial?: boolean;
  /** The longest sequence that the settings allow. Only a family that has LongRoPE gives it. */
  longestSequence?: number;
}

/**
 * RoPE's frequencies after scaling for a longer context. `contextLength` gives that context from the one that the
 * config states.
 */
interface ScaledRope {
  frequencies: number[];
  scale?: number;
  contextLength?(stated: number): number;
}
type RopeScaling = (plain: number[], read: <T>(schema: z.ZodType<T>) => T, options: RopeOptions) => ScaledRope;

const positive = z.number().positive();
const theta = { rope_theta: positive.default(10000) };
const whole = z.object({ ...theta, partial_rotary_factor: z.literal(1, "only 1 is supported").nullish() });
const partial = z.object({ ...theta, partial_rotary_factor: positive.max(1).nullish() });
const lengths = z.object({
  factor: positive.nullish(),
  attention_factor: positive.nullish(),
  max_position_embeddings: positive.default(2048),
  original_max_position_embeddings: positive.nullish(),
});

const linear: RopeScaling = (plain, read) => {
  const { factor } = read(z.object({ factor: positive }));
  return { frequencies: plain.map((frequency) => frequency / factor) };
};

/** Llama 3's scaling divides the low frequencies by the factor, keeps the high ones, and blends those between. */
const llama3: RopeScaling = (plain, read) => {
  const p = read(
    z.object({
      factor: positive,
      low_freq_factor: positive,
      high_freq_factor: positive,
      original_max_position_embeddings: positive,
    }),
  );
  const frequencies = plain.map((frequency) => {
    const turns = (p.original_max_position_embeddings * frequency) / (2 * Math.PI);
    const kept = Math.min(1, Math.max(0, (turns - p.low_freq_factor) / (p.high_freq_factor - p.low_freq_factor)));
    return frequency * (kept + (1 - kept) / p.factor);
  });
  return { frequencies };
};

/** YaRN also blends scaled and plain frequencies, but linearly in the pair's index, and it sharpens attention. */
const yarn: RopeScaling = (plain, read) => {
  const optional = z.number().min(0).nullish();
  const p = read(
    lengths.extend({
      ...theta,
      factor: positive.nullable(),
      beta_fast: optional,
      beta_slow: optional,
      mscale: optional,
      mscale_all_dim: optional,
      truncate: z.boolean().default(true),
    }),
  );
  const original = p.original_max_position_embeddings ?? p.max_position_embeddings;
  const factor = p.factor ?? p.max_position_embeddings / original;
  const pairTurning = (times: number, round: (index: number) => number): number => {
    const index = (plain.length * Math.log(original / (2 * Math.PI * times))) / Math.log(p.rope_theta);
    return p.truncate ? round(index) : index;
  };
  const low = Math.max(0, pairTurning(p.beta_fast || 32, Math.floor));
  const high = Math.min(2 * plain.length - 1, pairTurning(p.beta_slow || 1, Math.ceil));
  const frequencies = plain.map((frequency, i) => {
    const slowed = Math.min(1, Math.max(0, (i - low) / (high - low || 0.001)));
    return frequency * (1 - slowed + slowed / factor);
  });
  const sharpness = (weight: number): number => 1 + 0.1 * weight * Math.log(Math.max(1, factor));
  const scale = p.mscale && p.mscale_all_dim ? sharpness(p.mscale) / sharpness(p.mscale_all_dim) : sharpness(1);
  return {
    frequencies,
    scale: p.attention_factor ?? scale,
    contextLength: (stated) => Math.max(stated, Math.floor(factor * original)),
  };
};

/**
 * In LongRoPE each pair has a factor for short sequences and one for long ones. Transformers chooses by each sequence's
 * length, but a shared prefix must be the same for all of its branches, so the choice here is made once, from the
 * limits.
 */
const longrope: RopeScaling = (plain, read, { longestSequence = 0 }) => {
  const factors = z.array(positive).length(plain.length);
  const p = read(lengths.extend({ short_factor: factors, long_factor: factors }));
  const original = p.original_max_position_embeddings ?? p.max_position_embeddings;
  const factor = Math.max(1, p.factor ?? p.max_position_embeddings / original);
  const isLong = longestSequence > original;
  return {
    frequencies: plain.map((frequency, i) => frequency / must((isLong ? p.long_factor : p.short_factor)[i])),
    scale: p.attention_factor ?? Math.sqrt(1 + Math.log(factor) / Math.log(original)),
    contextLength: (stated) => (isLong ? stated : original),
  };
};

/** Transformers 4 writes rope_theta and rope_scaling; 5 joins them in rope_parameters. */
export const ropeParameters = (config: JsonObject, place: string): JsonObject =>
  validate(jsonObject, config.rope_scaling ?? config.rope_parameters ?? {}, place);

export function ropeShape(
  config: JsonObject,
  headDim: number,
  place: string,
  options: RopeOptions = {},
): RopeShape & Required<Pick<ScaledRope, "contextLength">> {
  const nested = ropeParameters(config, place);
  const read = <T>(schema: z.ZodType<T>): T => validate(schema, { ...config, ...nested }, place);
  const { rope_theta, partial_rotary_factor } = options.isPartial ? read(partial) : read(whole);
  const rotaryDim = Math.floor(headDim * (partial_rotary_factor ?? 1));
  if (rotaryDim === 0 || rotaryDim % 2 === 1)
    throw new UserError(`${place}: RoPE cannot turn ${rotaryDim} numbers of a head in pairs.`);
  // The frequencies are rounded to fp32 where Transformers rounds them, since an angle's error grows with the position.
  const plain = range(rotaryDim / 2).map((i) => 1 / Math.fround(rope_theta ** Math.fround((2 * i) / rotaryDim)));
  const kinds = new Map<unknown, RopeScaling>(
    Object.entries({ default: () => ({ frequencies: plain }), linear, llama3, yarn }),
  );
  if (options.longestSequence !== undefined) kinds.set("longrope", longrope);
  const type = nested.rope_type ?? nested.type ?? "default";
  const scaling = kinds.get(type);
  if (!scaling) {
    throw new UserError(
      `${place}: the RoPE type "${type}" is not supported. These are: ${[...kinds.keys()].join(", ")}.`,
    );
  }
  return { headDim, scale: 1, contextLength: (stated) => stated, ...scaling(plain, read, options) };
}

export const ropeFrequencies = (config: JsonObject, headDim: number, place: string): readonly number[] =>
  ropeShape(config, headDim, place).frequencies;
