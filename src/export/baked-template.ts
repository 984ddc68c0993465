/** A chat template with the run's system prompt and variables as its defaults, so that every client applies them. */
import type { Chat } from "../model/chat/chat.js";
import { templateText } from "../model/chat/template.js";
import type { ModelFiles } from "../model/hub/model.js";
import { type JsonObject, jsonObject, readJson } from "../util/files.js";
import type { Usage } from "./usage.js";

const ESCAPES: Record<string, string> = { "\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r" };

/** In the Jinja that Python, llama.cpp and JavaScript all read alike. */
function literal(value: unknown): string {
  if (typeof value === "string") {
    // Some engines look for the ends of tags before they know where strings are, so none is left whole.
    const pieces = value.split(/(?<=\{)(?=[%#])|(?<=[%#])(?=\})/);
    return `(${pieces.map((piece) => `"${piece.replace(/[\\"\n\r]/g, (sign) => ESCAPES[sign] ?? sign)}"`).join(" + ")})`;
  }
  if (Array.isArray(value)) return `[${value.map(literal).join(", ")}]`;
  if (typeof value !== "object") return String(value);
  if (value === null) return "none";
  const entries = Object.entries(value).map(([key, item]) => `${literal(key)}: ${literal(item)}`);
  return `{ ${entries.join(", ")} }`;
}

/** The tokenizer's settings, wherever its version of Transformers has put them. */
export function tokenizerConfig({ companions }: ModelFiles): JsonObject {
  const paths = [companions["special_tokens_map.json"], companions["tokenizer_config.json"]];
  return Object.assign({}, ...paths.map((path) => path && readJson(path, jsonObject)));
}

/** The variables that name special tokens, such as `bos_token`. */
export function namedTokensOf(files: ModelFiles): Record<string, string> {
  const entries = Object.entries(tokenizerConfig(files)).filter(([key]) => key.endsWith("_token"));
  const texts = entries.map(([key, token]) => [key, (token as { content?: unknown } | null)?.content ?? token]);
  return Object.fromEntries(texts.filter(([, token]) => typeof token === "string"));
}

/** What the trainer sends to a model that has no template. */
function plainTemplate({ tokenizer }: Chat): string {
  const separated = '{{- message["content"] }}{%- if not loop.last %}{{- "\\n\\n" }}{%- endif %}';
  return `{{- ${literal(tokenizer.decode(tokenizer.opening()))} }}{%- for message in messages %}${separated}{%- endfor %}`;
}

/** `fixed` are variables that a client may not override. `changed` is false where the model's own template will do. */
export function bakedTemplate(
  files: ModelFiles,
  chat: Chat,
  { systemPrompt, kwargs }: Usage,
  fixed: readonly string[] = [],
): { text: string; changed: boolean } {
  const own = templateText(files, tokenizerConfig(files));
  const words = new Set(own?.split(/\W+/));
  const preface = Object.entries(kwargs)
    .filter(([name]) => words.has(name))
    .map(([name, value]) => {
      const set = `{%- set ${name} = ${literal(value)} %}`;
      // Transformers defines `tools` and `documents` as none where a caller gives none.
      return fixed.includes(name) ? set : `{%- if ${name} is not defined or ${name} is none %}${set}{%- endif %}`;
    });
  if (systemPrompt !== undefined) {
    const content = files.architecture.vision && own ? [{ type: "text", text: systemPrompt }] : systemPrompt;
    const set = `{%- set messages = [${literal({ role: "system", content })}] + messages %}`;
    preface.push(`{%- if messages[0]["role"] != "system" %}${set}{%- endif %}`);
  }
  // Chat templates run with trim_blocks, which drops the line end after each of these.
  return { text: [...preface, own ?? plainTemplate(chat)].join("\n"), changed: preface.length > 0 };
}
