/** All that training, evaluation and `generate` know of sampling. */

import type { ResponseSettings, SamplingSettings } from "../config/schema.js";
import type { ImageFeatures } from "../model/vision/image-features.js";
import { must } from "../util/errors.js";
import type { Notify } from "../util/events.js";
import type { Key } from "../util/random.js";
import type { DrawSettings, SamplerChat, TreeRequest } from "./branches.js";
import type { SamplingLimits } from "./demand.js";
import { Episode } from "./episode.js";
import type { Prompt, PromptTree } from "./responses.js";
import type { Stage } from "./stages.js";
import { stagesOf } from "./stages.js";
import type { ServedAdapter } from "./vllm/vllm-server.js";

/** How many nodes lie under each node of the level above: [K, M] in the paper. A level that is left out has one. */
export type TreeShape = readonly number[];

export interface SampleRequest extends Prompt, Pick<TreeRequest, "onToken"> {
  /** The key fixes every draw, so that a tree does not depend on what is sampled beside it. */
  key: Key;
  /** Which of the root's children to sample, if not all. The tree then has these alone. */
  only?: readonly number[];
  /** These take the place of the stages that the settings and the shape would give. */
  stages?: readonly Stage[];
}

/** The settings of one call of `sample`. They have no effect on other calls that are under way. */
export interface SampleOptions<Result> {
  sampling: DrawSettings;
  /** Aborting rejects the call with the signal's reason, and frees what its trees hold. */
  signal?: AbortSignal;
  notify?: Notify;
  /** Called with each tree as soon as it is whole. */
  onTree?(tree: Result): void;
  /** Takes the place of the local sampler's own limits, since trees of another shape need another memory plan. */
  memory?: SamplingLimits;
  /** The local sampler leaves the images' features here for the trainer. By default they last for one pass. */
  images?: ImageFeatures;
  /** A vLLM server samples from this adapter, in place of the present weights. */
  adapter?: ServedAdapter;
}

/** One sampler serves a model for as long as that is open, and samples from its present weights. */
export interface Sampler {
  /** Gives one tree for each prompt, in order. A call that is made while others are under way is decoded with them. */
  sample<P extends SampleRequest>(
    prompts: readonly P[],
    shape: TreeShape,
    options: SampleOptions<PromptTree<P>>,
  ): Promise<PromptTree<P>[]>;
}

export function treeRequest(
  prompt: SampleRequest,
  shape: TreeShape,
  settings: ResponseSettings,
  chat: SamplerChat,
): TreeRequest {
  const request = { ...prompt, stages: prompt.stages ?? stagesOf(prompt.task, settings, shape) };
  const { agent } = prompt.task;
  if (!agent) return request;
  const setting = {
    source: prompt,
    agent,
    dialogue: must(chat.dialogue)(agent.schemas, prompt.templateKwargs),
    decode: (tokens: readonly number[]) => chat.tokenizer.decode(tokens),
    room: (chat.contextLength ?? Infinity) - prompt.tokens.length,
  };
  return { ...request, startEpisode: () => Episode.start(setting, prompt.started) };
}

export const GREEDY: SamplingSettings = { temperature: 0, topK: 0, topP: 1 };
