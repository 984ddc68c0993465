import { randomUUID } from "node:crypto";
import { Tokenizer as Backend } from "@huggingface/tokenizers";
import { z } from "zod";
import { blame, must } from "../util/errors.js";
import { type JsonObject, readJson } from "../util/files.js";

const tokenizerFile = z.looseObject({
  added_tokens: z.array(z.looseObject({ id: z.int(), content: z.string(), special: z.boolean() })).default([]),
});

export class Tokenizer {
  private readonly file: z.output<typeof tokenizerFile>;
  private readonly backend: Backend;
  /** Tokens that steer the model, which a row's text must not be able to produce. */
  private readonly controls: string[];
  private readonly controlPattern: RegExp;
  private withoutControls?: Backend;

  /** `tags` are the task's own, which a prompt may name even where the model has them as special tokens. */
  constructor(
    path: string,
    private readonly config: JsonObject,
    tags: readonly string[],
  ) {
    this.file = readJson(path, tokenizerFile);
    this.backend = blame(path, () => new Backend(this.file, config));
    this.controls = this.file.added_tokens
      .filter((token) => token.special && !tags.includes(token.content))
      .map((token) => token.content)
      .sort((a, b) => b.length - a.length);
    const escaped = this.controls.map((text) => text.replace(/[^\w]/g, (sign) => `\\${sign}`));
    this.controlPattern = new RegExp(`(${escaped.join("|") || "(?!)"})`, "g");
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

  /** Encodes what `render` writes. Control tokens in the text that it passes through `quote` stay plain text. */
  encodeQuoted(render: (quote: (text: string) => string) => string): number[] {
    const quoted = new Map<string, string>();
    const text = render((content) =>
      content.replace(this.controlPattern, (control) => {
        const placeholder = randomUUID();
        quoted.set(placeholder, control);
        return placeholder;
      }),
    );
    if (quoted.size === 0) return this.encode(text);
    const added = this.file.added_tokens.filter((token) => !this.controls.includes(token.content));
    this.withoutControls ??= new Backend({ ...this.file, added_tokens: added }, this.config);
    return text.split(this.controlPattern).flatMap((piece, i) => {
      if (i % 2 === 1) return [must(this.idOf(piece))];
      const restored = piece.replace(/\w{8}(?:-\w{4}){3}-\w{12}/g, (found) => quoted.get(found) ?? found);
      return ids(must(this.withoutControls), restored);
    });
  }
}

/** A vocabulary with no unknown token drops the bytes that it lacks, as Transformers does. */
function ids(backend: Backend, text: string): number[] {
  return backend.encode(text, { add_special_tokens: false }).ids.filter((id: number | undefined) => id !== undefined);
}
