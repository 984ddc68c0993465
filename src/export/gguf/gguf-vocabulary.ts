/** tokenizer.json as llama.cpp's vocabulary. llama.cpp has its ways of splitting text built in, and knows each by a name. */
import { z } from "zod";
import type { Chat } from "../../model/chat/chat.js";
import { namedTokensOf, type TokenizerFile, tokenizerFileOf } from "../../model/chat/tokenizer.js";
import type { ModelFiles } from "../../model/hub/model.js";
import { DEFAULT_SECTIONS, tagsOf } from "../../scoring/sections.js";
import { must, UserError } from "../../util/errors.js";
import { validate } from "../../util/files.js";
import { range } from "../../util/numbers.js";
import { flag, list, type Metadata, text, u32 } from "./gguf-file.js";

const KIND = { normal: 1, unknown: 2, control: 3, userDefined: 4, unused: 5, byte: 6 };

const bpe = z.object({
  type: z.literal("BPE", "GGUF export needs a BPE tokenizer"),
  // A schema for each entry would take seconds on a large vocabulary.
  vocab: z.custom<Record<string, number>>((vocab) => vocab instanceof Object),
  merges: z.custom<(string | string[])[]>(Array.isArray),
  unk_token: z.string().nullish(),
  byte_fallback: z.boolean().nullish(),
  ignore_merges: z.boolean().nullish(),
});
type Bpe = z.output<typeof bpe>;

interface Step {
  type: string;
  pretokenizers?: Step[];
  pattern?: { Regex?: string };
  use_regex?: boolean;
  add_prefix_space?: boolean;
  individual_digits?: boolean;
}

const CONTRACTIONS = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
const LEAD = String.raw`[^\r\n\p{L}\p{N}]?`;
const SPACES = String.raw`\s*[\r\n]+|\s+(?!\S)|\s+`;
const [UPPER, LOWER] = [String.raw`[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`, String.raw`[\p{Ll}\p{Lm}\p{Lo}\p{M}]`];
const words = (digits: string): string =>
  String.raw`${CONTRACTIONS}|${LEAD}\p{L}+|${digits}| ?[^\s\p{L}\p{N}]+[\r\n]*|${SPACES}`;
const cased = (ending: string, digits: string): string =>
  String.raw`${LEAD}${UPPER}*${LOWER}+${ending}|${LEAD}${UPPER}+${LOWER}*${ending}|${digits}| ?[^\s\p{L}\p{N}]+[\r\n/]*|${SPACES}`;

/**
 * llama.cpp's names for pre-tokenizers, by the steps that split a text. A second name is for a vocabulary with
 * `ignore_merges`.
 */
const SPLITTERS = new Map<string, string[]>([
  ["bytes", ["gpt-2"]],
  ["digits bytes", ["smollm"]],
  [words(String.raw`\p{N}{1,3}`), ["dbrx", "llama-bpe"]],
  [words(String.raw`\p{N}`), ["qwen2"]],
  [String.raw`${CONTRACTIONS}|${LEAD}[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|${SPACES}`, ["qwen35"]],
  [cased(`${CONTRACTIONS}?`, String.raw`\p{N}{1,3}`), ["gpt-4o"]],
  [cased("", String.raw`\p{N}`), ["tekken"]],
]);

function splitterOf(file: TokenizerFile, model: Bpe, place: string): string {
  const top = (file.pre_tokenizer ?? { type: "none" }) as Step;
  const steps = (top.pretokenizers ?? [top]).flatMap((step) => {
    if (step.type === "ByteLevel" && !step.add_prefix_space) return step.use_regex === false ? [] : ["bytes"];
    return step.individual_digits ? ["digits"] : [step.pattern?.Regex ?? step.type];
  });
  const name = SPLITTERS.get(steps.join(" "))?.at(model.ignore_merges ? -1 : 0);
  if (name) return name;
  throw new UserError(`${place} splits text in a way that GGUF export does not know: ${steps.join(", then ")}`);
}

/** llama.cpp merges the pair whose result has the highest score, and tokenizer.json the pair that it lists first. */
function scoresOf(tokens: readonly string[], { merges }: Bpe): number[] {
  const ranks = new Map<string, number>();
  for (const merge of merges) {
    const result = Array.isArray(merge) ? merge.join("") : merge.replace(" ", "");
    if (!ranks.has(result)) ranks.set(result, ranks.size);
  }
  return tokens.map((token) => -(ranks.get(token) ?? ranks.size));
}

/** Phi-3's control tokens swallow the white space after them. llama.cpp tells that from "phi3" in the model's name. */
function nameFor(name: string, { added_tokens }: TokenizerFile): string {
  const has = (content: string): boolean => added_tokens.some((token) => token.content === content);
  const isPhi3 = added_tokens.some((token) => token.rstrip) && ["</s>", "<unk>", "<s>", "<|endoftext|>"].every(has);
  return isPhi3 ? `${name} (phi3)` : name.replace(/(phi)-?3/gi, "$1 3");
}

/** `bos` is the token that starts every prompt, if one does. */
export function vocabularyOf(files: ModelFiles, chat: Chat, bos: number | undefined, modelName: string): Metadata {
  const place = must(files.companions["tokenizer.json"]);
  const file = tokenizerFileOf(files);
  const model = validate(bpe, file.model, place);
  const entries = range(files.architecture.vocabSize).map((id) => ({ token: `[PAD${id}]`, kind: KIND.unused }));
  const enter = (id: number, token: string, kind: number): void => {
    if (id < entries.length) entries[id] = { token, kind };
  };
  for (const [token, id] of Object.entries(model.vocab)) {
    enter(id, token, model.byte_fallback && /^<0x[\dA-F]{2}>$/.test(token) ? KIND.byte : KIND.normal);
  }
  // llama.cpp prints no control token, and a response's tags must be seen.
  const tags = tagsOf(DEFAULT_SECTIONS);
  for (const { id, content, special } of file.added_tokens) {
    // Gemma lists runs of "▁" here too, which llama.cpp would then print as they are and not as spaces.
    if (/^▁+$/.test(content) && entries[id]?.kind === KIND.normal) continue;
    const kind = special && !tags.includes(content) ? KIND.control : KIND.userDefined;
    enter(id, content, model.byte_fallback && content === model.unk_token ? KIND.unknown : kind);
  }
  const tokens = entries.map(({ token }) => token);
  const merges = (): string[] => model.merges.map((merge) => (Array.isArray(merge) ? merge.join(" ") : merge));
  // llama.cpp puts this space after every control token too, or nowhere.
  const schemes = chat.hasTemplate ? /"Prepend"|"always"/ : /"Prepend"|"always"|"first"/;
  const algorithm: Metadata = model.byte_fallback
    ? {
        model: text("llama"),
        pre: text("default"),
        scores: list("FLOAT32", scoresOf(tokens, model)),
        add_space_prefix: flag(schemes.test(JSON.stringify([file.normalizer, file.pre_tokenizer]))),
      }
    : { model: text("gpt2"), pre: text(splitterOf(file, model, place)), merges: list("STRING", merges()) };
  const named = (key: string): number | undefined => {
    const token = namedTokensOf(files)[key];
    return token === undefined ? token : chat.tokenizer.idOf(token);
  };
  const [eos, eot, eom] = chat.stopIds;
  const ids = {
    bos: bos ?? named("bos_token") ?? eos,
    eos,
    eot,
    eom,
    padding: named("pad_token"),
    unknown: named("unk_token"),
  };
  const keys: Metadata = {
    ...algorithm,
    tokens: list("STRING", tokens),
    token_type: list(
      "INT32",
      entries.map(({ kind }) => kind),
    ),
    add_bos_token: flag(bos !== undefined),
    add_eos_token: flag(false),
    ...Object.fromEntries(
      Object.entries(ids).map(([name, id]) => [`${name}_token_id`, id === undefined ? id : u32(id)]),
    ),
  };
  return {
    "general.name": text(nameFor(modelName, file)),
    ...Object.fromEntries(Object.entries(keys).map(([key, value]) => [`tokenizer.ggml.${key}`, value])),
  };
}
