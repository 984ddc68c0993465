/** Answers and records the calls that one run of a task's `rollout` makes to the model. */
import { hash } from "node:crypto";
import { jsonOrUndefined } from "../model/chat/exact-json.js";
import type { Message } from "../model/chat/message.js";
import { recordedCall } from "../rollout/episode.js";
import type { Prompt } from "../rollout/responses.js";
import type { SampleRequest } from "../rollout/sampler.js";
import { type Stage, treeSize } from "../rollout/stages.js";
import type { Tree, TreeNode } from "../rollout/tree.js";
import { must } from "../util/errors.js";
import { largest, range } from "../util/numbers.js";
import { option, phrase } from "../util/phrase.js";
import { History } from "./history.js";
import type { Piece, ProgramEpisode } from "./program-tree.js";
import { ApiError, type ChatRequest, invalid } from "./request.js";
import { hasTaggedThought, limitOf, type Reply, Turn, type TurnContext } from "./turn.js";
import { type Completion, logprobOf } from "./wire.js";

/** What the episodes of one tree have in common. */
export interface ProgramContext {
  prompt: SampleRequest & Required<Pick<Prompt, "program">>;
  /** The stages of a whole episode, which say where its tree splits. */
  stages: readonly Stage[];
  /** Samples a turn. Episodes that give the same key get the same tree, which is sampled once. */
  sample(request: SampleRequest): Promise<Tree>;
}

/** A reply that the program has been given. */
interface Answered {
  /** Calls are put in this order, which does not depend on which of several parallel ones arrived first. */
  order: [turn: number, name: string];
  pieces: Piece[];
  /** The call's messages, with any system message that was added. */
  messages: Message[];
  tools: string[];
  text: string;
}

const splitsIn = (stages: readonly Stage[]): number => stages.filter((stage) => stage.branches).length;

function messageOf({ content, reasoning, calls }: Reply): Message {
  const message: Message = { role: "assistant", content, ...(reasoning && { reasoning_content: reasoning }) };
  return calls.length > 0
    ? {
        ...message,
        tool_calls: calls.map(({ id, function: call }) =>
          recordedCall({ id, name: call.name, arguments: jsonOrUndefined(call.arguments) ?? call.arguments }),
        ),
      }
    : message;
}

export class ProgramCalls {
  /** Set to the refusal of a call that was over a limit. That cuts the episode, and is no fault of the program. */
  cut?: ApiError;
  private readonly answered: Answered[] = [];
  /** How often the episode has asked each question, so that asking again gives a new sample. */
  private readonly asked = new Map<string, number>();
  private calls = 0;
  private readonly turns: Stage[][] = [];
  private readonly context: TurnContext;

  /** `path` is the number of the episode's node at each level of its tree. */
  constructor(
    private readonly tree: ProgramContext,
    private readonly path: readonly number[],
  ) {
    const { task, program } = tree.prompt;
    for (const stage of tree.stages) {
      if (stage.reply || this.turns.length === 0) this.turns.push([]);
      this.turns.at(-1)?.push({ ...stage, reply: undefined });
    }
    // Memory is planned for a first prompt and every later turn at its limit, and a call may use all of that.
    const planned = program.firstPromptTokens + treeSize(tree.stages).pathTokens - limitOf(must(this.turns[0]));
    this.context = {
      ...program,
      task,
      system: program.settings.systemPrompt ?? task.task.system,
      keepsThought: hasTaggedThought(task),
      promptLimit: Math.min(planned, program.chat.contextLength - 1),
      history: new History(),
    };
  }

  /** Checks a call, and gives the function that answers it. A call's turn is one more than that of any reply so far. */
  async admit(request: ChatRequest): Promise<(signal: AbortSignal) => Promise<Completion>> {
    if (request.images.length > 0) throw invalid("messages", "a task's rollout can send text only");
    if (request.topLogprobs) throw invalid("top_logprobs", "a task's rollout cannot ask for them");
    const number = largest([0, ...this.answered.map(({ order }) => order[0] + 1)]);
    try {
      if (++this.calls > this.turns.length) {
        const message = phrase`The episode has made all the calls that ${option("maxTurns", this.turns.length)} allows.`;
        throw new ApiError(400, message, { code: "context_length_exceeded" });
      }
      const turn = await Turn.open(request, this.context);
      return (signal) => this.answer(turn, number, signal);
    } catch (error) {
      if (error instanceof ApiError && error.details.code === "context_length_exceeded") this.cut ??= error;
      throw error;
    }
  }

  private async answer(turn: Turn, number: number, signal: AbortSignal): Promise<Completion> {
    const { request, prompt } = turn;
    const { chat } = this.context;
    // The first turn is sampled with its own splits, such as that after its thought. A later one lies in one level.
    const level = number === 0 ? 0 : splitsIn(this.turns.slice(0, number + 1).flat()) - 1;
    const ofRun = must(this.turns[number]).map((stage, i) => (i === 0 ? { ...stage, branches: 1 } : stage));
    const limit = Math.min(request.maxTokens ?? Infinity, limitOf(ofRun), chat.contextLength - prompt.tokens.length);
    const stages = turn.stages(ofRun);
    const question = hash("sha256", JSON.stringify([prompt.tokens, stages[0]?.opening, request.stop, limit]));
    const first = this.asked.get(question) ?? 0;
    this.asked.set(question, first + request.choices);

    const responses = await Promise.all(
      range(request.choices, first).map(async (repeat) => {
        const key = [...this.tree.prompt.key, ...this.path.slice(0, level + 1), question, repeat];
        const onToken = (nodes: readonly TreeNode[]): boolean => turn.hasEnded(nodes, limit);
        const nodes = [must((await this.tree.sample({ ...prompt, key, stages, onToken })).children[0])];
        for (let below = nodes[0]?.children; below; below = nodes.at(-1)?.children)
          nodes.push(must(below[must(this.path[nodes.length])]));
        return { key, name: `${question} ${repeat}`, nodes: nodes.filter(({ tokens }) => tokens.length > 0) };
      }),
    );
    // A reply that the program never gets has no bearing on its reward.
    signal.throwIfAborted();
    const choices = responses.map(({ key, name, nodes }, choice) => {
      const reply = turn.reply(nodes, key);
      const { messages } = prompt;
      const added = choice > 0 ? [] : messages.slice(messages.findLastIndex(({ role }) => role === "assistant") + 1);
      const replied = nodes.map((node, i) => ({
        id: node,
        level: level + i,
        before: [...prompt.tokens, ...nodes.slice(0, i).flatMap(({ tokens }) => tokens)],
        // The sampler takes a stop string for a cut.
        sampled: i === nodes.length - 1 && reply.finish !== "length" ? { ...node, finish: "eos" as const } : node,
        messages: i === nodes.length - 1 ? [messageOf(reply)] : [],
      }));
      const pieces = [{ id: name, level: 0, before: prompt.tokens, messages: added }, ...replied];
      const tools = request.tools.map((tool) => tool.function.name);
      this.answered.push({ order: [number, name], pieces, messages, tools, text: reply.text });
      return { ...reply, logprobs: request.topLogprobs === undefined ? undefined : this.logprobsOf(nodes) };
    });
    return { promptTokens: prompt.tokens.length, choices };
  }

  private logprobsOf(nodes: readonly TreeNode[]): Completion["choices"][0]["logprobs"] {
    const { tokenizer, stopIds } = this.context.chat;
    return nodes.flatMap(({ tokens, logprobs }) =>
      tokens.flatMap((token, i) => {
        const logprob = logprobs[i];
        return typeof logprob !== "number" || stopIds.includes(token) ? [] : [logprobOf({ token, logprob }, tokenizer)];
      }),
    );
  }

  /** The episode as it stands, or undefined if the program has had no reply. */
  episode(result: unknown): ProgramEpisode | undefined {
    const calls = this.answered.toSorted(({ order: a }, { order: b }) => a[0] - b[0] || (a[1] < b[1] ? -1 : 1));
    const [first, ...later] = calls.flatMap(({ pieces }) => pieces);
    return (
      first && {
        path: this.path,
        pieces: [{ ...first, messages: [] }, ...later],
        opening: must(calls[0]).messages,
        tools: calls.flatMap(({ tools }) => tools),
        completion: must(calls.at(-1)).text,
        isCut: this.cut !== undefined,
        result,
      }
    );
  }
}
