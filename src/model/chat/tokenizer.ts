/** A model's tokenizer, which can keep the text of a row or a tool from being read as control tokens. */
import { randomUUID } from "node:crypto";
import { Tokenizer as Backend } from "@huggingface/tokenizers";
import { z } from "zod";
import { must, UserError } from "../../util/errors.js";
import { type JsonObject, jsonObject, readJson, validate } from "../../util/files.js";
import type { ModelFiles } from "../hub/model.js";
import type { Quote } from "./message.js";

const tokenizerFile = z.looseObject({
  added_tokens: z.array(z.looseObject({ id: z.int(), content: z.string(), special: z.boolean() })).default([]),
});

/** A very long text is measured in slices of this many characters. */
const SLICE = 4096;

export type TokenizerFile = z.output<typeof tokenizerFile>;

/**
 * For a Llama with a SentencePiece vocabulary, Transformers takes only the tokens and merges from tokenizer.json. The
 * tokenizer's `config` decides where a "▁" goes: before the whole text, or with `legacy` after each added token too.
 * Mistral's and Phi's files are used as they are.
 */
function asTransformersLoads(file: TokenizerFile, config: JsonObject, modelType: unknown): TokenizerFile {
  const isLlama = modelType === "llama" && /^LlamaTokenizer(Fast)?$/.test(String(config.tokenizer_class));
  if (!isLlama || JSON.stringify([file.pre_tokenizer, file.decoder]).includes('"ByteLevel"')) return file;
  const addsSpace = config.add_prefix_space !== false;
  const scheme = addsSpace ? (config.legacy ? "always" : "first") : "never";
  const decoders = [
    { type: "Replace", pattern: { String: "▁" }, content: " " },
    { type: "ByteFallback" },
    { type: "Fuse" },
    ...(addsSpace ? [{ type: "Strip", content: " ", start: 1, stop: 0 }] : []),
  ];
  return {
    ...file,
    normalizer: null,
    pre_tokenizer: { type: "Metaspace", replacement: "▁", prepend_scheme: scheme, split: false },
    decoder: { type: "Sequence", decoders },
  };
}

/** The tokenizer's settings, wherever its version of Transformers has put them. */
export function tokenizerConfig({ companions }: ModelFiles): JsonObject {
  const paths = [companions["special_tokens_map.json"], companions["tokenizer_config.json"]];
  return Object.assign({}, ...paths.map((path) => path && readJson(path, jsonObject)));
}

/** The template's variables that name special tokens, such as `bos_token`. */
export function namedTokensOf(files: ModelFiles): Record<string, string> {
  const entries = Object.entries(tokenizerConfig(files)).filter(([key]) => key.endsWith("_token"));
  const texts = entries.map(([key, token]) => [key, (token as { content?: unknown } | null)?.content ?? token]);
  return Object.fromEntries(texts.filter(([, token]) => token && typeof token === "string"));
}

const declaredTokens = z.record(
  z.string(),
  z.looseObject({ content: z.string(), special: z.boolean().default(false) }),
);

/** The model's tokenizer.json, as Transformers has it once the config is applied. An adapter's config may add tokens. */
export function tokenizerFileOf(files: ModelFiles): TokenizerFile {
  const path = files.companions["tokenizer.json"];
  if (!path) throw new UserError(`${files.repository.id} has no tokenizer.json.`);
  const [stored, config] = [readJson(path, tokenizerFile), tokenizerConfig(files)];
  const known = new Set(stored.added_tokens.flatMap(({ id, content }) => [id, content]));
  const declared = validate(declaredTokens, config.added_tokens_decoder ?? {}, files.repository.id);
  const more = Object.entries(declared)
    .map(([id, token]) => ({ ...token, id: Number(id) }))
    .filter(({ id, content }) => !known.has(id) && !known.has(content));
  const file = { ...stored, added_tokens: [...stored.added_tokens, ...more] };
  return asTransformersLoads(file, config, files.config.model_type);
}

/** A set of added tokens that quoted text must not produce. */
interface Guard {
  texts: Set<string>;
  pattern: RegExp;
  /** A copy of the tokenizer in which each guarded token has a name that no text holds: a secret and the token's id. */
  renamed?: Backend;
}

function guardOf(tokens: TokenizerFile["added_tokens"]): Guard {
  const texts = tokens.map((token) => token.content).sort((a, b) => b.length - a.length);
  const escaped = texts.map((text) => text.replace(/[^\w]/g, (sign) => `\\${sign}`));
  return { texts: new Set(texts), pattern: new RegExp(`(${escaped.join("|") || "(?!)"})`, "g") };
}

export class Tokenizer {
  private readonly backend: Backend;
  /** A row's text must not produce `controls`. A tool's or a user's reply in an episode must not produce `markup`. */
  private readonly guards: Record<"controls" | "markup", Guard>;
  private readonly secret = randomUUID();
  private readonly specialIds: ReadonlySet<number>;

  /** `tags` are the task's own, which a prompt may name even where the model has them as special tokens. */
  constructor(
    private readonly file: TokenizerFile,
    private readonly config: JsonObject,
    tags: readonly string[],
  ) {
    this.backend = new Backend(file, config);
    const added = file.added_tokens;
    this.specialIds = new Set(added.filter((token) => token.special).map((token) => token.id));
    this.guards = {
      controls: guardOf(added.filter(({ special, content }) => special && !tags.includes(content))),
      // Qwen and Granite do not mark <tool_response> or <think> as special.
      markup: guardOf(added.filter(({ special, content }) => special || /^[<[].*(tool|think)/i.test(content))),
    };
  }

  idOf(token: string): number | undefined {
    return this.backend.token_to_id(token);
  }

  tokenOf(id: number): string | undefined {
    return this.backend.id_to_token(id);
  }

  has(id: number): boolean {
    return this.tokenOf(id) !== undefined;
  }

  isSpecial(id: number): boolean {
    return this.specialIds.has(id);
  }

  encode(text: string): number[] {
    return ids(this.backend, text);
  }

  /** The tokens that the tokenizer puts before a text that no template frames: a BOS, or nothing. */
  opening(): number[] {
    const framed = this.backend.encode("a").ids;
    return framed.slice(0, Math.max(0, framed.indexOf(must(this.encode("a")[0]))));
  }

  decode(tokens: readonly number[]): string {
    return tokens.length === 0 ? "" : this.backend.decode([...tokens], { clean_up_tokenization_spaces: false });
  }

  /** Decodes as Transformers does with `skip_special_tokens`. */
  decodePlain(tokens: readonly number[]): string {
    return this.decode(tokens.filter((token) => !this.isSpecial(token)));
  }

  /** Encodes what `render` writes. Control tokens in the text that it passes through `quote` stay plain text. */
  encodeQuoted(render: (quote: Quote) => string, kind: "controls" | "markup" = "controls"): number[] {
    const guard = this.guards[kind];
    const quoted = new Map<string, string>();
    const text = render((content) =>
      content.replace(guard.pattern, (control) => {
        const placeholder = randomUUID();
        quoted.set(placeholder, control);
        return placeholder;
      }),
    );
    if (quoted.size === 0) return this.encode(text);
    const rename = (control: string): string => `<${this.secret}:${this.idOf(control)}>`;
    if (!guard.renamed) {
      const added = this.file.added_tokens.map((token) =>
        guard.texts.has(token.content) ? { ...token, content: rename(token.content) } : token,
      );
      guard.renamed = new Backend({ ...this.file, added_tokens: added }, this.config);
    }
    // The text is encoded whole, since a piece's tokens depend on whether it comes first, and on what precedes it.
    const restored = text
      .replace(guard.pattern, rename)
      .replace(/\w{8}(?:-\w{4}){3}-\w{12}/g, (found) => quoted.get(found) ?? found);
    return ids(guard.renamed, restored);
  }

  /** Whether the text has far more than `most` tokens, found without encoding much more than that. */
  isFarOver(text: string, most: number): boolean {
    let count = 0;
    for (let at = 0; at < text.length && count <= 2 * most; at += SLICE) {
      count += this.encode(text.slice(at, at + SLICE)).length;
    }
    return count > 2 * most;
  }
}

/** A vocabulary with no unknown token drops the bytes that it lacks, as Transformers does. */
function ids(backend: Backend, text: string): number[] {
  return backend.encode(text, { add_special_tokens: false }).ids.filter((id: number | undefined) => id !== undefined);
}
