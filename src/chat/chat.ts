/** A model's way of talking: its tokenizer, its chat template, and the tokens that end a turn. */
import { z } from "zod";
import type { ResponseSettings } from "../config/schema.js";
import type { ModelFiles } from "../hub/model.js";
import type { ImagePlan } from "../models/vision.js";
import { UserError } from "../util/errors.js";
import { type JsonObject, jsonObject, readJson, validate } from "../util/files.js";
import { range } from "../util/numbers.js";
import { partsOf, withImages } from "./images.js";
import { ChatTemplate, templateText } from "./template.js";
import { Tokenizer } from "./tokenizer.js";

export interface Message {
  role: string;
  content: string;
  /** The offsets in `content` at which the row's next images stand, if the conversation places them itself. */
  images?: number[];
}

export interface Chat {
  tokenizer: Tokenizer;
  hasTemplate: boolean;
  /** The model's whole input, up to where its reply starts. */
  prompt(messages: readonly Message[], images?: readonly ImagePlan[]): number[];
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
  const tokenizer = new Tokenizer(companions["tokenizer.json"], config, tags);
  const names = Object.entries(validate(namedTokens, config, place)).filter(([, token]) => token);
  const variables = Object.fromEntries(names);
  const { think = true, behaviourVersion = 2, chatTemplateKwargs, now = new Date() } = settings;
  const kwargs = { ...(!think && behaviourVersion > 1 && { enable_thinking: false }), ...chatTemplateKwargs };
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

  function prompt(messages: readonly Message[], images: readonly ImagePlan[] = []): number[] {
    const tokens = tokenizer.encodeQuoted((quote) => {
      const quoted = withImages(messages, images.length).map((message) => ({
        role: quote(message.role),
        content: vision && template ? partsOf(message, quote) : quote(message.content),
      }));
      if (!template) return quoted.map((message) => message.content).join("\n\n");
      const text = template.render(quoted);
      if (!vision || images.length === 0) return text;
      const [slot, waiting] = [tokenizer.decode([vision.slotId]), [...images]];
      return text.replaceAll(slot, () => waiting.shift()?.text(slot) ?? slot);
    });
    const outside = tokens.find((id) => id >= architecture.vocabSize);
    if (outside !== undefined) throw new UserError(`the token ${outside} is outside the model's vocabulary.`);
    return template ? tokens : [...tokenizer.opening(), ...tokens];
  }

  const bannedIds = range(architecture.vocabSize).filter((id) => !tokenizer.has(id) || media.has(id));
  return { tokenizer, hasTemplate: template !== undefined, prompt, stopIds, bannedIds };
}
