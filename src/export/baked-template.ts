/** A chat template with the run's system prompt and variables as its defaults, so that every client applies them. */
import type { Chat } from "../model/chat/chat.js";
import { templateText } from "../model/chat/template.js";
import { tokenizerConfig } from "../model/chat/tokenizer.js";
import type { ModelFiles } from "../model/hub/model.js";
import type { Usage } from "./usage.js";

const ESCAPES: Record<string, string> = { "\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r" };

/** Writes a value as a Jinja literal that Python, llama.cpp and JavaScript all read alike. */
function literal(value: unknown): string {
  if (typeof value === "string") {
    // Some engines look for the ends of tags before they know where strings are, so a string is split inside each delimiter.
    const pieces = value.split(/(?<=\{)(?=[%#])|(?<=[%#])(?=\})/);
    return `(${pieces.map((piece) => `"${piece.replace(/[\\"\n\r]/g, (sign) => ESCAPES[sign] ?? sign)}"`).join(" + ")})`;
  }
  if (Array.isArray(value)) return `[${value.map(literal).join(", ")}]`;
  if (typeof value !== "object") return String(value);
  if (value === null) return "none";
  const entries = Object.entries(value).map(([key, item]) => `${literal(key)}: ${literal(item)}`);
  return `{ ${entries.join(", ")} }`;
}

/** A template that writes what the trainer sends to a model with no template: the messages, joined by blank lines. */
function plainTemplate({ tokenizer }: Chat): string {
  const separated = '{{- message["content"] }}{%- if not loop.last %}{{- "\\n\\n" }}{%- endif %}';
  return `{{- ${literal(tokenizer.decode(tokenizer.opening()))} }}{%- for message in messages %}${separated}{%- endfor %}`;
}

/**
 * Puts the run's defaults before the model's template. `fixed` are variables that a client may not override. `changed` is
 * false if there was nothing to add.
 */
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
  // Chat templates run with trim_blocks, which drops the line end after each statement of the preface.
  return { text: [...preface, own ?? plainTemplate(chat)].join("\n"), changed: preface.length > 0 };
}
