/** A model's chat template, given the variables and functions that Transformers gives it. */
import { randomUUID } from "node:crypto";
import { z } from "zod";
import { messageOf, must, UserError } from "../../util/errors.js";
import { type JsonObject, jsonObject, readJson, readText, validate } from "../../util/files.js";
import type { ModelFiles } from "../hub/model.js";
import { stringifyExact } from "./exact-json.js";
import { mapArguments } from "./message.js";
import { compileJinja } from "./python-jinja.js";

const storedTemplates = z.union([z.string(), z.array(z.object({ name: z.string(), template: z.string() }))]).nullish();

/** Finds the model's chat template in any of the places where Transformers stores one. `config` is the tokenizer's. */
export function templateText({ companions, repository }: ModelFiles, config: JsonObject): string | undefined {
  const path = companions["chat_template.jinja"];
  const processors = companions["chat_template.json"];
  const holder = processors ? readJson(processors, jsonObject) : config;
  const stored = path ? readText(path) : validate(storedTemplates, holder.chat_template, repository.id);
  return (Array.isArray(stored) ? stored.find((entry) => entry.name === "default")?.template : stored) || undefined;
}

/** Python's `strftime` in the C locale, so that a prompt does not depend on the machine's language. */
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

const withContent = (turn: JsonObject): JsonObject => ({ ...turn, content: turn.content ?? "" });

const withTextArguments = (turn: JsonObject): JsonObject => ({
  ...turn,
  tool_calls: mapArguments(turn.tool_calls as JsonObject[], (input) =>
    typeof input === "string" ? input : stringifyExact(input),
  ),
});

/**
 * The forms in which a turn with tool calls is offered to a template, until one renders. Granite's template fails on a
 * turn with no content, and DeepSeek's want the arguments as JSON text and a missing content as none.
 */
const CALL_FORMS: ((turn: JsonObject) => JsonObject)[] = [
  (turn) => turn,
  withTextArguments,
  (turn) => ({ content: null, ...withTextArguments(turn) }),
  withContent,
  (turn) => withContent(withTextArguments(turn)),
];

function withMark(parts: readonly JsonObject[], mark: string): JsonObject[] {
  const last = parts.at(-1);
  return last?.type === "text"
    ? parts.with(-1, { ...last, text: last.text + mark })
    : [...parts, { type: "text", text: mark }];
}

/** A fault of the template itself, as opposed to a conversation that the template refuses on purpose. */
export class TemplateFailure extends UserError {
  constructor(message: string, cause?: unknown) {
    super(message, { cause, code: "BAD_MODEL" });
  }
}

function refuse(reason: string): never {
  throw new UserError(`the chat template refuses the conversation: ${reason}`);
}

export class ChatTemplate {
  private readonly compiled: (variables: JsonObject) => string;
  private readonly words: ReadonlySet<string>;

  constructor(
    text: string,
    private readonly variables: JsonObject,
    private readonly now: Date,
    private readonly model: string,
  ) {
    this.compiled = this.guarded(() => compileJinja(text));
    this.words = new Set(text.split(/\W+/));
  }

  private guarded<T>(work: () => T): T {
    try {
      return work();
    } catch (error) {
      if (error instanceof UserError) throw error;
      throw new TemplateFailure(`The chat template of ${this.model} cannot be rendered: ${messageOf(error)}`, error);
    }
  }

  reads(variable: string): boolean {
    return this.words.has(variable);
  }

  /** Renders the conversation. With `opensTurn`, the opening of the assistant's next turn follows it. */
  render(messages: readonly JsonObject[], variables: JsonObject = {}, opensTurn = true): string {
    const attempt = (shown: readonly JsonObject[]): string =>
      this.compiled({
        raise_exception: refuse,
        strftime_now: (format: string) => strftime(this.now, format),
        ...this.variables,
        ...variables,
        messages: shown.map(withReasoningNames),
        add_generation_prompt: opensTurn,
      });
    return this.guarded(() => {
      const failures: unknown[] = [];
      for (const form of messages.some((message) => message.tool_calls) ? CALL_FORMS : CALL_FORMS.slice(0, 1)) {
        try {
          return attempt(messages.map((message) => (message.tool_calls ? form(message) : message)));
        } catch (error) {
          failures.push(error);
        }
      }
      throw failures[0];
    });
  }

  /** Renders the conversation up to the end of its last message's text, as with Transformers' `continue_final_message`. */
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
