/** What `sft` teaches: each row's `completion`, the task's demonstration, or a run's successes. */

import type { Size } from "../images/picture.js";
import type { ToolSchema } from "../model/chat/call-formats.js";
import type { Chat } from "../model/chat/chat.js";
import { type Message, quoteAll } from "../model/chat/message.js";
import type { TargetSequence } from "../objective/terms.js";
import type { Prompt } from "../rollout/responses.js";
import { moveCoordinates } from "../scoring/coordinates.js";
import { afterPrompt, toMessages } from "../scoring/messages.js";
import { openedIn, opening } from "../scoring/sections.js";
import type { Training } from "../setup/training.js";
import { blame, blameAsync, must, UserError } from "../util/errors.js";
import { range } from "../util/numbers.js";

export interface Demonstrations {
  count: number;
  /** Tokens of the longest, with its prompt. */
  longest: number;
  at(position: number): Promise<TargetSequence>;
}

/** The text with its coordinates, which are in the frame `from`, as the model must write them. */
function inFrame(text: string, { frame }: Prompt, from: Size | undefined): string {
  return frame && from ? moveCoordinates(text, from, frame, 0) : text;
}

/** The model's turns, and in an episode the replies between them. */
async function writtenTurns({ data, row, task, place, messages }: Prompt): Promise<Message[]> {
  const written: unknown = data.completion ?? (await blameAsync(place, () => task.task.demonstration?.(row)));
  if (typeof written === "string") return [{ role: "assistant", content: written }];
  if (!Array.isArray(written)) {
    throw new UserError(`${place}: sft needs a "completion" string in the row, or a task with a demonstration.`);
  }
  const all = blame(place, () => toMessages(written));
  const turns = afterPrompt(all, messages);
  return turns.length > 0 ? turns : all.slice(-1);
}

function turnTokens(text: string, started: string, { task }: Prompt, chat: Chat, isGuided: boolean): number[] {
  const [tag, trimmed] = [started.trim(), text.trimStart()];
  const rest = tag && trimmed.startsWith(tag) ? trimmed.slice(tag.length).trimStart() : text;
  // Guided sampling writes each opening tag by itself, so the model is taught those same tokens.
  const pieces = isGuided ? rest.split(new RegExp(`(${task.sections.map(opening).join("|")})`)) : [rest];
  return pieces.flatMap((piece) => chat.tokenizer.encodeQuoted((quote) => quote(piece)));
}

const NO_TOOLS: readonly ToolSchema[] = [];

/**
 * The tokens are joined as the sampler joins them, and only the model's own are taught. `from` is the frame of the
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
  const dialogue = chat.dialogue(task.agent?.schemas ?? NO_TOOLS);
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
      // What the template writes around a call is its own markup, and what the row wrote stays text.
      const write = (quote: (text: string) => string): string =>
        dialogue.write(quoteAll(shown, quote) as Message, messages);
      const isPlain = !turn.tool_calls?.length && !turn.reasoning_content;
      return isPlain ? turnTokens(shown.content, started, prompt, chat, isGuided) : chat.tokenizer.encodeQuoted(write);
    });
    for (const token of [...own, ...chat.stopIds.slice(0, 1)]) positions.push(tokens.push(token) - 1);
  }
  if (tokens.length > chat.contextLength) {
    throw new UserError(
      `${place}: prompt and completion have ${tokens.length} tokens, over the model's ${chat.contextLength}.`,
    );
  }
  if (positions.length === 0) throw new UserError(`${place}: the completion is empty.`);
  return { tokens, views: prompt.views, positions };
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
      const turns = success.turns ?? [{ role: "assistant", content: success.text }];
      // A node's text starts after what the template wrote.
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
