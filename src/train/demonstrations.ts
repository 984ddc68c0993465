/** What `sft` teaches: each row's `completion`, the task's demonstration, or a run's successes. */

import type { Size } from "../images/picture.js";
import type { Chat } from "../model/chat/chat.js";
import { checkCalls, type Message } from "../model/chat/message.js";
import type { TargetSequence } from "../objective/terms.js";
import { type Prompt, rowCallsIn } from "../rollout/responses.js";
import { moveCoordinates } from "../scoring/coordinates.js";
import { afterPrompt, toMessages } from "../scoring/messages.js";
import { openedIn, opening } from "../scoring/sections.js";
import { dialogueOf } from "../setup/encode.js";
import type { Training } from "../setup/training.js";
import { blame, blameAsync, must, UserError } from "../util/errors.js";
import { range } from "../util/numbers.js";

export interface Demonstrations {
  count: number;
  /** The number of tokens in the longest demonstration, with its prompt. */
  longest: number;
  at(position: number): Promise<TargetSequence>;
}

/** Moves a text's coordinates from the frame `from` to the one in which the model writes them. */
function inFrame(text: string, { frame }: Prompt, from: Size | undefined): string {
  return frame && from ? moveCoordinates(text, from, frame, 0) : text;
}

const isBlank = ({ role, content, tool_calls, reasoning_content }: Message): boolean =>
  role === "assistant" && content.trim() === "" && !tool_calls?.length && !reasoning_content;

/** The model's turns as the row or the task gives them. An episode has the replies between them too. */
async function writtenTurns({ data, row, task, place, messages }: Prompt): Promise<Message[]> {
  const written: unknown = data.completion ?? (await blameAsync(place, () => task.task.demonstration?.(row)));
  if (typeof written !== "string" && !Array.isArray(written)) {
    throw new UserError(`${place}: sft needs a "completion" string in the row, or a task with a demonstration.`);
  }
  return blame(place, () => {
    const all = toMessages(typeof written === "string" ? [{ role: "assistant", content: written }] : written);
    const own = afterPrompt(all, messages);
    const turns = own.length > 0 ? own : all.slice(-1);
    turns.forEach(checkCalls);
    if (turns.some(isBlank)) throw new UserError("the completion is empty, and would teach the model to say nothing.");
    return turns;
  });
}

/** Encodes a turn of plain text. `started` is the opening tag that the template has already written, if any. */
function turnTokens(text: string, started: string, { task }: Prompt, chat: Chat, isGuided: boolean): number[] {
  const [tag, trimmed] = [started.trim(), text.trimStart()];
  const rest = tag && trimmed.startsWith(tag) ? trimmed.slice(tag.length).trimStart() : text;
  // Guided sampling writes each opening tag by itself, so the model is taught those same tokens.
  const pieces = isGuided ? rest.split(new RegExp(`(${task.sections.map(opening).join("|")})`)) : [rest];
  return pieces.flatMap((piece) => chat.tokenizer.encodeQuoted((quote) => quote(piece)));
}

/**
 * Joins a prompt and its turns as the sampler would, and marks the model's own tokens as the ones to teach. `from` is the frame of the
 * coordinates in the turns.
 */
function example(
  prompt: Prompt,
  turns: readonly Message[],
  from: Size | undefined,
  chat: Chat,
  isGuided: boolean,
): TargetSequence {
  const { task, messages, place } = prompt;
  const dialogue = dialogueOf(prompt, chat);
  const [tokens, positions, replies]: [number[], number[], Message[]] = [[...prompt.tokens], [], []];
  let { started } = prompt;
  for (const turn of turns) {
    if (positions.length > 0 && turn.role !== "assistant") {
      replies.push(turn);
      continue;
    }
    if (positions.length > 0) {
      if (replies.length === 0) throw new UserError(`${place}: two turns of the assistant have no reply between them.`);
      const added = blame(place, () => dialogue.between(replies.splice(0), messages));
      started = openedIn(chat.tokenizer.decode(added), must(task.sections[0]));
      for (const token of added) tokens.push(token);
    }
    const shown = { ...turn, content: inFrame(turn.content, prompt, from) };
    const own = blame(place, () => {
      if (turn.tool_calls?.length || turn.reasoning_content)
        return chat.tokenizer.encodeQuoted((quote) => dialogue.write(shown, messages, quote));
      const isContinued = positions.length === 0 && chat.continues(messages);
      return turnTokens(isContinued ? shown.content : dialogue.write(shown, messages), started, prompt, chat, isGuided);
    });
    const stop = (turn.tool_calls?.length ? dialogue.endOfCalls() : undefined) ?? chat.stopIds[0];
    for (const token of stop === undefined ? own : [...own, stop]) positions.push(tokens.push(token) - 1);
  }
  if (tokens.length > chat.contextLength) {
    throw new UserError(
      `${place}: prompt and completion have ${tokens.length} tokens, over the model's ${chat.contextLength}.`,
    );
  }
  return { tokens, views: prompt.views, positions };
}

/** A sampled text as a turn. Its calls go back through the template, since plain text cannot hold their special tokens. */
function sampledTurn(text: string, prompt: Prompt, chat: Chat): Message {
  const { content = "", calls = [] } = rowCallsIn(text, prompt, chat) ?? {};
  if (calls.length === 0) return { role: "assistant", content: text };
  return { role: "assistant", content, tool_calls: calls.map((call) => ({ type: "function", function: call })) };
}

/** A demonstration for an image may take a search, so only this many are made before training. */
const SEARCHED = 20;

export async function demonstrationsOf({
  prompts,
  successes,
  chat,
  settings,
}: Training<"sft">): Promise<Demonstrations> {
  const isGuided = settings.tags === "guided";
  const count = successes?.length ?? prompts.count;
  async function at(position: number): Promise<TargetSequence> {
    const success = successes?.[position];
    const prompt = success?.prompt() ?? prompts.at(position);
    if (success) {
      const turns = success.turns ?? [sampledTurn(success.text, prompt, chat)];
      // A sampled text starts after what the template wrote, so no opening tag is taken off it.
      return example(success.turns ? prompt : { ...prompt, started: "" }, turns, success.frame, chat, isGuided);
    }
    return example(prompt, await writtenTurns(prompt), prompt.images[0], chat, isGuided);
  }
  let longest = 0;
  for (const position of range(prompts.largestView > 0 ? Math.min(count, SEARCHED) : count)) {
    const { tokens, positions } = await at(position);
    longest = Math.max(longest, tokens.length, prompts.longest + tokens.length - must(positions[0]));
  }
  return { count, longest, at };
}
