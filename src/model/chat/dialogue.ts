/**
 * How a model's chat template lists tools, writes calls and goes from one turn to the next. All of it is learnt by
 * rendering short conversations, so a template that rewrites earlier turns never touches what the model sampled.
 */
import { must, UserError } from "../../util/errors.js";
import type { JsonObject } from "../../util/files.js";
import { option, phrase } from "../../util/phrase.js";
import { CALL_FORMATS, type CallReader, type ToolSchema } from "./call-formats.js";
import { type Message, quoteAll, type ToolCall } from "./message.js";
import type { Tokenizer } from "./tokenizer.js";

/** What a dialogue needs of a chat. */
export interface Rendering {
  tokenizer: Tokenizer;
  /** Undefined if the model has no template. */
  source: string | undefined;
  stopTexts: readonly string[];
  render(messages: readonly Message[], variables: JsonObject, opensTurn: boolean): string;
}

/** Text that no template has of its own. Mistral's want a call's id to be nine letters and digits. */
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

/** With Python's spaces, as templates write it. */
const spacedJson = (value: unknown): string =>
  JSON.stringify(value).replace(/"(?:[^"\\]|\\.)*"|[,:]/g, (piece) => (piece.length === 1 ? `${piece} ` : piece));

/** OpenAI's logs hold a call's arguments as a string of JSON, which most templates would quote again. */
function withParsedArguments(turn: Message): Message {
  const calls = turn.tool_calls?.map((call) => {
    const { name, arguments: input = {} } = (call.function ?? call) as JsonObject;
    const parsed: unknown = typeof input === "string" ? JSON.parse(input) : input;
    return { id: call.id ?? PROBE_ID, type: "function", function: { name, arguments: parsed } };
  });
  return calls ? { ...turn, tool_calls: calls } : turn;
}

function toolsPreface(tools: readonly ToolSchema[]): string {
  return (
    `You can call these tools:\n${tools.map((tool) => spacedJson(tool.function)).join("\n")}\n\n` +
    'Write each call as <tool_call>\n{"name": "…", "arguments": {…}}\n</tool_call>, and end your turn to get the results.'
  );
}

/** The stop token that the template writes first after the model's turn. */
export function turnEnd({ render, tokenizer }: Rendering, stopIds: readonly number[]): number | undefined {
  try {
    const [, after = ""] = render([QUESTION, { role: "assistant", content: MARK }], {}, false).split(MARK);
    return tokenizer.encode(after).find((id) => stopIds.includes(id));
  } catch {
    // A template may refuse this conversation and still serve the rows' own.
    return undefined;
  }
}

export class Dialogue {
  /** Where the template takes the schemas. With "nowhere", they go in the system message as text. */
  readonly listing: "variable" | "system field" | "nowhere" = "variable";
  private readonly writesCalls: boolean = false;
  private readonly reader: CallReader = CALL_FORMATS.hermes;

  constructor(
    private readonly chat: Rendering,
    readonly tools: readonly ToolSchema[],
  ) {
    if (tools.length === 0) return;
    const probe = (messages: readonly Message[]): string => {
      try {
        return chat.render(messages, this.variables([PROBE_TOOL]), false);
      } catch {
        // Templates that know no tools refuse them in many ways.
        return "";
      }
    };
    const { name } = PROBE_TOOL.function;
    const system = { role: "system", content: ".", tools: name };
    if (!probe([QUESTION]).includes(name)) {
      this.listing = probe([system, QUESTION]).includes(name) ? "system field" : "nowhere";
      if (this.listing === "system field") this.reader = CALL_FORMATS.phi;
      return;
    }
    const turn = { role: "assistant", content: "", tool_calls: [markedCall(name, PROBE_ID)] };
    this.writesCalls = probe([QUESTION, turn]).includes(MARK);
    if (!this.writesCalls) return;
    const written = this.write(turn, []);
    const reader = Object.values(CALL_FORMATS).find((read) => {
      const [call] = read(written, [PROBE_TOOL]).calls;
      return call?.name === name && (call.arguments as JsonObject).text === MARK;
    });
    if (!reader) throw new UserError(`The chat template writes calls of tools in an unknown form: ${written}`);
    this.reader = reader;
  }

  /** For the template. SmolLM3's has its own name for the tools. */
  variables(tools: unknown = this.tools): JsonObject {
    if (this.tools.length === 0 || this.listing !== "variable") return {};
    return this.chat.source?.includes("xml_tools") ? { tools, xml_tools: tools } : { tools };
  }

  /** A prompt's messages, with all that the template would not write of tools put in as text. */
  opening(messages: readonly Message[]): readonly Message[] {
    const adapted = this.adapted(messages);
    if (this.listing === "variable") return adapted;
    const hasSystem = adapted[0]?.role === "system";
    const system = hasSystem ? must(adapted[0]) : { role: "system", content: "" };
    const listed =
      this.listing === "system field"
        ? { ...system, tools: spacedJson(this.tools.map((tool) => tool.function)) }
        : { ...system, content: [system.content, toolsPreface(this.tools)].filter(Boolean).join("\n\n") };
    return [listed, ...adapted.slice(Number(hasSystem))];
  }

  read(text: string): ReturnType<CallReader> {
    return this.tools.length > 0 ? this.reader(text, this.tools) : { content: text, calls: [] };
  }

  /** The text that the model would sample for this turn, after a conversation that starts with `prompt`. */
  write(turn: Message, prompt: readonly Message[]): string {
    const [adapted = turn] = this.adapted([withParsedArguments(turn)]);
    if (!adapted.tool_calls?.length && !adapted.reasoning_content) return adapted.content;
    const before = this.standIn(prompt);
    const opened = this.chat.render(before, this.variables(), true);
    const whole = this.chat.render([...before, adapted], this.variables(), false);
    let start = 0;
    while (start < opened.length && opened[start] === whole[start]) start++;
    const end = Math.max(...this.chat.stopTexts.map((stop) => whole.lastIndexOf(stop)));
    const text = whole.slice(start, end >= start ? end : undefined);
    if (
      this.tools.length > 0 ||
      ((adapted.tool_calls as ToolCall[] | undefined) ?? []).every((call) => text.includes(call.function.name))
    )
      return text;
    throw new UserError(phrase`the chat template does not write calls of tools. Give the task its tools, or pass
        ${option("tools")}.`);
  }

  /** All that stands between the token that ended a turn and the model's next turn: the replies, and their framing. */
  between(replies: readonly Message[], prompt: readonly Message[]): number[] {
    const { tokenizer, source, stopTexts } = this.chat;
    const calls = replies.flatMap(({ role, name, tool_call_id }) =>
      role === "tool" ? [markedCall(name || "tool", tool_call_id ?? PROBE_ID)] : [],
    );
    const render = (shown: readonly Message[]): string => {
      if (source === undefined) return ["", ...this.adapted(shown).map(({ content }) => content), ""].join("\n\n");
      // Some templates drop the text of a turn with calls, so the calls have the mark too.
      const turn = { role: "assistant", content: MARK, ...(calls.length > 0 && { tool_calls: calls }) };
      const text = this.chat.render(this.adapted([...this.standIn(prompt), turn, ...shown]), this.variables(), true);
      const after = text.indexOf(MARK);
      const ends = stopTexts.map((stop) => text.indexOf(stop, after)).filter((at) => after >= 0 && at >= 0);
      return text.slice(Math.min(...ends));
    };
    if (!render(replies.map((reply) => ({ ...reply, content: RESULT_MARK }))).includes(RESULT_MARK)) {
      throw new UserError("The chat template does not end a turn with a stop token and then show the reply to it.");
    }
    // A piece's tokens depend on what precedes it, so the stop token is encoded too, and then dropped.
    const tokens = tokenizer.encodeQuoted((quote) => render(quoteAll(replies, quote) as Message[]), "markup");
    return source === undefined ? tokens : tokens.slice(1);
  }

  /** The shortest conversation after which a turn opens as it does after `prompt`, whose system message may decide that. */
  private standIn([first]: readonly Message[]): Message[] {
    return first?.role === "system" ? [{ role: "system", content: first.content }, QUESTION] : [QUESTION];
  }

  private adapted(messages: readonly Message[]): readonly Message[] {
    if (this.writesCalls || this.tools.length === 0) return messages;
    return messages.flatMap((message, i): Message[] => {
      const { tool_calls: calls, hasNoContent: _, ...plain } = message;
      if (calls?.length) return [{ ...plain, content: [plain.content, this.callsText(calls)].join("\n").trimStart() }];
      if (message.role !== "tool" || this.listing !== "nowhere") return [message];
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
      const { name, arguments: input } = (call.function ?? call) as JsonObject;
      return { name, arguments: input };
    });
    if (this.listing === "system field") return `<|tool_call|>${spacedJson(bare)}<|/tool_call|>`;
    return bare.map((call) => `<tool_call>\n${spacedJson(call)}\n</tool_call>`).join("\n");
  }
}
