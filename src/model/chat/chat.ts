/** A model's way of talking: its tokenizer, its chat template, and the tokens that end a turn. */
import { z } from "zod";
import type { ResponseSettings } from "../../config/schema.js";
import { blame, UserError } from "../../util/errors.js";
import { type JsonObject, jsonObject, readJson, validate } from "../../util/files.js";
import { range } from "../../util/numbers.js";
import type { ModelFiles } from "../hub/model.js";
import type { ImagePlan } from "../vision/vision.js";
import type { ToolSchema } from "./call-formats.js";
import { Dialogue, type Rendering, turnEnd } from "./dialogue.js";
import { partsOf, withImages, withPlaceholders } from "./images.js";
import { type Message, otherFields, quoteAll } from "./message.js";
import { asTransformersLoads } from "./sentencepiece.js";
import { ChatTemplate, templateText } from "./template.js";
import { readTokenizerFile, Tokenizer } from "./tokenizer.js";

export type { Message };

export interface Chat {
  tokenizer: Tokenizer;
  hasTemplate: boolean;
  /** The model's whole input, up to where its reply starts. */
  prompt(messages: readonly Message[], images?: readonly ImagePlan[], tools?: readonly ToolSchema[]): number[];
  /** A conversation whose last turn has ended, for a model that judges it. With no template, its texts are joined. */
  transcript(messages: readonly Message[]): number[];
  /** How an episode with these tools, or with none, goes from turn to turn. */
  dialogue(tools: readonly ToolSchema[]): Dialogue;
  contextLength: number;
  /** Whether the model goes on with the last of these messages, in place of opening a turn. */
  continues(messages: readonly Message[]): boolean;
  /** Those of --chat-template-kwargs that the template never reads. */
  unreadKwargs: string[];
  /** Any of these ends the turn. The first is the one that SFT teaches. */
  stopIds: number[];
  /** Rows of the head that are never sampled: those with no token, and slots for images or video. */
  bannedIds: number[];
}

const MEDIA_TOKENS = ["<|image_pad|>", "<|video_pad|>", "<|vision_pad|>", "<|vision_start|>", "<|vision_end|>"];

const namedToken = z
  .union([z.string(), z.object({ content: z.string() }).transform((token) => token.content)])
  .nullish();
const namedTokens = z.object({
  bos_token: namedToken,
  eos_token: namedToken,
  pad_token: namedToken,
  unk_token: namedToken,
  sep_token: namedToken,
  cls_token: namedToken,
  mask_token: namedToken,
});
const endIds = z.object({ eos_token_id: z.union([z.int(), z.array(z.int())]).nullish() });

/** `now` is the date that a template sees, which a run keeps from its start. */
export type ChatSettings = Partial<ResponseSettings> & { now?: Date };

/** `tags` are the task's, such as "<think>". */
export function openChat(files: ModelFiles, tags: readonly string[], settings: ChatSettings = {}): Chat {
  const { companions, architecture } = files;
  const place = files.repository.id;
  const read = (path: string | undefined): JsonObject => (path ? readJson(path, jsonObject) : {});
  if (!companions["tokenizer.json"]) throw new UserError(`${place} has no tokenizer.json.`);
  const config = { ...read(companions["special_tokens_map.json"]), ...read(companions["tokenizer_config.json"]) };
  const { think = true, chatTemplateKwargs = {}, now = new Date() } = settings;
  const stored = readTokenizerFile(companions["tokenizer.json"]);
  const file = asTransformersLoads(stored, config, files.config.model_type);
  const tokenizer = blame(companions["tokenizer.json"], () => new Tokenizer(file, config, tags));
  const names = Object.entries(validate(namedTokens, config, place)).filter(([, token]) => token);
  const variables = Object.fromEntries(names);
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
  const stopIds = [...new Set([variables.eos_token ? tokenizer.idOf(variables.eos_token) : null, ...listed].flat())]
    .filter((id) => typeof id === "number")
    .filter((id) => id >= 0 && id < architecture.vocabSize);
  const { vision } = architecture;
  const media = new Set([vision?.slotId, ...MEDIA_TOKENS.map((token) => tokenizer.idOf(token))]);

  const continues = (messages: readonly Message[]): boolean =>
    messages.at(-1)?.role === "assistant" && !messages.at(-1)?.tool_calls?.length;

  function forTemplate(message: Message, quote: (text: string) => string): JsonObject {
    const content = vision && template ? partsOf(message, quote) : quote(message.content);
    const others = quoteAll(otherFields(message), quote) as JsonObject;
    return { role: quote(message.role), ...(!message.hasNoContent && { content }), ...others };
  }

  const rendering: Rendering = {
    tokenizer,
    source,
    stopTexts: stopIds.map((id) => tokenizer.decode([id])).filter(Boolean),
    render(messages, more, opensTurn) {
      const given = messages.map((message) => forTemplate(message, (text) => text));
      return template?.render(given, more, opensTurn) ?? messages.map(({ content }) => content).join("\n\n");
    },
  };
  // Gemma's and Phi's turns do not end with the tokenizer's EOS.
  const ending = template && turnEnd(rendering, stopIds);
  if (ending !== undefined) stopIds.unshift(...stopIds.splice(stopIds.indexOf(ending), 1));
  const dialogues = new WeakMap<readonly ToolSchema[], Dialogue>();
  function dialogue(tools: readonly ToolSchema[]): Dialogue {
    const known = dialogues.get(tools) ?? new Dialogue(rendering, tools);
    dialogues.set(tools, known);
    return known;
  }

  function prompt(
    messages: readonly Message[],
    images: readonly ImagePlan[] = [],
    tools?: readonly ToolSchema[],
  ): number[] {
    const placed = withImages(withPlaceholders(messages, images.length), images.length);
    const tokens = tokenizer.encodeQuoted((quote) => {
      const quoted = (tools ? dialogue(tools).opening(placed) : placed).map((message) => forTemplate(message, quote));
      if (!template) return quoted.map((message) => message.content).join("\n\n");
      const more = tools && dialogue(tools).variables(quoteAll(tools, quote));
      const text = continues(messages) ? template.unfinished(quoted, more) : template.render(quoted, more);
      if (!vision || images.length === 0) return text;
      const [slot, waiting] = [tokenizer.decode([vision.slotId]), [...images]];
      return text.replaceAll(vision.placeholder ?? slot, (found) => waiting.shift()?.text(slot) ?? found);
    });
    const outside = tokens.find((id) => id >= architecture.vocabSize);
    if (outside !== undefined) throw new UserError(`the token ${outside} is outside the model's vocabulary.`);
    return template ? tokens : [...tokenizer.opening(), ...tokens];
  }

  function transcript(messages: readonly Message[]): number[] {
    return tokenizer.encodeQuoted((quote) => {
      const quoted = messages.map((message) => forTemplate({ ...message, images: undefined }, quote));
      return template?.render(quoted, {}, false) ?? quoted.map(({ content }) => content).join("");
    });
  }

  const bannedIds = range(architecture.vocabSize).filter((id) => !tokenizer.has(id) || media.has(id));
  const unreadKwargs = Object.keys(chatTemplateKwargs).filter((key) => !template?.reads(key));
  const [hasTemplate, { contextLength }] = [template !== undefined, architecture];
  return {
    tokenizer,
    hasTemplate,
    prompt,
    transcript,
    dialogue,
    contextLength,
    continues,
    unreadKwargs,
    stopIds,
    bannedIds,
  };
}
