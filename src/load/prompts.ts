/** From a task and its data to prompts. Every row is checked here, before the model loads. */
import { z } from "zod";
import { blame, must, UserError } from "../base/errors.js";
import type { Notify } from "../base/events.js";
import { jsonObject, validate } from "../base/files.js";
import type { Chat, Message } from "../chat/chat.js";
import type { ResponseSettings } from "../config/schema.js";
import { readRows, type SourceRow } from "../data/rows.js";
import type { Architecture } from "../models/architecture.js";
import type { Prompt } from "../rollout/responses.js";
import { DEFAULT_SECTIONS, opening } from "../tasks/format.js";
import type { AnyRow, Task } from "../tasks/task.js";

export interface TaskRow extends SourceRow {
  /** As the task's schema returned it. */
  row: AnyRow;
  messages: Message[];
}

const conversation = z.array(z.object({ role: z.string(), content: z.string() })).min(1);

/** A field that is missing would otherwise reach the model as the word "undefined". */
function promptOf(task: Task, row: AnyRow): unknown {
  const prompt: unknown = task.prompt(row);
  const shown = typeof prompt === "string" ? prompt : (JSON.stringify(prompt) ?? "undefined");
  if (!shown.includes("undefined") || JSON.stringify(row).includes("undefined")) return prompt;
  const missing: string[] = [];
  const get = (target: AnyRow, key: string | symbol): unknown => {
    if (typeof key === "string" && !(key in target)) missing.push(key);
    return Reflect.get(target, key);
  };
  task.prompt(new Proxy(row, { get }));
  if (missing.length > 0) throw new Error(`the prompt reads "${missing[0]}", which the row does not have`);
  return prompt;
}

function checkRow(task: Task, { data, place }: SourceRow): TaskRow {
  return blame(place, () => {
    let row: AnyRow;
    try {
      row = task.schema ? task.schema.parse(data) : data;
    } catch (error) {
      throw error instanceof z.core.$ZodError ? new Error(z.prettifyError(error)) : error;
    }
    const prompt = promptOf(task, row);
    const messages =
      typeof prompt === "string"
        ? [{ role: "user", content: prompt }]
        : validate(conversation, prompt, "the prompt must be a string or a list of messages");
    const needsSystem = task.system !== undefined && messages[0]?.role !== "system";
    if (needsSystem) messages.unshift({ role: "system", content: must(task.system) });
    return { data, place, row, messages };
  });
}

/** The first `limit` rows of the file, or of those that the task generates if there is no file. */
export function loadRows(
  task: Task,
  { data, seed }: { data?: string; seed: number },
  split: "train" | "test",
  limit?: number,
): TaskRow[] {
  if (data === undefined && !task.generate) throw new UserError("--data is required: this task generates no rows.");
  const generated = (): SourceRow[] =>
    blame("The task's generate", () =>
      validate(z.array(jsonObject).min(1), task.generate?.(split, seed), "its rows"),
    ).map((row, i) => ({ data: row, place: `generated ${split} row ${i}` }));
  return (data === undefined ? generated() : readRows(data)).slice(0, limit).map((row) => checkRow(task, row));
}

/** The opening tag of the thought and the space after it, if the chat template has already written them. */
function startedText(chat: Chat, tokens: readonly number[], tag: string): string {
  if (!chat.hasTemplate) return "";
  const tail = chat.tokenizer.decode(tokens.slice(-tag.length - 8));
  return tail.trimEnd().endsWith(tag) ? tail.slice(tail.lastIndexOf(tag)) : "";
}

export interface PromptContext {
  chat: Chat;
  architecture: Architecture;
  sections: readonly string[] | undefined;
  settings: ResponseSettings;
  notify: Notify;
}

/** A prompt is never cut: one over the limit is refused, or skipped and counted. */
export function encodePrompts(rows: readonly TaskRow[], context: PromptContext): Prompt[] {
  const { chat, architecture, settings } = context;
  const room = architecture.context - settings.maxThoughtTokens - settings.maxAnswerTokens;
  // Models do run past their stated context, so response limits that fill it by themselves bound nothing.
  const limit = settings.maxPromptTokens ?? (room > 0 ? room : architecture.context);
  const tag = opening(must((context.sections ?? DEFAULT_SECTIONS)[0]));
  const skipped: string[] = [];
  const prompts = rows.flatMap(({ row, messages, place }, index) => {
    const tokens = blame(place, () => chat.prompt(messages));
    if (tokens.length === 0) throw new UserError(`${place}: the prompt is empty.`);
    if (tokens.length <= limit) return [{ index, row, place, tokens, started: startedText(chat, tokens, tag) }];
    if (settings.longPrompts === "refuse") {
      throw new UserError(
        `${place}: the prompt has ${tokens.length} tokens, over the limit of ${limit}. ` +
          "Raise --max-prompt-tokens, or pass --long-prompts skip.",
      );
    }
    skipped.push(place);
    return [];
  });
  if (prompts.length === 0) throw new UserError(`Every prompt is over the limit of ${limit} tokens.`);
  if (skipped.length > 0) {
    const named = `${skipped.slice(0, 5).join("; ")}${skipped.length > 5 ? "; …" : ""}`;
    const message = `Skipped ${skipped.length} of ${rows.length} prompts, over ${limit} tokens: ${named}`;
    context.notify({ type: "warning", message });
  }
  return prompts;
}
