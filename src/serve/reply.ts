/** Reads what the model writes as a thought, content and calls of tools, also while it is still writing. */
import type { WrittenCall } from "../model/chat/call-formats.js";
import type { Dialogue } from "../model/chat/dialogue.js";
import { stringifyExact } from "../model/chat/exact-json.js";
import { closing, opening } from "../scoring/sections.js";
import { range } from "../util/numbers.js";
import type { ChatRequest } from "./request.js";

export interface ReplyText {
  reasoning: string;
  content: string;
}

export interface ReplyForm extends Pick<ChatRequest, "stop" | "forcedCall" | "tools"> {
  dialogue: Dialogue;
  /** What the prompt has already written of the reply, such as "<think>". */
  started: string;
  /** The section of the thought, if that is one of a task's own tags and so stays in the content. */
  keptThought?: string;
}

const [THINK, END_THINK] = [opening("think"), closing("think")];

/** The text without its end, if that could be the start of one of `marks`. */
function withoutStartOf(marks: readonly string[], text: string): string {
  const lengths = marks.flatMap((mark) => range(mark.length).filter((length) => text.endsWith(mark.slice(0, length))));
  return text.slice(0, text.length - Math.max(0, ...lengths));
}

export function beforeStop(text: string, stop: readonly string[]): string {
  return text.slice(0, Math.min(text.length, ...stop.map((mark) => text.indexOf(mark)).filter((at) => at >= 0)));
}

/** Cuts a reply after its thought, which becomes either `reasoning` or the `kept` start of the content. */
function splitThought(text: string, { keptThought }: ReplyForm): { reasoning: string; kept: string; rest: string } {
  if (keptThought) {
    const tag = closing(keptThought);
    const end = text.includes(tag) ? text.indexOf(tag) + tag.length : 0;
    return { reasoning: "", kept: text.slice(0, end), rest: text.slice(end) };
  }
  if (!text.trimStart().startsWith(THINK)) return { reasoning: "", kept: "", rest: text };
  const end = text.includes(END_THINK) ? text.indexOf(END_THINK) : text.length;
  const reasoning = text.slice(text.indexOf(THINK) + THINK.length, end).trim();
  return { reasoning, kept: "", rest: text.slice(end + END_THINK.length).trimStart() };
}

/** The part of an unfinished reply that no later token can take back. */
export function settledText(written: string, form: ReplyForm): ReplyText {
  const text = form.started + withoutStartOf(form.stop, beforeStop(written, form.stop));
  if (form.forcedCall || THINK.startsWith(text.trimStart())) return { reasoning: "", content: "" };
  const { reasoning, kept, rest } = splitThought(withoutStartOf([END_THINK], text), form);
  if (form.tools.length === 0) return { reasoning, content: kept + rest };
  // Llama's call is bare JSON. Every other form starts with a tag in angle or square brackets.
  const mayBeCall = rest.trimStart().startsWith("{") || form.dialogue.read(rest).calls.length > 0;
  return { reasoning, content: (kept + (mayBeCall ? "" : rest.replace(/[<[]\S{0,20}$/, ""))).trimEnd() };
}

export interface ReadCall {
  name: string;
  /** JSON text, unless the call was forced and the model wrote something else. */
  arguments: string;
}

const asText = ({ name, arguments: input }: WrittenCall): ReadCall => ({
  name,
  arguments: stringifyExact(input, { separators: [",", ":"] }),
});

/** Reads a whole reply. `forced` is the start of a call that was written for the model, and `written` includes it. */
export function readReply(written: string, form: ReplyForm, forced = ""): ReplyText & { calls: ReadCall[] } {
  const own = beforeStop(written.slice(forced.length), form.stop);
  const { reasoning, kept, rest } = splitThought(form.started + forced + own, form);
  const { content, calls } = form.dialogue.read(rest);
  const areSound = calls.length > 0 && !calls.some(({ fault }) => fault);
  if (form.forcedCall) {
    const { name } = form.forcedCall;
    const [, ownName = "", input = ""] = own.match(name ? /^()(.*)$/s : /^([\w.:-]*)(.*)$/s) ?? [];
    const sound = calls.filter((call) => !call.fault && call.name === (name ?? call.name)).map(asText);
    return { reasoning, content: "", calls: sound.length > 0 ? sound : [{ name: name ?? ownName, arguments: input }] };
  }
  // OpenAI's form has no place for a call that cannot be read, so such a turn is plain text.
  if (!areSound) return { reasoning, content: kept + rest, calls: [] };
  const space = rest.slice(0, rest.length - rest.trimStart().length);
  return { reasoning, content: (kept + space + content).trimEnd(), calls: calls.map(asText) };
}

const MARK = "q7Zmark";

/** The text with which the model starts a call: up to the tool's name, or up to its arguments if the name is given. */
export function callOpening(dialogue: Dialogue, { messages, forcedCall }: ChatRequest): string {
  const call = { function: { name: forcedCall?.name ?? MARK, arguments: { [MARK]: "" } } };
  const text = dialogue.write({ role: "assistant", content: "", tool_calls: [call] }, messages);
  const before = text.slice(0, text.indexOf(MARK));
  // A space belongs to the token after it, so the model writes that too.
  return forcedCall?.name ? before.replace(/ ?[{<(][^{<(]*$/, "") : before;
}

/** Decodes a growing list of tokens at a constant cost for each. A character that spans tokens waits for the last. */
export class GrowingText {
  private text = "";
  /** The tokens up to `end` are in `text`. Those from `start` are decoded again, since a token's text depends on them. */
  private start = 0;
  private end = 0;

  constructor(private readonly decode: (tokens: readonly number[]) => string) {}

  of(tokens: readonly number[]): string {
    const [known, all] = [this.decode(tokens.slice(this.start, this.end)), this.decode(tokens.slice(this.start))];
    if (tokens.length > this.end && !all.endsWith("\ufffd")) {
      this.text += all.slice(known.length);
      [this.start, this.end] = [this.end, tokens.length];
    }
    return this.text;
  }
}
