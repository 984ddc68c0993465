/**
 * How a model's chat template lists tools, writes calls and goes from one turn to the next. All of it is learnt by
 * rendering short conversations, so a template that rewrites earlier turns never touches what the model sampled.
 */
import { must, UserError } from "../../util/errors.js";
import type { JsonObject } from "../../util/files.js";
import { option, phrase } from "../../util/phrase.js";
import { CALL_FORMATS, type CallReader, type ToolSchema } from "./call-formats.js";
import { stringifyExact } from "./exact-json.js";
import { pythonCall } from "./literal-calls.js";
import { functionOf, type Message, type Quote, quoteAll, quoteMessage, type ToolCall } from "./message.js";
import { TemplateFailure } from "./template.js";
import type { Tokenizer } from "./tokenizer.js";

/** What a dialogue needs of a chat. */
export interface Rendering {
  tokenizer: Tokenizer;
  /** The template's text, or undefined if the model has no template. */
  source: string | undefined;
  stopTexts: readonly string[];
  render(messages: readonly Message[], variables: JsonObject, opensTurn: boolean): string;
}

/** Probes hold marks that no template writes by itself. Mistral's templates want a call's id to have nine characters. */
const [MARK, RESULT_MARK, PROBE_ID] = ["q7Zmark", "q7Zresult", "call00000"];
const QUESTION: Message = { role: "user", content: "?" };
const PROBE_TOOL: ToolSchema = {
  type: "function",
  function: {
    name: "q7Ztool",
    description: "A tool.",
    parameters: { type: "object", properties: { text: { type: "string", description: "Text." } }, required: ["text"] },
  },
};

const markedCall = (name: string, id: string): ToolCall => ({
  id,
  type: "function",
  function: { name, arguments: { text: MARK } },
});

function toolsPreface(tools: readonly object[]): string {
  return (
    `You can call these tools:\n${tools.map((tool) => stringifyExact(functionOf(tool))).join("\n")}\n\n` +
    'Write each call as <tool_call>\n{"name": "…", "arguments": {…}}\n</tool_call>, and end your turn to get the results.'
  );
}

function prefixed(message: Message, text: string): Message {
  return { ...message, content: text + message.content, images: message.images?.map((at) => at + text.length) };
}

/** Renders a probe. A template may refuse it and still serve the rows' own conversations, so a failure gives "". */
function probe(chat: Rendering, messages: readonly Message[], variables: JsonObject = {}): string {
  try {
    return chat.render(messages, variables, false);
  } catch {
    return "";
  }
}

/**
 * The token with which the template ends the model's turn. That is a special token which follows the turn whether or
 * not the conversation goes on, by preference one of the `listed` stops. A base model often does not list it.
 */
export function endOfTurn(chat: Rendering, listed: readonly number[]): number | undefined {
  const turn = { role: "assistant", content: MARK };
  const after = (...more: Message[]): number[] =>
    chat.tokenizer.encode(probe(chat, [QUESTION, turn, ...more]).split(MARK)[1] ?? "");
  const [atEnd, midway] = [after(), after({ role: "user", content: MARK })];
  const always = atEnd.filter((id) => midway.includes(id) && (listed.includes(id) || chat.tokenizer.isSpecial(id)));
  return always.find((id) => listed.includes(id)) ?? always[0] ?? atEnd.find((id) => listed.includes(id));
}

/** Matches a thought at the end of a generation prompt, which the template has left open or has closed at once. */
const PREFILLED_THOUGHT = /<think>\s*(<\/think>\s*)?$/;

/** A turn's text as it goes on from a thought that the template has opened. A text with no thought closes it first. */
function afterOpenedThought(text: string, reasoning = ""): string {
  return text.includes("</think>") ? text.replace(/^\s*<think>\s*/, "") : `${reasoning}\n</think>\n\n${text}`;
}

/** The text that a model would sample for `turn` after the messages `before`, without the token that ends it. */
function sampledText(chat: Rendering, before: readonly Message[], turn: Message, variables: JsonObject): string {
  const opened = chat.render(before, variables, true);
  const whole = chat.render([...before, turn], variables, false);
  // QwQ's and R1's templates open a thought for a new turn, and write a finished turn without it.
  const prefilled = whole.startsWith(opened) ? null : opened.match(PREFILLED_THOUGHT);
  const shared = opened.slice(0, prefilled?.index);
  let start = 0;
  while (start < shared.length && shared[start] === whole[start]) start++;
  // The two texts may part within a tag, as at Gemma 4's <|channel> and <|tool_call>.
  if (start < shared.length) start -= /<[^<>\s]*$/.exec(whole.slice(0, start))?.[0].length ?? 0;
  const end = Math.max(...chat.stopTexts.map((stop) => whole.lastIndexOf(stop)));
  const text = whole.slice(start, end >= start ? end : undefined);
  if (!prefilled) return text;
  if (!prefilled[1]) return afterOpenedThought(text, turn.reasoning_content);
  return text.replace(/^\s*<think>\s*<\/think>\s*/, "");
}

/** How a template deals with tools. */
interface ToolSupport {
  /** Where the template takes the schemas. With "nowhere", they go at the start of the prompt as text. */
  listing: "variable" | "system field" | "nowhere";
  /** True if the template refuses or drops a system message, as Gemma 2's does. */
  lacksSystem?: boolean;
  /** Reads the model's calls. It is undefined if the template writes them in a form that is not known. */
  reader: CallReader | undefined;
  /** A call as the template writes it, if it writes calls at all. */
  sample?: string;
}

/** SmolLM3's template has a name of its own for the tools. */
const toolVariables = ({ source }: Rendering, tools: unknown): JsonObject =>
  source?.includes("xml_tools") ? { tools, xml_tools: tools } : { tools };

function probeTools(chat: Rendering): ToolSupport {
  const [{ name }, variables] = [PROBE_TOOL.function, toolVariables(chat, [PROBE_TOOL])];
  const listed = probe(chat, [QUESTION], variables);
  if (!listed.includes(name)) {
    const system = { role: "system", content: MARK, tools: name };
    const withSystem = probe(chat, [system, QUESTION], variables);
    return withSystem.includes(name)
      ? { listing: "system field", reader: CALL_FORMATS.phi }
      : { listing: "nowhere", reader: CALL_FORMATS.hermes, lacksSystem: !withSystem.includes(MARK) };
  }
  const turn = { role: "assistant", content: "", tool_calls: [markedCall(name, PROBE_ID)] };
  if (!probe(chat, [QUESTION, turn], variables).includes(MARK)) {
    // The template writes no calls, so their form is the one that its instructions name, or that has tokens of its own.
    const isLfm = chat.tokenizer.idOf("<|tool_call_start|>") !== undefined;
    const format = listed.includes("<|tool_call|>") ? "granite" : isLfm ? "lfm" : "hermes";
    return { listing: "variable", reader: CALL_FORMATS[format] };
  }
  const sample = sampledText(chat, [QUESTION], turn, variables);
  const reader = Object.values(CALL_FORMATS).find((read) => {
    const [call] = read(sample.split("</think>").at(-1) ?? "", [PROBE_TOOL]).calls;
    return call?.name === name && (call.arguments as JsonObject).text === MARK;
  });
  return { listing: "variable", reader, sample };
}

const probed = new WeakMap<Rendering, ToolSupport>();
const unquoted: Quote = (text) => text;

/** A conversation's way through the template, given its tools and its row's variables. */
export class Dialogue {
  /** The tools that the model is shown: the row's, or else the task's. */
  private readonly shown: readonly object[];
  /** Undefined if the model is shown no tools. */
  readonly support: ToolSupport | undefined;

  /** `runnable` are the task's tools, whose calls are read and run. `kwargs` are a row's `templateKwargs`. */
  constructor(
    private readonly chat: Rendering,
    private readonly runnable: readonly ToolSchema[],
    private readonly kwargs: JsonObject,
  ) {
    this.shown = (kwargs.tools as object[] | undefined) ?? runnable;
    if (this.shown.length === 0) return;
    this.support = probed.get(chat) ?? probeTools(chat);
    probed.set(chat, this.support);
    if (runnable.length > 0 && !this.support.reader)
      throw new TemplateFailure(`The chat template writes calls of tools in an unknown form: ${this.support.sample}`);
  }

  /** The variables that the template gets for this conversation, beside those of the run. */
  variables(quote: Quote = unquoted): JsonObject {
    const { tools: _, ...others } = this.kwargs;
    const tools = this.support?.listing === "variable" && toolVariables(this.chat, this.shown);
    return quoteAll({ ...tools, ...others }, quote);
  }

  /** A prompt's messages, quoted. Tools, calls and results that the template would not write are put in as text. */
  opening(messages: readonly Message[], quote: Quote): readonly Message[] {
    const adapted = this.adapted(messages.map((message) => quoteMessage(message, quote)));
    if (!this.support || this.support.listing === "variable") return adapted;
    const tools = quoteAll(this.shown, quote);
    if (this.support.lacksSystem) {
      const first = adapted.find(({ role }) => role === "user");
      return adapted.map((message) => (message === first ? prefixed(message, `${toolsPreface(tools)}\n\n`) : message));
    }
    const hasSystem = adapted[0]?.role === "system";
    const system = hasSystem ? must(adapted[0]) : { role: "system", content: "" };
    const listed =
      this.support.listing === "system field"
        ? { ...system, tools: stringifyExact(tools.map(functionOf)) }
        : { ...system, content: [system.content, toolsPreface(tools)].filter(Boolean).join("\n\n") };
    return [listed, ...adapted.slice(Number(hasSystem))];
  }

  /** Splits a sampled turn into its content and the calls that are to be run. */
  read(text: string): ReturnType<CallReader> {
    if (this.runnable.length === 0) return { content: text, calls: [] };
    return must(this.support?.reader)(text, this.runnable);
  }

  /**
   * The text that the model would sample for this turn, after a conversation that starts with `prompt`. The turn's own
   * text goes through `quote`, and the markup around its calls does not.
   */
  write(turn: Message, prompt: readonly Message[], quote: Quote = unquoted): string {
    const quoted = quoteMessage(turn, quote);
    const calls = quoted.tool_calls?.map((call) => {
      const { name, arguments: input = {} } = functionOf(call);
      return { id: call.id ?? PROBE_ID, type: "function", function: { name, arguments: input } };
    });
    const adapted = must(this.adapted([{ ...quoted, ...(calls && { tool_calls: calls }) }])[0]);
    const before = this.standIn(prompt);
    if (!adapted.tool_calls?.length && !adapted.reasoning_content)
      return this.opensThought(before) ? afterOpenedThought(adapted.content) : adapted.content;
    const text = sampledText(this.chat, before, adapted, this.variables());
    if (this.support || (calls ?? []).every((call) => text.includes(String(call.function.name)))) return text;
    throw new UserError(phrase`the chat template does not write calls of tools. Give the row or the task its tools, or
        pass ${option("tools")}.`);
  }

  /** The stop token with which the template ends a turn that calls tools. Gemma 4's is not that of its other turns. */
  endOfCalls(): number | undefined {
    if (this.support?.sample === undefined) return undefined;
    const turn = { role: "assistant", content: "", tool_calls: [markedCall(PROBE_TOOL.function.name, PROBE_ID)] };
    const after = this.chat.tokenizer.encode(probe(this.chat, [QUESTION, turn], this.variables()).split(MARK)[1] ?? "");
    return after.find((id) => this.chat.stopTexts.includes(this.chat.tokenizer.decode([id])));
  }

  private opensThought(before: readonly Message[]): boolean {
    return this.chat.source !== undefined && /<think>\s*$/.test(this.chat.render(before, this.variables(), true));
  }

  /** The tokens between the one that ended a turn and the model's next turn: the replies, and the markup around them. */
  between(replies: readonly Message[], prompt: readonly Message[]): number[] {
    const { tokenizer, source, stopTexts } = this.chat;
    const calls = replies.flatMap(({ role, name, tool_call_id }) =>
      role === "tool" ? [markedCall(name || "tool", tool_call_id ?? PROBE_ID)] : [],
    );
    const render = (shown: readonly Message[]): string => {
      if (source === undefined) return ["", ...this.adapted(shown).map(({ content }) => content), ""].join("\n\n");
      // Gemma 4 writes a turn's text after the results of its calls, so where calls are written only they have the mark.
      const content = calls.length > 0 && this.support ? "" : MARK;
      const turn = { role: "assistant", content, ...(calls.length > 0 && { tool_calls: calls }) };
      const text = this.chat.render(this.adapted([...this.standIn(prompt), turn, ...shown]), this.variables(), true);
      const after = text.indexOf(MARK);
      const ends = stopTexts.map((stop) => text.indexOf(stop, after)).filter((at) => after >= 0 && at >= 0);
      return text.slice(Math.min(...ends));
    };
    if (!render(replies.map((reply) => ({ ...reply, content: RESULT_MARK }))).includes(RESULT_MARK)) {
      throw new TemplateFailure(
        "The chat template does not end a turn with a stop token and then show the reply to it.",
      );
    }
    // A piece's tokens depend on what precedes it, so the stop token is encoded too, and then dropped.
    const tokens = tokenizer.encodeQuoted((quote) => render(quoteAll(replies, quote)), "markup");
    return source === undefined ? tokens : tokens.slice(1);
  }

  /** The shortest conversation after which a turn opens as it does after `prompt`, whose system message may decide that. */
  private standIn([first]: readonly Message[]): Message[] {
    return first?.role === "system" ? [{ role: "system", content: first.content }, QUESTION] : [QUESTION];
  }

  /** If the template writes no calls, writes them into the content. If it knows no tools, results become the user's. */
  private adapted(messages: readonly Message[]): readonly Message[] {
    const { support } = this;
    if (!support || support.sample !== undefined) return messages;
    return messages.flatMap((message, i): Message[] => {
      const { tool_calls: calls, hasNoContent: _, ...plain } = message;
      if (calls?.length) return [{ ...plain, content: [plain.content, this.callsText(calls)].join("\n").trimStart() }];
      if (message.role !== "tool" || support.listing !== "nowhere") return [message];
      // One message holds all of a turn's results, since many templates want the roles to alternate.
      if (messages[i - 1]?.role === "tool") return [];
      const end = messages.findIndex(({ role }, at) => at > i && role !== "tool");
      const results = messages.slice(i, end < 0 ? undefined : end);
      const content = results.map((result) => `<tool_response>\n${result.content}\n</tool_response>`).join("\n");
      return [{ role: "user", content }];
    });
  }

  private callsText(calls: readonly JsonObject[]): string {
    const bare = calls.map((call) => {
      const { name, arguments: input } = functionOf(call);
      return { name, arguments: input };
    });
    if (this.support?.reader === CALL_FORMATS.phi) return `<|tool_call|>${stringifyExact(bare)}<|/tool_call|>`;
    if (this.support?.reader === CALL_FORMATS.granite) return `<|tool_call|>${stringifyExact(bare)}`;
    if (this.support?.reader === CALL_FORMATS.lfm) {
      const written = bare.map(({ name, arguments: input }) => pythonCall(String(name), input ?? {}));
      return `<|tool_call_start|>[${written.join(", ")}]<|tool_call_end|>`;
    }
    return bare.map((call) => `<tool_call>\n${stringifyExact(call)}\n</tool_call>`).join("\n");
  }
}
