/** From checked rows to the model's input. */
import { blame, must, UserError } from "../base/errors.js";
import type { Notify } from "../base/events.js";
import type { Chat } from "../chat/chat.js";
import type { ResponseSettings } from "../config/schema.js";
import type { Architecture } from "../models/architecture.js";
import type { TaskRow } from "../rewards/call.js";
import type { Prompt } from "../rollout/responses.js";
import { opening } from "../tasks/format.js";
import type { Selection } from "./dataset.js";

/** Prompts that are encoded when they are asked for. */
export interface Prompts {
  count: number;
  /** Tokens of the longest that was encoded up front. */
  longest: number;
  /** The tags of each task that they have. */
  sections: (readonly string[])[];
  at(position: number): Prompt;
}

export interface PromptContext {
  chat: Chat;
  architecture: Architecture;
  settings: ResponseSettings;
  notify: Notify;
}

/** The opening tag of the thought and the space after it, if the chat template has already written them. */
function startedText(chat: Chat, tokens: readonly number[], tag: string): string {
  if (!chat.hasTemplate) return "";
  const tail = chat.tokenizer.decode(tokens.slice(-tag.length - 8));
  return tail.trimEnd().endsWith(tag) ? tail.slice(tail.lastIndexOf(tag)) : "";
}

export function encodePrompt(row: TaskRow, chat: Chat): Prompt {
  const tokens = blame(row.place, () => chat.prompt(row.messages));
  if (tokens.length === 0) throw new UserError(`${row.place}: the prompt is empty.`);
  return { ...row, tokens, started: startedText(chat, tokens, opening(must(row.task.sections[0]))) };
}

export function promptLimit({ architecture, settings }: PromptContext): number {
  const room = architecture.context - settings.maxThoughtTokens - settings.maxAnswerTokens;
  // Models do run past their stated context, so response limits that fill it by themselves bound nothing.
  return settings.maxPromptTokens ?? (room > 0 ? room : architecture.context);
}

export function overLimit({ place, tokens }: Prompt, limit: number): UserError {
  return new UserError(
    `${place}: the prompt has ${tokens.length} tokens, over the limit of ${limit}. ` +
      "Raise --max-prompt-tokens, or pass --long-prompts skip.",
  );
}

/** So many of the longest rows are always encoded, to learn how long prompts get. */
const MEASURED = 200;

/**
 * A prompt is never cut: one over the limit is refused, or skipped and counted. A token holds at least a byte, so only
 * rows with enough bytes can be over, and encoding the others can wait. That lets a million rows start quickly.
 */
export function encodePrompts({ dataset, indices }: Selection, context: PromptContext): Prompts {
  const { chat, settings } = context;
  const limit = promptLimit(context);
  const encode = (index: number): Prompt => encodePrompt(dataset.row(index), chat);
  const sizes = Float64Array.from(indices, (index) => must(dataset.bytes[index])).sort();
  const measuredFrom = sizes.at(-MEASURED) ?? 0;
  // The tokens that the template adds to each pattern of roles, with a margin for merges at the edges.
  const framing = new Map<number, number>();
  const skipped: string[] = [];
  let [longest, measured] = [0, 0];
  const kept = indices.filter((index) => {
    const [bytes, pattern] = [must(dataset.bytes[index]), must(dataset.patterns[index])];
    const mayBeOver = bytes === 0 || bytes + (framing.get(pattern) ?? Infinity) > limit;
    if (!mayBeOver && (bytes < measuredFrom || (bytes === measuredFrom && measured++ >= MEASURED))) return true;
    const prompt = encode(index);
    if (!framing.has(pattern)) {
      const bare = prompt.messages.map(({ role }) => ({ role, content: "." }));
      framing.set(pattern, blame(prompt.place, () => chat.prompt(bare)).length + 8 * bare.length);
    }
    if (prompt.tokens.length <= limit) longest = Math.max(longest, prompt.tokens.length);
    else if (settings.longPrompts === "refuse") throw overLimit(prompt, limit);
    else skipped.push(prompt.place);
    return prompt.tokens.length <= limit;
  });
  if (kept.length === 0) throw new UserError(`Every prompt is over the limit of ${limit} tokens.`);
  if (skipped.length > 0) {
    const named = `${skipped.slice(0, 5).join("; ")}${skipped.length > 5 ? "; …" : ""}`;
    context.notify({
      type: "warning",
      message: `Skipped ${skipped.length} of ${indices.length} prompts, over ${limit} tokens: ${named}`,
    });
  }
  const sections = Array.from(dataset.tasks, (task) => task.sections);
  return {
    count: kept.length,
    longest: skipped.length > 0 ? limit : longest,
    sections,
    at: (position) => encode(must(kept[position])),
  };
}
