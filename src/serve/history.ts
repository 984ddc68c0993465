/**
 * Remembers the tokens of recent replies. A request that goes on from one of them then keeps the very tokens that the
 * model sampled, as an episode does, and the template writes only what has been added.
 */
import { hash } from "node:crypto";
import { LRUCache } from "lru-cache";
import { jsonOrUndefined, stringifyExact } from "../model/chat/exact-json.js";
import { functionOf, type Message } from "../model/chat/message.js";
import type { ChatRequest } from "./request.js";

const MOST_TOKENS = 2 ** 22;

/** What is left of a reply after a client has parsed it and written it again, perhaps without its thought. */
function essenceOf(message: Message): unknown {
  if (message.role !== "assistant") return [message.role, message.content];
  const calls = (message.tool_calls ?? []).map((call) => {
    const { name, arguments: input } = functionOf(call);
    return [name, jsonOrUndefined(String(input)) ?? input];
  });
  return [message.role, message.content.trim(), calls];
}

function keyOf({ tools, templateKwargs }: ChatRequest, messages: readonly Message[]): string {
  return hash("sha256", stringifyExact([tools, templateKwargs, messages.map(essenceOf)], { sort_keys: true }));
}

export class History {
  private readonly tokens = new LRUCache<string, readonly number[]>({
    maxSize: MOST_TOKENS,
    sizeCalculation: (tokens) => tokens.length,
  });

  /** `tokens` are the prompt's and the reply's, up to and with the token that ended the turn. */
  remember(request: ChatRequest, reply: Message, tokens: readonly number[]): void {
    if (request.images.length === 0) this.tokens.set(keyOf(request, [...request.messages, reply]), tokens);
  }

  /** The tokens up to the end of the model's last turn, if that is known, and the messages that follow it. */
  find(request: ChatRequest): { tokens: readonly number[]; added: Message[] } | undefined {
    const { messages, images } = request;
    const end = messages.findLastIndex(({ role }) => role === "assistant") + 1;
    if (images.length > 0 || end === 0 || end === messages.length) return undefined;
    const tokens = this.tokens.get(keyOf(request, messages.slice(0, end)));
    return tokens && { tokens, added: messages.slice(end) };
  }
}
