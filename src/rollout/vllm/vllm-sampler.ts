/**
 * The sampler that asks a vLLM server. Each stage of each branch is one request, sent as soon as its parent is whole,
 * and the server's prefix cache shares what they have in common. Text travels only as token ids, in both directions.
 */
import { setMaxListeners } from "node:events";
import pLimit from "p-limit";
import type { ResponseSettings, SamplingSettings } from "../../config/schema.js";
import { must, UserError } from "../../util/errors.js";
import { unlessAborted } from "../../util/event-loop.js";
import { largest } from "../../util/numbers.js";
import { option, phrase } from "../../util/phrase.js";
import { keyedInteger } from "../../util/random.js";
import { type Branch, type Continuation, type SamplerChat, TreeBuilder } from "../branches.js";
import type { Prompts } from "../responses.js";
import type { Sampler } from "../sampler.js";
import { treeRequest } from "../sampler.js";
import { stagesFor, treeSize } from "../stages.js";
import {
  type CompletionRequest,
  type ImagePrompt,
  imagesOf,
  type ServedAdapter,
  type VllmServer,
} from "./vllm-server.js";

/** The server takes a `logit_bias` for at most this many tokens. */
const MOST_BIASED_TOKENS = 1024;
const HIGHEST_TEMPERATURE = 2;
/** A decoded photograph can take hundreds of megabytes, so only this many prompts' images are prepared at a time. */
const DECODED_AT_ONCE = 4;

export function refuseStrata({ siblingSampling }: SamplingSettings): void {
  if (siblingSampling !== "stratified") return;
  throw new UserError(
    phrase`A vLLM server draws each branch alone, so ${option("useVllm")} takes no
      ${option("siblingSampling", "stratified")}.`,
    { code: "BAD_OPTION" },
  );
}

export function refuseHighTemperature({ temperature }: SamplingSettings): void {
  if (temperature <= HIGHEST_TEMPERATURE) return;
  throw new UserError(phrase`vLLM takes a ${option("temperature")} of at most ${HIGHEST_TEMPERATURE}.`, {
    code: "BAD_OPTION",
  });
}

/** The most tokens in a response, or in one turn of an episode. */
const turnTokens = (sections: readonly string[], settings: ResponseSettings): number =>
  treeSize(stagesFor(sections, settings)).pathTokens;

/** Throws unless the server has room for the longest of some prompts, and for a whole turn after it. */
export function checkRoom(
  server: VllmServer,
  { longest, sections }: Pick<Prompts, "longest" | "sections">,
  settings: ResponseSettings,
): void {
  const turn = largest(sections.map((own) => turnTokens(own, settings)));
  const room = server.maxModelLen - turn;
  if (longest <= room) return;
  const shorter = room > 0 ? option("maxPromptTokens", room) : phrase`a lower ${option("maxThoughtTokens")}`;
  throw new UserError(
    server.client.advice(
      phrase`takes ${server.maxModelLen} tokens, and a prompt of ${longest} may get a response of ${turn}. Give it a
          --max-model-len of at least ${longest + turn}, or pass ${shorter}`,
    ),
  );
}

export interface VllmSampling {
  server: VllmServer;
  /** Gives the adapter with the present weights. Without an adapter, the base model samples. */
  adapter?(): Promise<ServedAdapter>;
  chat: SamplerChat;
  settings: ResponseSettings;
}

/** States every field that the server would otherwise take from the model's generation_config.json. */
export function samplingFields(
  { temperature, topK, topP }: SamplingSettings,
  chat: Pick<SamplerChat, "stopIds" | "bannedIds">,
): object {
  return {
    temperature,
    top_k: topK,
    top_p: topP,
    min_p: 0,
    repetition_penalty: 1,
    presence_penalty: 0,
    frequency_penalty: 0,
    ignore_eos: true,
    stop_token_ids: chat.stopIds,
    logit_bias: Object.fromEntries(chat.bannedIds.slice(0, MOST_BIASED_TOKENS).map((id) => [id, -100])),
    // A tag may be a special token, which the server would not see in its text.
    skip_special_tokens: false,
    spaces_between_special_tokens: false,
    include_stop_str_in_output: true,
  };
}

function requestFor({ builder, stage, key, inStage, inNode }: Branch, prompt: number[]): CompletionRequest {
  const { end, limit } = must(builder.stages[stage]);
  return { prompt, max_tokens: limit - inStage, stop: end ? [end] : [], seed: keyedInteger([...key, inNode]) };
}

export function vllmSampler(inputs: VllmSampling): Sampler {
  const { server, chat, settings } = inputs;
  const banned = new Set(chat.bannedIds);
  const imageSlots = pLimit(DECODED_AT_ONCE);

  /** Appends a completion to its branch. Tokens past the stage's end are dropped, and an unfinished stage goes on. */
  function extend(branch: Branch, tokens: readonly number[], logprobs: readonly number[]): Continuation {
    const input: number[] = [];
    for (const [i, token] of tokens.entries()) {
      if (banned.has(token)) {
        const fault = `drew the token ${token}, which has no text. Add --masked-token-ids with each such id`;
        throw new UserError(server.client.advice(fault));
      }
      // The server gives no entropy, but the mean of −log p over drawn tokens estimates it.
      const next = branch.builder.append(branch, { token, logprob: must(logprobs[i]), entropy: -must(logprobs[i]) });
      input.push(...next.input);
      if (next.branches[0] !== branch) return { ...next, input };
    }
    return { branches: [branch], input };
  }

  return {
    async sample(prompts, shape, { sampling, signal: stop, onTree, adapter: held }) {
      const shared = samplingFields(sampling, chat);
      refuseHighTemperature(sampling);
      for (const { tokens, task } of prompts.toSorted((a, b) => b.tokens.length - a.tokens.length))
        checkRoom(server, { longest: tokens.length, sections: [task.sections] }, settings);
      const adapter = prompts.length > 0 ? (held ?? (await inputs.adapter?.())) : undefined;
      const ended = new AbortController();
      const signal = AbortSignal.any([ended.signal, ...(stop ? [stop] : [])]);
      setMaxListeners(0, signal);

      async function grow(
        prefix: readonly number[],
        { branches, input, later }: Continuation,
        images?: ImagePrompt,
      ): Promise<void> {
        const context = [...prefix, ...input];
        if (later) return grow(context, await unlessAborted(later, signal), images);
        await Promise.all(
          branches.map(async (branch) => {
            const { tokens, logprobs } = await server.complete(
              { ...shared, ...requestFor(branch, context), images },
              adapter,
              signal,
            );
            await grow(context, extend(branch, tokens, logprobs), images);
          }),
        );
      }

      try {
        return await Promise.all(
          prompts.map(async (prompt) => {
            // An episode ends where its next turn might not fit on the server.
            const lastStart = server.maxModelLen - turnTokens(prompt.task.sections, settings);
            const contextLength = Math.min(chat.contextLength ?? Infinity, lastStart + 1);
            const request = treeRequest(prompt, shape, settings, { ...chat, contextLength });
            const { tree, ...start } = new TreeBuilder(request.stages, chat).start(request);
            if (adapter?.policyVersion !== undefined) tree.policyVersion = adapter.policyVersion;
            await grow([], start, await imageSlots(imagesOf, prompt));
            onTree?.({ prompt, tree });
            return { prompt, tree };
          }),
        );
      } finally {
        // After a failure, this ends the requests that are still under way.
        ended.abort();
      }
    },
  };
}
