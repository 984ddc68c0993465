/** From a tree's leaves to the responses that rewards read. */

import type { ResponseSettings } from "../config/schema.js";
import type { Size } from "../images/picture.js";
import type { Chat } from "../model/chat/chat.js";
import { readRowCalls } from "../model/chat/row-calls.js";
import type { Agent } from "../scoring/agents/agent.js";
import { moveCoordinates } from "../scoring/coordinates.js";
import { imageSizes, type Response, type TaskRow } from "../scoring/rewards/call.js";
import { splitResponse } from "../scoring/sections.js";
import { hasGroupRewards, type Sample, type Score } from "../scoring/task.js";
import { must } from "../util/errors.js";
import type { SamplerChat, TreeRequest } from "./branches.js";
import { leafPaths, OUTCOME, PROGRAM, type Tree, type TreeNode } from "./tree.js";

/** How a model is prompted, short of its weights. */
export interface Prompting {
  chat: Chat;
  settings: ResponseSettings & { systemPrompt?: string };
  encode(row: TaskRow): Prompt;
}

/** A row, ready for the model. */
export interface Prompt extends TaskRow, Pick<TreeRequest, "tokens" | "views" | "started"> {
  /** The first image's size in the model's coordinates, if the task's responses hold any. */
  frame?: Size;
  /** Set if the task's `rollout` runs the row. It has no tokens or messages until that has made its first call. */
  program?: Prompting & { firstPromptTokens: number };
}

/** Prompts that are encoded when they are asked for. */
export interface Prompts {
  count: number;
  /** The length in tokens of the longest prompt that was encoded up front. */
  longest: number;
  /** The length in tokens of the largest view of any image. */
  largestView: number;
  /** The section tags of each task among the prompts. */
  sections: (readonly string[])[];
  /** An agent of one of the tasks, if some responses are episodes. */
  agent?: Agent;
  at(position: number): Prompt;
  /** Gives a prompt's row without encoding it. */
  row(position: number): TaskRow;
}

export interface PromptTree<P extends Prompt = Prompt> {
  prompt: P;
  tree: Tree;
}

/** The response that ends in the last of `path`. It is decoded whole, as a character may span two nodes. */
export function responseOf(prompt: Prompt, path: readonly TreeNode[], chat: SamplerChat): Response {
  const tokens = path.flatMap((node) => node.tokens);
  const {
    frame,
    started,
    images: [image],
  } = prompt;
  const inPixels = (text: string): string => (frame && image ? moveCoordinates(text, frame, image) : text);
  const { tokenizer } = chat;
  const end = path.findLast((node) => node.completion !== undefined);
  const sampled = (): string => tokenizer.decode(path.at(-1)?.finish === "eos" ? tokens.slice(0, -1) : tokens);
  const completion = inPixels(end?.completion ?? started + sampled());
  const turns = end && path.flatMap((node) => node.messages ?? []);
  const response = writtenResponse(prompt, { completion, turns, state: end?.[OUTCOME] }, chat);
  const run = end?.[PROGRAM];
  if (run) {
    const messages = structuredClone([...run.opening, ...(turns ?? [])]);
    Object.assign(response.sample, { messages, result: run.result });
  }
  return {
    ...response,
    tokens,
    plainText: () => inPixels(tokenizer.decodePlain?.(tokens) ?? tokenizer.decode(tokens)),
  };
}

/** Reads a turn's calls of the row's own tools: in the form of `chat`'s template, or with no `chat` in any known form. */
export function rowCallsIn(
  turn: string,
  { templateKwargs }: TaskRow,
  chat?: SamplerChat,
): ReturnType<typeof readRowCalls> | undefined {
  const tools = templateKwargs?.tools as object[] | undefined;
  return tools && readRowCalls(turn, tools, chat?.dialogue?.([], templateKwargs).support?.reader);
}

/** A response that is known by its text. `turns` are an episode's messages after the prompt. */
export function writtenResponse(
  source: TaskRow,
  { completion, turns, state }: Pick<Sample, "completion" | "state"> & Pick<Response, "turns">,
  chat?: SamplerChat,
): Response {
  const parts = splitResponse(completion, source.task.sections);
  // The messages are copied, since siblings share their earlier messages and a reward may change what it is given.
  const own = turns ? structuredClone(turns) : [{ role: "assistant", content: completion }];
  const messages = [...source.messages.map((message) => ({ ...message })), ...own];
  const calls = turns ? undefined : rowCallsIn(completion, source, chat)?.calls;
  const sample = {
    row: source.row,
    ...parts,
    completion,
    images: imageSizes(source),
    messages,
    ...(calls && { calls }),
  };
  return { source, sample: state === undefined ? sample : { ...sample, state }, tokens: [], turns };
}

/** The scorer knows a response that it has begun on by its identity, so each tree's responses are made only once. */
const responsesOfTrees = new WeakMap<Tree, Map<TreeNode, Response>>();

/**
 * Each leaf's response. The empty answers under a thought that ended the turn share one, which is scored
 * once. Group rewards get a response for each leaf, so that their group is the one that advantages are computed in.
 */
function responsesByLeaf({ prompt, tree }: PromptTree, chat: SamplerChat): Map<TreeNode, Response> {
  const known = responsesOfTrees.get(tree);
  if (known) return known;
  const [byEnd, byLeaf] = [new Map<TreeNode, Response>(), new Map<TreeNode, Response>()];
  for (const path of leafPaths(tree)) {
    const last = must(
      path.findLast((node) => node.tokens.length > 0 || node[PROGRAM] || hasGroupRewards(prompt.task.task)),
    );
    if (!byEnd.has(last)) byEnd.set(last, responseOf(prompt, path, chat));
    byLeaf.set(must(path.at(-1)), must(byEnd.get(last)));
  }
  responsesOfTrees.set(tree, byLeaf);
  return byLeaf;
}

export function responsesOf(tree: PromptTree, chat: SamplerChat): Response[] {
  return [...new Set(responsesByLeaf(tree, chat).values())];
}

/** Writes each leaf's rewards into it, and returns the scored samples in the leaves' order. */
export async function scoreTrees(
  trees: readonly PromptTree[],
  chat: SamplerChat,
  score: (responses: Response[]) => Promise<Score[]>,
): Promise<(Sample & Score)[]> {
  const responses = trees.flatMap((tree) => responsesOf(tree, chat));
  const scores = new Map((await score(responses)).map((own, i) => [responses[i], own]));
  return trees.flatMap((tree) =>
    Array.from(responsesByLeaf(tree, chat), ([leaf, response]) => {
      Object.assign(leaf, scores.get(response));
      return { ...response.sample, ...must(scores.get(response)) };
    }),
  );
}
