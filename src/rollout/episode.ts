/** What happens between a branch's turns: the turn is read, its calls are run, and the replies become tokens. */
import type { WrittenCall } from "../model/chat/call-formats.js";
import type { Dialogue } from "../model/chat/dialogue.js";
import { stringifyExact } from "../model/chat/exact-json.js";
import type { Message, ToolCall } from "../model/chat/message.js";
import type { Agent } from "../scoring/agents/agent.js";
import type { StateHandle } from "../scoring/agents/states.js";
import type { TaskRow } from "../scoring/rewards/call.js";
import { closing, openedIn } from "../scoring/sections.js";
import { must } from "../util/errors.js";
import { range } from "../util/numbers.js";

/** What all branches of a tree have in common. */
export interface EpisodeContext {
  source: TaskRow;
  agent: Agent;
  dialogue: Dialogue;
  decode(tokens: readonly number[]): string;
  /** How many tokens the model's context leaves after the prompt. */
  room: number;
}

/** The result of a turn: the next turn's start, or the episode's end. `messages` holds the turn and the replies to it. */
export type Exchange = { messages: Message[] } & (
  | { next: Episode; tokens: number[] }
  | { next?: undefined; completion: string; isCut: boolean; outcome: unknown }
);

/** A reply is cut to this many characters for each token that it may take before it is encoded, so a huge one is cheap. */
const MOST_CHARACTERS_A_TOKEN = 32;

function cutTo(message: Message, most: number): Message {
  const { content } = message;
  if (content.length <= most) return message;
  const kept = content.slice(0, most).replace(/[\ud800-\udbff]$/, "");
  return { ...message, content: `${kept}[… ${content.length - kept.length} characters cut]` };
}

/** Cuts the longest replies until all fit in `limit` tokens. Gives undefined if the template's own tokens do not fit. */
function fitted(
  replies: readonly Message[],
  limit: number,
  encode: (replies: readonly Message[]) => number[],
): { replies: Message[]; tokens: number[] } | undefined {
  const attempt = (most: number): ReturnType<typeof fitted> => {
    const cut = replies.map((reply) => cutTo(reply, most));
    const tokens = encode(cut);
    return tokens.length <= limit ? { replies: cut, tokens } : undefined;
  };
  let [fits, over] = [-1, MOST_CHARACTERS_A_TOKEN * limit];
  let best = attempt(over);
  if (best) return best;
  while (over - fits > 1) {
    const middle = Math.floor((fits + over) / 2);
    const found = attempt(middle);
    [fits, over, best] = found ? [middle, over, found] : [fits, middle, best];
  }
  return best;
}

const hasBigint = (value: unknown): boolean =>
  typeof value === "object" ? Object.values(value ?? {}).some(hasBigint) : typeof value === "bigint";

/** Messages are plain JSON, so arguments with an integer too large for a number are kept as text, as OpenAI writes them. */
export const recordedCall = ({ id, name, arguments: input }: WrittenCall & { id: string }): ToolCall => ({
  id,
  type: "function",
  function: { name, arguments: hasBigint(input) ? stringifyExact(input) : input },
});

/** One branch's episode at the start of a turn. It never changes. */
export class Episode {
  private constructor(
    private readonly context: EpisodeContext,
    private readonly turns: readonly Message[],
    private readonly handle: Promise<StateHandle> | undefined,
    /** How many tokens of the response come before this turn. */
    private readonly offset: number,
    /** What the template has already written of this turn. */
    readonly started: string,
  ) {
    // If the state could not be made, `exchange` reports that when the turn ends.
    handle?.catch(() => {});
  }

  static start(context: EpisodeContext, started: string): Episode {
    const { agent, source } = context;
    return new Episode(context, [], agent.states?.start(source.row, agent.hooksOn(source.place)), 0, started);
  }

  /** Makes an episode for each of `count` siblings, each with its own copy of the state. */
  fork(count: number): Episode[] {
    const { agent, source } = this.context;
    const copies = this.handle?.then((handle) => must(agent.states).fork(handle, count, agent.hooksOn(source.place)));
    return range(count).map((i) => {
      const handle = copies?.then((all) => must(all[i]));
      return new Episode(this.context, this.turns, handle, this.offset, this.started);
    });
  }

  /**
   * Reads the turn that has just ended, and gets the replies to it. `response` is all that follows the prompt, up to the end
   * of this turn. `limit` is the most tokens that the replies may take, and undefined if no turn is to follow.
   */
  async exchange(response: readonly number[], isCut: boolean, limit: number | undefined): Promise<Exchange> {
    const { source, agent, dialogue, decode, room } = this.context;
    const completion = this.started + decode(response.slice(this.offset, isCut ? undefined : -1));
    const { turn, calls } = isCut
      ? { turn: { role: "assistant", content: completion }, calls: [] }
      : this.read(completion);
    const handle = await this.handle;
    const end = async (messages: Message[], wasCut: boolean): Promise<Exchange> => {
      const outcome = handle && (await agent.states?.end(handle, agent.hooksOn(source.place)));
      return { messages, completion, isCut: wasCut, outcome };
    };
    if (isCut || limit === undefined) return end([turn], isCut);

    const messages = structuredClone([...source.messages, ...this.turns, turn]);
    const situation = { row: source.row, messages, state: handle?.state };
    const whole =
      calls.length > 0
        ? await Promise.all(calls.map((call) => agent.call(call, situation, source.place)))
        : await agent.respond(situation, source.place);
    if (whole.length === 0) return end([turn], false);
    const fit = fitted(whole, limit, (replies) => dialogue.between(replies, source.messages));
    if (!fit || response.length + fit.tokens.length >= room) {
      return end([turn, ...(fit?.replies ?? whole.map((reply) => cutTo(reply, limit)))], true);
    }
    const { replies, tokens } = fit;
    const started = openedIn(decode(tokens), must(source.task.sections[0]));
    const turns = [...this.turns, turn, ...replies];
    const next = new Episode(this.context, turns, this.handle, response.length + tokens.length, started);
    return { messages: [turn, ...replies], tokens, next };
  }

  /** Finds a turn's calls. A call that stands inside the thought is not one of them. */
  private read(text: string): { turn: Message; calls: (WrittenCall & { id: string })[] } {
    const { source, dialogue } = this.context;
    const { sections } = source.task;
    const tag = closing(sections.length > 1 ? must(sections[0]) : "think");
    const thought = text.includes(tag) ? text.slice(0, text.indexOf(tag) + tag.length) : "";
    const { content, calls: written } = dialogue.read(text.slice(thought.length));
    if (written.length === 0) return { turn: { role: "assistant", content: text }, calls: [] };
    const earlier = this.turns.filter(({ role }) => role === "tool").length;
    // Mistral's models name their calls, and their templates take no id but one of nine characters.
    const calls = written.map((call, i) => ({
      ...call,
      id: call.id?.match(/^[a-z\d]{9}$/i)?.[0] ?? `call${String(earlier + i + 1).padStart(5, "0")}`,
    }));
    return { turn: { role: "assistant", content: thought + content, tool_calls: calls.map(recordedCall) }, calls };
  }
}
