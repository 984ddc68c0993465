/** What happens between a branch's turns: the turn is read, its calls are run, and the replies become tokens. */
import type { WrittenCall } from "../model/chat/call-formats.js";
import type { Dialogue } from "../model/chat/dialogue.js";
import type { Message, ToolCall } from "../model/chat/message.js";
import type { Agent } from "../scoring/agents/agent.js";
import type { Held } from "../scoring/agents/states.js";
import type { TaskRow } from "../scoring/rewards/call.js";
import { closing, openedIn } from "../scoring/sections.js";
import { must } from "../util/errors.js";
import { range } from "../util/numbers.js";

/** What all branches of a tree have in common. */
export interface Setting {
  source: TaskRow;
  agent: Agent;
  dialogue: Dialogue;
  decode(tokens: readonly number[]): string;
  /** How many tokens the model's context leaves after the prompt. */
  room: number;
}

/** What came of a turn. `messages` are the model's own and the replies to it. */
export type Exchange = { messages: Message[] } & (
  | { next: Episode; tokens: number[] }
  | { next?: undefined; completion: string; isCut: boolean; outcome: unknown }
);

/** No text has more characters to a token that matter, so more than this is never encoded. */
const MOST_CHARACTERS_A_TOKEN = 32;

function cutTo(message: Message, most: number): Message {
  const { content } = message;
  if (content.length <= most) return message;
  const kept = content.slice(0, most).replace(/[\ud800-\udbff]$/, "");
  return { ...message, content: `${kept}[… ${content.length - kept.length} characters cut]` };
}

/** The replies with the longest ones cut until all fit in `limit` tokens, or undefined if their framing alone does not. */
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

const recorded = ({ id, name, arguments: input }: WrittenCall & { id: string }): ToolCall => ({
  id,
  type: "function",
  function: { name, arguments: input },
});

/** One branch's episode at the start of a turn. It never changes. */
export class Episode {
  private constructor(
    private readonly setting: Setting,
    private readonly turns: readonly Message[],
    private readonly held: Promise<Held> | undefined,
    /** How many tokens of the response come before this turn. */
    private readonly offset: number,
    /** What the template has already written of this turn. */
    readonly started: string,
  ) {
    // A failure is reported when the turn ends.
    held?.catch(() => {});
  }

  static start(setting: Setting, started: string): Episode {
    const { agent, source } = setting;
    return new Episode(setting, [], agent.states?.start(source.row, agent.hooksOn(source.place)), 0, started);
  }

  /** One for each sibling, with a state of its own. */
  fork(count: number): Episode[] {
    const { agent, source } = this.setting;
    const copies = this.held?.then((held) => must(agent.states).fork(held, count, agent.hooksOn(source.place)));
    return range(count).map((i) => {
      const held = copies?.then((all) => must(all[i]));
      return new Episode(this.setting, this.turns, held, this.offset, this.started);
    });
  }

  /**
   * `response` is all that follows the prompt, up to the end of this turn. `limit` is the most tokens that may be added
   * before the next turn, and undefined if there is to be none.
   */
  async exchange(response: readonly number[], isCut: boolean, limit: number | undefined): Promise<Exchange> {
    const { source, agent, dialogue, decode, room } = this.setting;
    const completion = this.started + decode(response.slice(this.offset, isCut ? undefined : -1));
    const { turn, calls } = isCut
      ? { turn: { role: "assistant", content: completion }, calls: [] }
      : this.read(completion);
    const held = await this.held;
    const end = async (messages: Message[], wasCut: boolean): Promise<Exchange> => {
      const outcome = held && (await agent.states?.end(held, agent.hooksOn(source.place)));
      return { messages, completion, isCut: wasCut, outcome };
    };
    if (isCut || limit === undefined) return end([turn], isCut);

    const messages = structuredClone([...source.messages, ...this.turns, turn]);
    const situation = { row: source.row, messages, state: held?.state };
    const whole =
      calls.length > 0
        ? await Promise.all(calls.map((call) => agent.call(call, situation)))
        : await agent.respond(situation, source.place);
    if (whole.length === 0) return end([turn], false);
    const fit = fitted(whole, limit, (replies) => dialogue.between(replies, source.messages));
    if (!fit || response.length + fit.tokens.length >= room) {
      return end([turn, ...(fit?.replies ?? whole.map((reply) => cutTo(reply, limit)))], true);
    }
    const { replies, tokens } = fit;
    const started = openedIn(decode(tokens), must(source.task.sections[0]));
    const turns = [...this.turns, turn, ...replies];
    const next = new Episode(this.setting, turns, this.held, response.length + tokens.length, started);
    return { messages: [turn, ...replies], tokens, next };
  }

  /** A call that the model only thinks about is not made. */
  private read(text: string): { turn: Message; calls: (WrittenCall & { id: string })[] } {
    const { source, dialogue } = this.setting;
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
    return { turn: { role: "assistant", content: thought + content, tool_calls: calls.map(recorded) }, calls };
  }
}
