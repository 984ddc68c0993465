/** From a prompt to the tree that a sampler is to grow on it. */
import type { ResponseSettings } from "../config/schema.js";
import { must } from "../util/errors.js";
import type { TreeRequest, Vocabulary } from "./branches.js";
import { Episode } from "./episode.js";
import type { SampleRequest, TreeShape } from "./sampler.js";
import { stagesOf } from "./stages.js";

export function treeRequest(
  prompt: SampleRequest,
  shape: TreeShape,
  settings: ResponseSettings,
  vocabulary: Vocabulary,
): TreeRequest {
  const request = { ...prompt, stages: stagesOf(prompt.task, settings, shape) };
  const { agent } = prompt.task;
  if (!agent) return request;
  const setting = {
    source: prompt,
    agent,
    dialogue: must(vocabulary.dialogue)(agent.schemas),
    decode: (tokens: readonly number[]) => vocabulary.tokenizer.decode(tokens),
    room: (vocabulary.contextLength ?? Infinity) - prompt.tokens.length,
  };
  return { ...request, startEpisode: () => Episode.start(setting, prompt.started) };
}
