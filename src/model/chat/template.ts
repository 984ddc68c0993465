/** A model's chat template, given the variables and functions that Transformers gives it. */
import { randomUUID } from "node:crypto";
import { Template } from "@huggingface/jinja";
import { z } from "zod";
import { blame, must, UserError } from "../../util/errors.js";
import { type JsonObject, jsonObject, readJson, readText, validate } from "../../util/files.js";
import type { ModelFiles } from "../hub/model.js";
import { mend, PYTHON_FUNCTIONS } from "./python-jinja.js";

const storedTemplates = z.union([z.string(), z.array(z.object({ name: z.string(), template: z.string() }))]).nullish();

/** `config` is the tokenizer's. */
export function templateText({ companions, repository }: ModelFiles, config: JsonObject): string | undefined {
  const path = companions["chat_template.jinja"];
  const processors = companions["chat_template.json"];
  const holder = processors ? readJson(processors, jsonObject) : config;
  const stored = path ? readText(path) : validate(storedTemplates, holder.chat_template, repository.id);
  return (Array.isArray(stored) ? stored.find((entry) => entry.name === "default")?.template : stored) || undefined;
}

/** Python's, in the C locale, so that a prompt does not depend on the machine's language. */
function strftime(date: Date, format: string): string {
  const word = (options: Intl.DateTimeFormatOptions): string => date.toLocaleDateString("en-US", options);
  const fields: Record<string, string | number> = {
    Y: date.getFullYear(),
    y: date.getFullYear() % 100,
    m: date.getMonth() + 1,
    d: date.getDate(),
    H: date.getHours(),
    M: date.getMinutes(),
    S: date.getSeconds(),
    "%": "%",
  };
  const words: Record<string, Intl.DateTimeFormatOptions> = {
    B: { month: "long" },
    b: { month: "short" },
    A: { weekday: "long" },
    a: { weekday: "short" },
  };
  return format.replace(/%(-?)(.)/g, (whole, bare: string, letter: string) => {
    const value = letter in words ? word(words[letter] ?? {}) : (fields[letter] ?? whole);
    return typeof value === "number" ? String(value).padStart(bare ? 1 : 2, "0") : value;
  });
}

/** Templates read a message's reasoning under either of two names, and data sets have a third. */
function withReasoningNames(message: JsonObject): JsonObject {
  const reasoning = message.reasoning_content ?? message.thinking ?? message.reasoning;
  return reasoning === undefined ? message : { thinking: reasoning, ...message, reasoning_content: reasoning };
}

function withMark(parts: readonly JsonObject[], mark: string): JsonObject[] {
  const last = parts.at(-1);
  return last?.type === "text"
    ? parts.with(-1, { ...last, text: last.text + mark })
    : [...parts, { type: "text", text: mark }];
}

export class ChatTemplate {
  private readonly template: Template;

  constructor(
    private readonly text: string,
    private readonly variables: JsonObject,
    private readonly now: Date,
    place: string,
  ) {
    // The library's own strftime_now reads the clock, and only the template itself may replace it.
    const preface = "{% set strftime_now = strftime_of_run %}\n";
    // Python's Jinja reads every kind of line end as "\n".
    this.template = blame(`${place}'s chat template`, () => new Template(preface + text.replace(/\r\n?/g, "\n")));
    mend(this.template.parsed);
  }

  reads(variable: string): boolean {
    return this.text.split(/\W+/).includes(variable);
  }

  /** The conversation, and the opening of the assistant's next turn. */
  render(messages: readonly JsonObject[], variables: JsonObject = {}, opensTurn = true): string {
    return this.template.render({
      ...PYTHON_FUNCTIONS,
      ...this.variables,
      ...variables,
      strftime_of_run: (format: string) => strftime(this.now, format),
      messages: messages.map(withReasoningNames),
      add_generation_prompt: opensTurn,
    });
  }

  /** The conversation up to the end of its last message's text, as with Transformers' `continue_final_message`. */
  unfinished(messages: readonly JsonObject[], variables: JsonObject = {}): string {
    const last = must(messages.at(-1));
    const mark = randomUUID();
    const content = Array.isArray(last.content) ? withMark(last.content, `${mark} `) : `${last.content ?? ""}${mark} `;
    const text = this.render(messages.with(-1, { ...last, content }), variables, false);
    const end = text.lastIndexOf(mark);
    if (end < 0) throw new UserError("the chat template drops the last message, so it cannot be continued");
    // A template that trims the space after the mark would have trimmed the message's own.
    return text[end + mark.length] === " " ? text.slice(0, end) : text.slice(0, end).trimEnd();
  }
}
