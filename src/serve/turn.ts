/** One turn of the model for a client: from a request to the sampler's prompt and stages, and from its tokens to a reply. */
import { asDrawing, measureImage } from "../images/decode.js";
import { type Message, textOf } from "../model/chat/message.js";
import { TemplateFailure } from "../model/chat/template.js";
import type { Prompt, Prompting } from "../rollout/responses.js";
import type { Stage } from "../rollout/stages.js";
import { sampledCount, type TreeNode } from "../rollout/tree.js";
import { moveCoordinates } from "../scoring/coordinates.js";
import type { LoadedTask } from "../scoring/loaded-task.js";
import type { TaskRow } from "../scoring/rewards/call.js";
import { hasTags, openedIn, opening } from "../scoring/sections.js";
import { messageOf, must } from "../util/errors.js";
import { sum } from "../util/numbers.js";
import { type Key, keyedInteger } from "../util/random.js";
import type { History } from "./history.js";
import { callOpening, type ReplyForm, type ReplyText, readReply, settledText } from "./reply.js";
import { ApiError, type ChatRequest, invalid } from "./request.js";

export interface TurnContext extends Prompting {
  task: LoadedTask;
  /** The system message of a request that has none. */
  system?: string;
  /** Whether the thought is in a task's own tags, which stay in the content. */
  keepsThought: boolean;
  /** The most tokens that a prompt may have. */
  promptLimit: number;
  history?: History;
}

export interface Reply extends ReplyText {
  calls: { id: string; type: "function"; function: { name: string; arguments: string } }[];
  finish: "stop" | "length" | "tool_calls";
  /** All that the model wrote, without the token that ends its turn. */
  text: string;
  /** How many tokens were sampled. */
  tokens: number;
}

/** Its status is that of OpenAI's own error for a prompt that is too long. */
export const tooLong = (why: string, param = "messages"): ApiError => invalid(param, why, "context_length_exceeded");

export const limitOf = (stages: readonly Stage[]): number => sum(stages.map((stage) => stage.limit));

export const hasTaggedThought = ({ sections }: LoadedTask): boolean => sections.length > 1 && sections.every(hasTags);

export const messageIn = ({ content, calls }: Reply): Message => ({
  role: "assistant",
  content,
  ...(calls.length > 0 && { tool_calls: calls }),
});

/** Checks all that could fail in a forward pass, since such a failure would end every request in the batch. */
async function promptOf(request: ChatRequest, context: TurnContext): Promise<Prompt> {
  const { chat, system, promptLimit, task } = context;
  const { tools, templateKwargs } = request;
  const text = request.messages.map(textOf).join("") + JSON.stringify(tools);
  if (text.length > 8 * promptLimit && chat.tokenizer.isFarOver(text, promptLimit))
    throw tooLong(`the prompt has far more than the limit of ${promptLimit} tokens`);

  const hasSystem = !system || request.messages[0]?.role === "system";
  const messages = hasSystem ? request.messages : [{ role: "system", content: system }, ...request.messages];
  const images = await Promise.all(request.images.map(async (file) => asDrawing(file, await measureImage(file))));
  // The client runs the tools, so the prompt's task has no agent.
  const row: TaskRow = {
    ...{ index: 0, place: "The request", data: {}, row: {} },
    task: { ...task, agent: undefined },
    messages,
    images,
    templateKwargs: { ...templateKwargs, ...(tools.length > 0 && { tools }) },
  };
  const earlier = context.history?.find(request);
  const added = earlier && chat.dialogue(tools, row.templateKwargs).between(earlier.added, messages);
  const started = added && openedIn(chat.tokenizer.decode(added), must(task.sections[0]));
  const prompt = added
    ? { ...row, tokens: [...earlier.tokens, ...added], started: started ?? "" }
    : context.encode(row);
  if (prompt.tokens.length > promptLimit)
    throw tooLong(`the prompt has ${prompt.tokens.length} tokens, over the limit of ${promptLimit}`);
  // An image is decoded again when it is needed, so that waiting requests hold no pixels.
  for (const load of new Set(prompt.views?.map((view) => view.load))) await load();
  return prompt;
}

export class Turn {
  /** The start of a call that `tool_choice` has the sampler write, or "". */
  private readonly forced: string;
  private readonly form: ReplyForm;

  private constructor(
    readonly request: ChatRequest,
    readonly prompt: Prompt,
    private readonly context: TurnContext,
  ) {
    const { chat, task, keepsThought } = context;
    const dialogue = chat.dialogue(request.tools, prompt.templateKwargs);
    const section = must(task.sections[0]);
    // A reply that goes on with the client's own last message does not repeat it.
    const reopened = prompt.started && !keepsThought ? opening(section) : "";
    const started = chat.continues(prompt.messages) ? reopened : prompt.started;
    this.form = { ...request, dialogue, started, keptThought: keepsThought ? section : undefined };
    this.forced = request.forcedCall ? callOpening(dialogue, { ...request, messages: prompt.messages }) : "";
  }

  /** Throws an `ApiError` if the model cannot be given the request. */
  static async open(request: ChatRequest, context: TurnContext): Promise<Turn> {
    try {
      return new Turn(request, await promptOf(request, context), context);
    } catch (error) {
      if (error instanceof ApiError) throw error;
      const reason = error instanceof Error && error.cause instanceof TemplateFailure ? error.cause : error;
      throw new ApiError(400, messageOf(reason), { param: "messages", code: "invalid_value" });
    }
  }

  /** Adapts the stages of one of the run's turns to `tool_choice`, and to a request's own limit on sampled tokens. */
  stages(ofRun: readonly Stage[], limit?: number): readonly Stage[] {
    if (this.forced) return [{ branches: 1, opening: this.forced, limit: limit ?? limitOf(ofRun) }];
    if (limit === undefined) return ofRun;
    return ofRun.map((stage, i) => ({
      ...stage,
      limit: i === ofRun.length - 1 ? limit : Math.min(stage.limit, limit),
    }));
  }

  /** How many of a response's first tokens are the forced start of a call. */
  private forcedCount(path: readonly TreeNode[]): number {
    return this.forced ? must(path[0]).logprobs.findIndex((logprob) => logprob !== null) : 0;
  }

  /** Whether a response, as the nodes down to its last token, has reached `limit` or a stop string. */
  hasEnded(path: readonly TreeNode[], limit: number): boolean {
    if (sum(path.map(sampledCount)) >= limit) return true;
    const { stop } = this.request;
    if (stop.length === 0) return false;
    // Every token holds at least a byte. One more token is decoded, since the first may lose its space.
    const count = 1 + Math.max(...stop.map((mark) => Buffer.byteLength(mark)));
    const own = path.flatMap((node) => node.tokens).slice(this.forcedCount(path));
    const recent = this.context.chat.tokenizer.decode(own.slice(-count));
    return stop.some((mark) => recent.includes(mark));
  }

  /** What may be streamed of the text so far. Coordinates are moved at the end, so a text that has any must wait. */
  settled(written: string): ReplyText {
    return this.prompt.frame ? { reasoning: "", content: "" } : settledText(written, this.form);
  }

  /** Reads a whole response, and remembers it if a later request can go on from it. `key` makes the calls' ids. */
  reply(path: readonly TreeNode[], key: Key): Reply {
    const { request, prompt } = this;
    const { chat, history } = this.context;
    const tokens = path.flatMap((node) => node.tokens);
    const isWhole = chat.stopIds.includes(must(tokens.at(-1)));
    const written = chat.tokenizer.decode(isWhole ? tokens.slice(0, -1) : tokens);
    const [image] = prompt.images;
    const inPixels = prompt.frame && image ? moveCoordinates(written, prompt.frame, image) : written;
    const forcedText = chat.tokenizer.decode(tokens.slice(0, this.forcedCount(path)));
    const { calls: all, ...text } = readReply(inPixels, this.form, forcedText);

    const calls = all.slice(0, request.allowsParallelCalls ? undefined : 1).map((call, i) => ({
      // Mistral's templates take no id but one of nine letters and digits.
      id: keyedInteger([...key, prompt.tokens.length, i])
        .toString(36)
        .padStart(9, "0")
        .slice(-9),
      type: "function" as const,
      function: call,
    }));
    const isCut = !isWhole && !request.stop.some((mark) => written.includes(mark, forcedText.length));
    const finish = isCut ? "length" : calls.length > 0 ? "tool_calls" : "stop";
    const reply: Reply = {
      ...text,
      text: this.form.started + inPixels,
      calls,
      finish,
      tokens: sum(path.map(sampledCount)),
    };
    if (isWhole && calls.length === all.length && !chat.continues(prompt.messages))
      history?.remember(request, messageIn(reply), [...prompt.tokens, ...tokens]);
    return reply;
  }
}
