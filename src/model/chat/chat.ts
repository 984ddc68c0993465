/** A model's way of talking: its tokenizer, its chat template, and the tokens that end a turn. */
import { z } from "zod";
import type { ResponseSettings } from "../../config/schema.js";
import { blame, must, UserError } from "../../util/errors.js";
import { type JsonObject, jsonObject, readJson, validate } from "../../util/files.js";
import { range } from "../../util/numbers.js";
import type { ModelFiles } from "../hub/model.js";
import type { ImagePlan } from "../vision/vision.js";
import type { ToolSchema } from "./call-formats.js";
import { Dialogue, endOfTurn, type Rendering } from "./dialogue.js";
import { partsOf, withImages, withPlaceholders } from "./images.js";
import { type Message, otherFields, type Quote, quoteMessage } from "./message.js";
import { ChatTemplate, templateText } from "./template.js";
import { namedTokensOf, Tokenizer, tokenizerConfig, tokenizerFileOf } from "./tokenizer.js";

export type { Message };

export interface Chat {
  tokenizer: Tokenizer;
  hasTemplate: boolean;
  /** The model's whole input, up to where its reply starts. */
  prompt(messages: readonly Message[], images?: readonly ImagePlan[], dialogue?: Dialogue): number[];
  /** The text of a prompt with no images, which is much quicker to get than its tokens. */
  promptText(messages: readonly Message[], dialogue: Dialogue): string;
  /** A conversation whose last turn has ended, for a model that judges it. With no template, its texts are joined. */
  transcript(messages: readonly Message[]): number[];
  /** How a conversation goes from turn to turn, given the task's tools and the row's variables for the template. */
  dialogue(tools?: readonly ToolSchema[], kwargs?: JsonObject): Dialogue;
  contextLength: number;
  /** Whether the model goes on with the last of these messages, in place of opening a turn. */
  continues(messages: readonly Message[]): boolean;
  /** Those of the run's and a row's variables that the template never reads. Each is returned only once. */
  unreadKwargs(ofRow?: JsonObject): string[];
  /** The tokens that end a turn. The first is the template's own, and the one that `sft` teaches. */
  stopIds: number[];
  /** Ids that are never sampled: those with no token, and the slots for images, video or audio. */
  bannedIds: number[];
}

const MEDIA_TOKENS = [
  "<|image_pad|>",
  "<|video_pad|>",
  "<|vision_pad|>",
  "<|vision_start|>",
  "<|vision_end|>",
  "<|audio|>",
  "<|video|>",
];

const endIds = z.object({ eos_token_id: z.union([z.int(), z.array(z.int())]).nullish() });

/** `now` is the date that a template sees, which a run keeps from its start. */
export type ChatSettings = Partial<ResponseSettings> & { now?: Date };

/** Reads a model's tokenizer and template. `tags` are the task's, such as "<think>", which a prompt may name. */
export function openChat(files: ModelFiles, tags: readonly string[], settings: ChatSettings = {}): Chat {
  const { companions, architecture } = files;
  const place = files.repository.id;
  const read = (path: string | undefined): JsonObject => (path ? readJson(path, jsonObject) : {});
  const { think = true, chatTemplateKwargs = {}, now = new Date() } = settings;
  const [file, config, variables] = [tokenizerFileOf(files), tokenizerConfig(files), namedTokensOf(files)];
  const tokenizer = blame(must(companions["tokenizer.json"]), () => new Tokenizer(file, config, tags));
  // Transformers always defines `tools` and `documents`, and templates compare them with none.
  const implied = { tools: null, documents: null, ...(!think && { enable_thinking: false }) };
  const kwargs = { ...implied, ...chatTemplateKwargs };
  const source = templateText(files, config);
  const template = source === undefined ? undefined : new ChatTemplate(source, { ...variables, ...kwargs }, now, place);

  const listed = [
    read(companions["generation_config.json"]),
    files.config,
    validate(jsonObject, files.config.text_config ?? {}, place),
  ].map((source) => validate(endIds, source, place).eos_token_id);
  let stopIds = [...new Set([variables.eos_token ? tokenizer.idOf(variables.eos_token) : null, ...listed].flat())]
    .filter((id) => typeof id === "number")
    .filter((id) => id >= 0 && id < architecture.vocabSize);
  const { vision } = architecture;
  const media = new Set([vision?.slotId, ...MEDIA_TOKENS.map((token) => tokenizer.idOf(token))]);

  const continues = (messages: readonly Message[]): boolean =>
    messages.at(-1)?.role === "assistant" && !messages.at(-1)?.tool_calls?.length;

  function forTemplate(message: Message): JsonObject {
    const content = vision && template ? partsOf(message) : message.content;
    return { role: message.role, ...(!message.hasNoContent && { content }), ...otherFields(message) };
  }
  const joined = (messages: readonly Message[], separator: string): string =>
    messages.map(({ content }) => content).join(separator);

  const rendering: Rendering = {
    tokenizer,
    source,
    get stopTexts() {
      return stopIds.map((id) => tokenizer.decode([id])).filter(Boolean);
    },
    render: (messages, more, opensTurn) =>
      template?.render(messages.map(forTemplate), more, opensTurn) ?? joined(messages, "\n\n"),
  };
  // The turns of Gemma, of Phi and of base models do not end with the tokenizer's EOS.
  const ending = template && endOfTurn(rendering, stopIds);
  if (ending !== undefined && ending < architecture.vocabSize) stopIds = [...new Set([ending, ...stopIds])];

  const dialogue: Chat["dialogue"] = (tools = [], kwargs = {}) => new Dialogue(rendering, tools, kwargs);

  function promptText(messages: readonly Message[], within: Dialogue, quote: Quote = (text) => text): string {
    const shown = within.opening(messages, quote);
    if (template && continues(messages)) return template.unfinished(shown.map(forTemplate), within.variables(quote));
    return rendering.render(shown, within.variables(quote), true);
  }

  function prompt(messages: readonly Message[], images: readonly ImagePlan[] = [], within = dialogue()): number[] {
    const placed = withImages(withPlaceholders(messages, images.length), images.length);
    const tokens = tokenizer.encodeQuoted((quote) => {
      const text = promptText(placed, within, quote);
      if (!template || !vision || images.length === 0) return text;
      const [slot, waiting] = [tokenizer.decode([vision.slotId]), [...images]];
      return text.replaceAll(vision.placeholder ?? slot, (found) => waiting.shift()?.text(slot) ?? found);
    });
    const outside = tokens.find((id) => id >= architecture.vocabSize);
    if (outside !== undefined) throw new UserError(`the token ${outside} is outside the model's vocabulary.`);
    return template ? tokens : [...tokenizer.opening(), ...tokens];
  }

  function transcript(messages: readonly Message[]): number[] {
    return tokenizer.encodeQuoted((quote) => {
      const quoted = messages.map((message) => quoteMessage({ ...message, images: undefined }, quote));
      return template?.render(quoted.map(forTemplate), {}, false) ?? joined(quoted, "");
    });
  }

  const reported = new Set<string>();
  function unreadKwargs({ tools: _, ...ofRow }: JsonObject = {}): string[] {
    const keys = Object.keys({ ...chatTemplateKwargs, ...ofRow });
    const unread = keys.filter((key) => !template?.reads(key) && !reported.has(key));
    for (const key of unread) reported.add(key);
    return unread;
  }

  const bannedIds = range(architecture.vocabSize).filter((id) => !tokenizer.has(id) || media.has(id));
  const [hasTemplate, { contextLength }] = [template !== undefined, architecture];
  return {
    tokenizer,
    hasTemplate,
    prompt,
    promptText,
    transcript,
    dialogue,
    contextLength,
    continues,
    unreadKwargs,
    stopIds,
    bannedIds,
  };
}
