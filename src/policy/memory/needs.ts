/** The needs that sampling and training have in common: frozen weights, reward models and the process itself. */
import type { ResponseSettings } from "../../config/schema.js";
import type { Engine } from "../../engine/runtime/engine.js";
import { frozenBytes, narrowWeights } from "../../model/hub/model.js";
import { quantizedTo } from "../../model/hub/quantize.js";
import type { Prompts } from "../../rollout/responses.js";
import { must } from "../../util/errors.js";
import { sum } from "../../util/numbers.js";
import { countOf, dequantizingBytes, Estimates } from "./estimates.js";
import type { ModelOutline, ModelSizes } from "./outline.js";
import type { Changes, Need } from "./refusal.js";

/** A reward model's pass takes no further conversation once it has this many tokens. */
const REWARD_PASS_TOKENS = 1024;

export interface SamplingInputs {
  settings: ResponseSettings;
  stored: ModelSizes & Pick<ModelOutline, "adapter">;
  prompts: Prompts;
  /** The frozen models that stay loaded beside this one, such as reward models. */
  otherModels: readonly ModelSizes[];
  /** Names the settings that a refusal may advise to change. By default it may advise any. */
  mayAdvise?(key: string): boolean;
}

/** What stays in memory for the whole run, and the kinds of work that take turns in the rest. */
export interface Needs {
  held: Need[];
  passing: Need[];
}

export function bytesToHold(engine: Engine, { files, weights }: ModelSizes): number {
  // Weights that are held in bf16 under fp32 arithmetic are widened a block at a time.
  const widened = (4 * countOf(narrowWeights(engine, weights))) / files.architecture.blocks.length;
  return frozenBytes(engine, weights) + dequantizingBytes(engine, weights.values()) + widened;
}

/** Returns a function that gives the bytes of the frozen weights, under changes that may quantise them. */
export function frozenBytesUnder(engine: Engine, model: ModelSizes): (changes: Changes) => number {
  // A mixture of experts has tens of thousands of weights, and a search for advice asks hundreds of times.
  const known = new Map<number | undefined, number>();
  return ({ loadIn4bit, loadIn8bit }) => {
    const bits = loadIn4bit ? 4 : loadIn8bit ? 8 : undefined;
    if (!known.has(bits)) known.set(bits, bytesToHold(engine, { ...model, weights: quantizedTo(bits, model.weights) }));
    return must(known.get(bits));
  };
}

/** A GPU's fast paths are proven for each architecture when its model is loaded, so another model's plan cannot count on them. */
export const withoutFastPaths = (engine: Engine): Engine => ({ ...engine, flash: undefined });

/** Adds the process's own size and the other models, which read sequences of up to `pathTokens`, to a model's needs. */
export function allNeeds(bytes: Estimates, { otherModels }: SamplingInputs, own: Needs, pathTokens: number): Needs {
  const plain = withoutFastPaths(bytes.engine);
  const passes = otherModels.map(({ files }) => ({
    bytes: new Estimates(plain, files.architecture).forward(REWARD_PASS_TOKENS + pathTokens, pathTokens),
    what: "a reward model's pass",
  }));
  const weights = { bytes: sum(otherModels.map((model) => bytesToHold(plain, model))), what: "reward models" };
  return {
    held: [...own.held, weights, { bytes: bytes.runtime, what: "the process itself" }],
    passing: [...own.passing, ...passes],
  };
}

export function peakOf({ held, passing }: Needs): Need[] {
  return [...held, passing.reduce((most, need) => (need.bytes > most.bytes ? need : most))];
}

/** A sampler on stock operators holds the adapter once more, with zeros between its layers: this many bytes a parameter. */
export const fusedLoraBytes = ({ kernels }: Engine): number => (kernels ? 0 : 6);
