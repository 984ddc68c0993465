import { randomUUID } from "node:crypto";
import { Tokenizer as Backend } from "@huggingface/tokenizers";
import { z } from "zod";
import { must } from "../../util/errors.js";
import { type JsonObject, readJson } from "../../util/files.js";

const tokenizerFile = z.looseObject({
  added_tokens: z.array(z.looseObject({ id: z.int(), content: z.string(), special: z.boolean() })).default([]),
});

const SLICE = 4096;

export type TokenizerFile = z.output<typeof tokenizerFile>;

export const readTokenizerFile = (path: string): TokenizerFile => readJson(path, tokenizerFile);

interface Guard {
  texts: Set<string>;
  pattern: RegExp;
  /** A tokenizer that knows each of them only by a name that no text has: a secret and the token's id. */
  renamed?: Backend;
}

function guardOf(tokens: TokenizerFile["added_tokens"]): Guard {
  const texts = tokens.map((token) => token.content).sort((a, b) => b.length - a.length);
  const escaped = texts.map((text) => text.replace(/[^\w]/g, (sign) => `\\${sign}`));
  return { texts: new Set(texts), pattern: new RegExp(`(${escaped.join("|") || "(?!)"})`, "g") };
}

export class Tokenizer {
  private readonly backend: Backend;
  /** The tokens that a row's text must not be able to produce, and those that a tool's or a user's reply must not. */
  private readonly guards: Record<"controls" | "markup", Guard>;
  private readonly secret = randomUUID();

  /** `tags` are the task's own, which a prompt may name even where the model has them as special tokens. */
  constructor(
    private readonly file: TokenizerFile,
    private readonly config: JsonObject,
    tags: readonly string[],
  ) {
    this.backend = new Backend(file, config);
    const added = file.added_tokens;
    this.guards = {
      controls: guardOf(added.filter(({ special, content }) => special && !tags.includes(content))),
      // Qwen and Granite do not mark <tool_response> or <think> as special.
      markup: guardOf(added.filter(({ special, content }) => special || /^[<[].*(tool|think)/i.test(content))),
    };
  }

  idOf(token: string): number | undefined {
    return this.backend.token_to_id(token);
  }

  has(id: number): boolean {
    return this.backend.id_to_token(id) !== undefined;
  }

  encode(text: string): number[] {
    return ids(this.backend, text);
  }

  /** What the tokenizer puts before a text that no template frames: a BOS, or nothing. */
  opening(): number[] {
    const framed = this.backend.encode("a").ids;
    return framed.slice(0, Math.max(0, framed.indexOf(must(this.encode("a")[0]))));
  }

  decode(tokens: readonly number[]): string {
    return tokens.length === 0 ? "" : this.backend.decode([...tokens], { clean_up_tokenization_spaces: false });
  }

  /** As Transformers decodes with `skip_special_tokens`. */
  decodePlain(tokens: readonly number[]): string {
    const special = new Set(this.file.added_tokens.filter((token) => token.special).map((token) => token.id));
    return this.decode(tokens.filter((token) => !special.has(token)));
  }

  /** Encodes what `render` writes. Control tokens in the text that it passes through `quote` stay plain text. */
  encodeQuoted(
    render: (quote: (text: string) => string) => string,
    kind: "controls" | "markup" = "controls",
  ): number[] {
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
