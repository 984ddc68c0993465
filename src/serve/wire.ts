/** Replies in the form of OpenAI's API: whole, or as the chunks of a stream. */
import { randomUUID } from "node:crypto";
import type { Tokenizer } from "../model/chat/tokenizer.js";
import type { Draw } from "../rollout/branches.js";
import { sum } from "../util/numbers.js";
import type { ReplyText } from "./reply.js";
import type { ChatRequest } from "./request.js";
import type { Reply } from "./turn.js";

interface TokenLogprob {
  token: string;
  logprob: number;
  bytes: number[] | null;
}

/** The log-probabilities of the tokens so far, if the request asks for them. */
export interface Logprobs {
  logprobs?: (TokenLogprob & { top_logprobs: TokenLogprob[] })[];
}

export interface Completion {
  promptTokens: number;
  choices: (Reply & Logprobs)[];
}

/** Answers a request. `onPartial` gets all that is settled of a choice so far, and is given only for a stream. */
export type Answerer = (
  request: ChatRequest,
  signal: AbortSignal,
  onPartial?: (choice: number, partial: ReplyText & Logprobs) => void,
) => Promise<Completion>;

export function logprobOf(
  draw: Pick<Draw, "token" | "logprob" | "top">,
  tokenizer: Tokenizer,
): Required<Logprobs>["logprobs"][0] {
  // SentencePiece drops the space of a text's first token, so each is decoded after another.
  const before = tokenizer.encode("a");
  const start = tokenizer.decode(before).length;
  const entry = ({ token: id, logprob }: Pick<Draw, "token" | "logprob">): TokenLogprob => {
    const token = tokenizer.decode([...before, id]).slice(start);
    return { token, logprob, bytes: token.includes("\ufffd") ? null : [...Buffer.from(token)] };
  };
  return { ...entry(draw), top_logprobs: draw.top?.map(entry) ?? [] };
}

function usageOf({ promptTokens, choices }: Completion): object {
  const sampled = sum(choices.map(({ tokens }) => tokens));
  return { prompt_tokens: promptTokens, completion_tokens: sampled, total_tokens: promptTokens + sampled };
}

const headOf = (object: string, model: string): object => ({
  id: `chatcmpl-${randomUUID()}`,
  object,
  created: Math.floor(Date.now() / 1000),
  model,
});

export function wholeBody(completion: Completion, model: string): object {
  const choices = completion.choices.map(({ content, reasoning, calls, logprobs, finish }, index) => ({
    index,
    message: {
      role: "assistant",
      content: content === "" && calls.length > 0 ? null : content,
      refusal: null,
      ...(reasoning && { reasoning_content: reasoning }),
      ...(calls.length > 0 && { tool_calls: calls }),
    },
    logprobs: logprobs ? { content: logprobs, refusal: null } : null,
    finish_reason: finish,
  }));
  return { ...headOf("chat.completion", model), choices, usage: usageOf(completion) };
}

/** Turns the growing replies of one request into chunks, each of which holds what is new. */
export class Chunks {
  private readonly head: object;
  /** The lengths that have been sent of each choice. */
  private readonly sent = new Map<number, { reasoning: number; content: number; logprobs: number }>();

  constructor(
    model: string,
    private readonly send: (chunk: object) => void,
  ) {
    this.head = headOf("chat.completion.chunk", model);
  }

  private delta(index: number, delta: object, more: object = {}): void {
    this.send({ ...this.head, choices: [{ index, delta, logprobs: null, finish_reason: null, ...more }] });
  }

  add(index: number, partial: ReplyText & Logprobs): void {
    // The `openai` client counts the log-probabilities of a choice's first chunk twice, so that chunk has none.
    if (!this.sent.has(index)) this.delta(index, { role: "assistant", content: "" });
    const sent = this.sent.get(index) ?? { reasoning: 0, content: 0, logprobs: 0 };
    const [reasoning, content] = [partial.reasoning.slice(sent.reasoning), partial.content.slice(sent.content)];
    const logprobs = partial.logprobs?.slice(sent.logprobs) ?? [];
    this.sent.set(index, {
      reasoning: sent.reasoning + reasoning.length,
      content: sent.content + content.length,
      logprobs: sent.logprobs + logprobs.length,
    });
    if (!reasoning && !content && logprobs.length === 0) return;
    const delta = { ...(reasoning && { reasoning_content: reasoning }), ...(content && { content }) };
    this.delta(index, delta, logprobs.length > 0 ? { logprobs: { content: logprobs, refusal: null } } : {});
  }

  end(completion: Completion, hasUsage: boolean): void {
    for (const [index, choice] of completion.choices.entries()) {
      this.add(index, choice);
      for (const [i, call] of choice.calls.entries()) this.delta(index, { tool_calls: [{ index: i, ...call }] });
      this.delta(index, {}, { finish_reason: choice.finish });
    }
    if (hasUsage) this.send({ ...this.head, choices: [], usage: usageOf(completion) });
  }
}
