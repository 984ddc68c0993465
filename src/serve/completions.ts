/** Answers requests from a sampler, each with its own settings. Requests that overlap are decoded together. */
import { randomUUID } from "node:crypto";
import pLimit from "p-limit";
import { given } from "../config/options.js";
import type { SamplingSettings } from "../config/schema.js";
import type { SampleRequest, Sampler } from "../rollout/sampler.js";
import { stagesOf } from "../rollout/stages.js";
import { leafPaths, sampledCount } from "../rollout/tree.js";
import { must } from "../util/errors.js";
import type { Notify } from "../util/events.js";
import { range, sum } from "../util/numbers.js";
import { GrowingText } from "./reply.js";
import { limitOf, Turn, type TurnContext, tooLong } from "./turn.js";
import { type Answerer, type Logprobs, logprobOf } from "./wire.js";

export interface Serving extends TurnContext {
  sampler: Sampler;
  /** The settings of a request that gives none. */
  sampling: SamplingSettings;
  notify: Notify;
}

export function completions(serving: Serving): Answerer {
  const { chat, settings, task, sampler, notify } = serving;
  const ofRun = stagesOf({ sections: task.sections }, settings);
  // Requests are encoded one at a time, which bounds the memory of their decoded images.
  const inTurn = pLimit(1);

  return async (request, signal, onPartial) => {
    const turn = await inTurn(() => {
      signal.throwIfAborted();
      return Turn.open(request, serving);
    });
    const { maxTokens, topLogprobs, seed = randomUUID() } = request;
    const promptTokens = turn.prompt.tokens.length;
    const room = chat.contextLength - promptTokens;
    if (maxTokens && maxTokens > room)
      throw tooLong(`a prompt of ${promptTokens} tokens leaves ${room} of the model's context`, "max_tokens");
    const limit = maxTokens ?? Math.min(room, limitOf(ofRun));
    const stages = turn.stages(ofRun, maxTokens);

    const choices = range(request.choices).map((index) => {
      const text = new GrowingText((tokens) => chat.tokenizer.decode(tokens));
      const logprobs: Logprobs["logprobs"] = topLogprobs === undefined ? undefined : [];
      const prompt: SampleRequest = {
        ...turn.prompt,
        // This is the key of `generate`, so that a seed gives the same response there and here.
        key: ["respond", seed, 0, index],
        stages,
        onToken(path, draw) {
          // After running out of memory, the sampler draws the same tokens again from the start.
          const position = sum(path.map(sampledCount)) - 1;
          if (logprobs) logprobs[position] = logprobOf(draw, chat.tokenizer);
          onPartial?.(index, { ...turn.settled(text.of(path.flatMap((node) => node.tokens))), logprobs });
          return turn.hasEnded(path, limit);
        },
      };
      return { prompt, logprobs };
    });
    const sampling = { ...serving.sampling, ...given(request.sampling), topLogprobs };
    const prompts = choices.map(({ prompt }) => prompt);
    const trees = await sampler.sample(prompts, [], { sampling, signal, notify });
    return {
      promptTokens,
      choices: trees.map(({ prompt, tree }, i) => ({
        ...turn.reply(must(leafPaths(tree)[0]), prompt.key),
        logprobs: choices[i]?.logprobs,
      })),
    };
  };
}
