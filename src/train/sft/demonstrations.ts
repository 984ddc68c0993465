/** What `sft` teaches: each row's `completion`, the task's demonstration, or a run's successes. */
import type { Size } from "../../images/picture.js";
import type { TargetSequence } from "../../objective/terms.js";
import type { Prompt } from "../../rollout/responses.js";
import { moveCoordinates } from "../../tasks/coordinates.js";
import { toMessages } from "../../tasks/messages.js";
import { opening } from "../../tasks/sections.js";
import { blame, blameAsync, UserError } from "../../util/errors.js";
import { range } from "../../util/numbers.js";
import type { Inputs } from "../inputs/read-inputs.js";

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

async function responseText(prompt: Prompt): Promise<string> {
  const { data, row, task, started, place, images } = prompt;
  const written = data.completion;
  const own = Array.isArray(written) ? blame(place, () => toMessages(written)).at(-1)?.content : written;
  const text: unknown = own ?? (await blameAsync(place, () => task.task.demonstration?.(row)));
  if (typeof text !== "string") {
    throw new UserError(`${place}: sft needs a "completion" string in the row, or a task with a demonstration.`);
  }
  const [tag, trimmed] = [started.trim(), text.trimStart()];
  return inFrame(tag && trimmed.startsWith(tag) ? trimmed.slice(tag.length).trimStart() : text, prompt, images[0]);
}

function example(prompt: Prompt, text: string, { chat, settings, stored }: Inputs): TargetSequence {
  const { sections } = prompt.task;
  // Guided sampling writes each opening tag by itself, so the model is taught those same tokens.
  const pieces = settings.tags === "guided" ? text.split(new RegExp(`(${sections.map(opening).join("|")})`)) : [text];
  const response = pieces.flatMap((piece) => chat.tokenizer.encodeQuoted((quote) => quote(piece)));
  const tokens = [...prompt.tokens, ...response, ...chat.stopIds.slice(0, 1)];
  const { contextLength: context } = stored.files.architecture;
  if (tokens.length > context) {
    throw new UserError(
      `${prompt.place}: prompt and completion have ${tokens.length} tokens, over the model's ${context}.`,
    );
  }
  if (tokens.length === prompt.tokens.length) throw new UserError(`${prompt.place}: the completion is empty.`);
  return { tokens, views: prompt.views, positions: range(tokens.length - prompt.tokens.length, prompt.tokens.length) };
}

/** A demonstration for an image may take a search, so only this many are made before training. */
const SEARCHED = 20;

export async function demonstrationsOf(inputs: Inputs): Promise<Demonstrations> {
  const { prompts, successes, rows } = inputs;
  const count = successes?.length ?? prompts.count;
  async function at(position: number): Promise<TargetSequence> {
    const success = successes?.[position];
    const prompt = success ? inputs.encode(rows.dataset.row(success.row)) : prompts.at(position);
    return example(prompt, success ? inFrame(success.text, prompt, success.frame) : await responseText(prompt), inputs);
  }
  let longest = 0;
  for (const position of range(prompts.largestView > 0 ? Math.min(count, SEARCHED) : count)) {
    const { tokens, positions } = await at(position);
    longest = Math.max(longest, tokens.length, prompts.longest + positions.length);
  }
  return { count, longest, at };
}
