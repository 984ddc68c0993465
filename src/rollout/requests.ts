/** Turns a prompt into a sampler's request: the stages of its tree and, for a task with an agent, its episode. */
import type { ResponseSettings } from "../config/schema.js";
import { must } from "../util/errors.js";
import type { SamplerChat, TreeRequest } from "./branches.js";
import { Episode } from "./episode.js";
import type { SampleRequest, TreeShape } from "./sampler.js";
import { stagesOf } from "./stages.js";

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
