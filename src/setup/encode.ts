/** Encodes checked rows as the model's input, and holds them to the limit on a prompt's length. */

import type { ResponseSettings } from "../config/schema.js";
import type { Size } from "../images/picture.js";
import type { Architecture } from "../model/architecture.js";
import type { Chat, Message } from "../model/chat/chat.js";
import type { Dialogue } from "../model/chat/dialogue.js";
import { pictureToSend, placeViews, viewsOf } from "../model/chat/images.js";
import { textOf } from "../model/chat/message.js";
import { TemplateFailure } from "../model/chat/template.js";
import type { ImagePlan } from "../model/vision/vision.js";
import type { Prompt, Prompts } from "../rollout/responses.js";
import { levelLimits } from "../rollout/stages.js";
import type { LoadedTask } from "../scoring/loaded-task.js";
import type { TaskRow } from "../scoring/rewards/call.js";
import { closing, openedIn, opening, tagsOf } from "../scoring/sections.js";
import { blame, blameAsync, must, UserError } from "../util/errors.js";
import type { Notify } from "../util/events.js";
import { warning } from "../util/events.js";
import { largest, sum } from "../util/numbers.js";
import { option, phrase, type Wording } from "../util/phrase.js";
import type { Selection } from "./dataset.js";

export interface PromptContext {
  chat: Chat;
  architecture: Architecture;
  settings: ResponseSettings;
  notify: Notify;
}

/** The opening tag of the thought and what follows it, if the chat template or the last message has written them. */
function startedText(chat: Chat, messages: readonly Message[], tokens: readonly number[], section: string): string {
  const tag = opening(section);
  const written = chat.continues(messages) ? must(messages.at(-1)).content : "";
  const opened = written.lastIndexOf(tag);
  if (opened > written.lastIndexOf(closing(section))) return written.slice(opened);
  if (!chat.hasTemplate) return "";
  return openedIn(chat.tokenizer.decode(tokens.slice(-tag.length - 8)), section);
}

function planImages(sizes: readonly Size[], { architecture, settings }: PromptContext): ImagePlan[] {
  return sizes.map((size) => {
    if (!architecture.vision) throw new UserError("the row has an image, and the model reads text only");
    return architecture.vision.plan(size, settings);
  });
}

export const frameSentence = ({ width, height }: Size): string =>
  `Coordinates run from the top left corner to ${width} across and ${height} down.`;

/** Tells the model the range of its coordinates, at the end of the user's last message. */
function withFrame(messages: readonly Message[], frame: Size): Message[] {
  const last = messages.findLast(({ role }) => role === "user");
  return messages.map((message) =>
    message === last ? { ...last, content: `${last.content}\n${frameSentence(frame)}` } : message,
  );
}

/** The most tokens that `frameSentence`, or the tags around one view, can take. */
const FRAME_TOKENS = 90;

/** A text of up to this many characters is encoded in about a second, so its tokens are simply counted. */
const QUICK_CHARACTERS = 1e6;

function isFarTooLong({ messages, templateKwargs }: TaskRow, context: PromptContext): boolean {
  const text = messages.map(textOf).join("") + (templateKwargs ? JSON.stringify(templateKwargs) : "");
  return text.length > QUICK_CHARACTERS && context.chat.tokenizer.isFarOver(text, promptLimit(context));
}

export const dialogueOf = ({ task, templateKwargs }: TaskRow, chat: Chat): Dialogue =>
  chat.dialogue(task.agent?.schemas, templateKwargs);

/** Runs work on a row's prompt. A failure is reported as the row's, unless it is in the template's own code. */
function onRow<T>({ place }: TaskRow, work: () => T): T {
  try {
    return blame(place, work);
  } catch (error) {
    const { cause } = error as Error;
    throw cause instanceof TemplateFailure
      ? new UserError(`${cause.message} (first met on ${place})`, { cause })
      : error;
  }
}

function warnOfUnreadKwargs({ templateKwargs = {} }: TaskRow, { chat, notify }: PromptContext): void {
  for (const key of chat.unreadKwargs(templateKwargs)) {
    const source = key in templateKwargs ? "a row's chat_template_kwargs" : option("chatTemplateKwargs");
    notify(warning(phrase`The chat template never reads "${key}" of ${source}.`));
  }
}

/** Whether the row is run by its task's `rollout`. A conversation that is given to such a task's model is not. */
const isProgram = ({ task, messages }: TaskRow): boolean => task.task.rollout !== undefined && messages.length === 0;

/** A program's prompts are not known until it runs, so memory is planned for a first one of this many tokens. */
const firstPromptTokens = (context: PromptContext): number =>
  context.settings.maxPromptTokens ?? Math.min(1024, promptLimit(context));

function unexpandedPrompt(row: TaskRow, plans: readonly ImagePlan[], { chat, architecture, settings }: PromptContext) {
  const vision = must(architecture.vision);
  const kept = plans.map((plan) => ({ ...plan, text: (slot: string) => vision.placeholder ?? slot }));
  const pictures = () =>
    Promise.all(row.images.map((image) => pictureToSend(image, (size) => vision.plan(size, settings))));
  return {
    tokens: chat.prompt(row.messages, kept, dialogueOf(row, chat)),
    pictures: () => blameAsync(row.place, pictures),
  };
}

export function encodePrompt(row: TaskRow, context: PromptContext): Prompt {
  const { chat, architecture, settings } = context;
  if (isProgram(row)) {
    const encode = (call: TaskRow): Prompt => encodePrompt(call, context);
    const program = { chat, settings, encode, firstPromptTokens: firstPromptTokens(context) };
    return { ...row, tokens: [], started: "", program };
  }
  warnOfUnreadKwargs(row, context);
  if (isFarTooLong(row, context)) throw overLimit(row, promptLimit(context));
  return onRow(row, () => {
    const plans = planImages(row.images, context);
    const frame = row.task.task.coordinates ? plans[0]?.frame : undefined;
    const messages = frame ? withFrame(row.messages, frame) : row.messages;
    const tokens = chat.prompt(messages, plans, dialogueOf(row, chat));
    if (tokens.length === 0) throw new UserError("the prompt is empty.");
    const all = plans.flatMap((plan, i) => viewsOf(must(row.images[i]), plan, row.place));
    const unexpanded = () => ({ ...unexpandedPrompt({ ...row, messages }, plans, context), length: tokens.length });
    const views =
      architecture.vision &&
      placeViews(tokens, architecture.vision.slotId, all).map((view) => ({ ...view, unexpanded }));
    return {
      ...row,
      messages,
      tokens,
      views,
      frame,
      started: startedText(chat, messages, tokens, must(row.task.sections[0])),
    };
  });
}

export function promptLimit({ architecture, settings }: PromptContext): number {
  const room = architecture.contextLength - sum(levelLimits(settings));
  // Models do run past their stated context, so response limits that fill it by themselves bound nothing.
  return settings.maxPromptTokens ?? (room > 0 ? room : architecture.contextLength);
}

function overLimit({ place, tokens }: TaskRow & Partial<Prompt>, limit: number): UserError {
  const size = tokens ? `${tokens.length} tokens` : `more than ${2 * limit} tokens`;
  return new UserError(
    phrase`${place}: the prompt has ${size}, over the limit of ${limit}. Raise ${option("maxPromptTokens")},
        or pass ${option("longPrompts", "skip")}.`,
    { code: "BAD_DATA" },
  );
}

const OWN_FORM = phrase`Pass ${option("responseForm", "reasoning")}, without ${option("think", false)}, to use the model's
    own form. If the template has a switch for thinking, ${option("chatTemplateKwargs")} can turn it off.`;

/**
 * Some templates, such as R1's, open a thought whatever the task asks for. The model's thought would then be scored and
 * trained as the task's response, so that is refused. A task with no tags may want the whole completion, as in TRL, and
 * gets a warning.
 */
function checkOpenThought(text: string, { task, place }: TaskRow, { chat, settings }: PromptContext): Wording[] {
  if (!chat.hasTemplate || task.sections[0] === "think" || openedIn(text, "think") === "") return [];
  if (settings.think !== false && tagsOf(task.sections).length === 0) return [THOUGHT_IN_COMPLETION];
  throw new UserError(
    phrase`The chat template opens <think> after the prompt of ${place}, and the task's responses do not close it. ${OWN_FORM}`,
    { code: "BAD_OPTION" },
  );
}

const THOUGHT_IN_COMPLETION = phrase`The chat template opens <think>, so each completion starts with a thought. ${OWN_FORM}`;
const UNLISTED_TOOLS =
  "The chat template has no place for tools, so they are listed in the system message. " +
  "The model may need a warm-up with sft before it calls them.";

/**
 * Checks the template on a row's roles and variables. `tokens` bounds what it adds to the messages of any row that has the
 * same, with a margin for merges at their edges.
 */
function probeTemplate(row: TaskRow, context: PromptContext): { tokens: number; warnings: Wording[] } {
  const { chat } = context;
  const bare = row.messages.map((message) => ({ ...message, content: ".", images: undefined }));
  const dialogue = onRow(row, () => dialogueOf(row, chat));
  const text = onRow(row, () => chat.promptText(bare, dialogue));
  const warnings = checkOpenThought(text, row, context);
  if (dialogue.support?.listing === "nowhere") warnings.push(UNLISTED_TOOLS);
  // Every row may have tools of its own, and encoding all of them would take minutes.
  const size = row.templateKwargs ? Buffer.byteLength(text) : chat.tokenizer.encode(text).length;
  return { tokens: size + 8 * bare.length + 1, warnings };
}

/** This many of the longest rows are always encoded, to learn how long prompts get. */
const MEASURED = 200;

/**
 * A prompt is never cut: one over the limit is refused, or skipped and counted. A token holds at least a byte, so only
 * rows with enough bytes can be over, and encoding the others can wait. That lets a million rows start quickly.
 */
export function encodePrompts({ dataset, indices }: Selection, context: PromptContext): Prompts {
  const { settings } = context;
  const limit = promptLimit(context);
  const encode = (index: number): Prompt => encodePrompt(dataset.row(index), context);
  let largestView = 0;
  // Each bound is the row's bytes plus its images' tokens. `added` holds the template's part, by pattern of roles.
  const bounds = Float64Array.from(indices, (index) => {
    const images = dataset.imageSizes.get(index);
    if (!images) return must(dataset.bytes[index]);
    const plans = blame(dataset.place(index), () => planImages(images, context));
    const counts = plans.flatMap((plan) => plan.views.map((view) => view.count));
    largestView = largest([largestView, ...counts]);
    return must(dataset.bytes[index]) + sum(counts) + FRAME_TOKENS * (1 + counts.length);
  });
  const sizes = bounds.toSorted();
  const measuredFrom = sizes.at(-MEASURED) ?? 0;
  const added = new Map<number, number>();
  const ofPrograms = new Set<number>();
  const skipped: string[] = [];
  const warnings = new Set<Wording>();
  let [longest, measured] = [0, 0];
  const kept = indices.filter((index, at) => {
    const [bytes, pattern] = [must(bounds[at]), must(dataset.patterns[index])];
    const mayBeOver = (): boolean => bytes === 0 || bytes + (added.get(pattern) ?? Infinity) > limit;
    const isAmongLongest = (): boolean => bytes > measuredFrom || (bytes === measuredFrom && measured++ < MEASURED);
    if (ofPrograms.has(pattern)) return true;
    const isEncoded = added.has(pattern) && (mayBeOver() || isAmongLongest());
    if (added.has(pattern) && !isEncoded) return true;
    const row = dataset.row(index);
    if (isProgram(row)) {
      ofPrograms.add(pattern);
      longest = Math.max(longest, firstPromptTokens(context));
      return true;
    }
    if (isFarTooLong(row, context)) {
      if (settings.longPrompts !== "skip") throw overLimit(row, limit);
      skipped.push(row.place);
      return false;
    }
    if (!isEncoded) {
      const probed = probeTemplate(row, context);
      added.set(pattern, probed.tokens);
      for (const message of probed.warnings) warnings.add(message);
      warnOfUnreadKwargs(row, context);
      if (row.templateKwargs && !mayBeOver() && !isAmongLongest()) return true;
    }
    const prompt = encodePrompt(row, context);
    if (prompt.tokens.length <= limit) longest = Math.max(longest, prompt.tokens.length);
    else if (settings.longPrompts === "refuse") throw overLimit(prompt, limit);
    else skipped.push(prompt.place);
    return prompt.tokens.length <= limit;
  });
  if (kept.length === 0)
    throw new UserError(`Every prompt is over the limit of ${limit} tokens.`, { code: "BAD_DATA" });
  for (const message of warnings) context.notify(warning(message));
  if (skipped.length > 0) {
    const named = `${skipped.slice(0, 5).join("; ")}${skipped.length > 5 ? "; …" : ""}`;
    context.notify(warning(`Skipped ${skipped.length} of ${indices.length} prompts, over ${limit} tokens: ${named}`));
  }
  const sections = Array.from(dataset.tasks, (task) => task.sections);
  return {
    count: kept.length,
    longest: skipped.length > 0 ? limit : longest,
    largestView,
    sections,
    agent: [...dataset.tasks].find((task) => task.agent)?.agent,
    at: (position) => encode(must(kept[position])),
    row: (position) => dataset.row(must(kept[position])),
  };
}

/** Encodes a conversation that a user has typed or a program has passed, and refuses one that is too long. */
export function encodeConversation(row: Omit<TaskRow, "data" | "row">, context: PromptContext): Prompt {
  const prompt = encodePrompt({ ...row, data: {}, row: {} }, context);
  if (prompt.tokens.length > promptLimit(context)) throw overLimit(prompt, promptLimit(context));
  return prompt;
}

/** Wraps prompts of one task that are already encoded. */
export function promptsOf(list: readonly Prompt[], { sections, agent }: LoadedTask): Prompts {
  const at = (position: number): Prompt => must(list[position]);
  return {
    count: list.length,
    longest: largest([0, ...list.map(({ tokens }) => tokens.length)]),
    largestView: largest([0, ...list.flatMap(({ views = [] }) => views.map((view) => view.count))]),
    sections: [sections],
    agent,
    at,
    row: at,
  };
}
