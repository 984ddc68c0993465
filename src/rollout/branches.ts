/** The bookkeeping of sampling: where a branch ends, forks or has a tag written for it. It handles no tensors. */

import type { SamplingSettings } from "../config/schema.js";
import type { Chat } from "../model/chat/chat.js";
import type { Tokenizer } from "../model/chat/tokenizer.js";
import type { Sequence } from "../model/nn/layout.js";
import { must } from "../util/errors.js";
import { range } from "../util/numbers.js";
import type { Key } from "../util/random.js";
import type { Episode } from "./episode.js";
import type { Stage } from "./stages.js";
import { emptyNode, OUTCOME, type Tree, type TreeNode } from "./tree.js";

/** What sampling needs of a model's tokenizer and chat template. */
export interface SamplerChat extends Partial<Pick<Chat, "dialogue" | "contextLength">> {
  tokenizer: Pick<Tokenizer, "encode" | "decode"> & Partial<Pick<Tokenizer, "decodePlain">>;
  stopIds: readonly number[];
  bannedIds: readonly number[];
}

export interface TreeRequest extends Sequence {
  /** The end of the prompt that already belongs to the response, such as a "<think>" from the chat template. */
  started: string;
  stages: readonly Stage[];
  key: Key;
  /** Which of the root's children to grow, if not all. The tree then has these alone. */
  only?: readonly number[];
  /** Starts the episode of a response that has several turns. */
  startEpisode?(): Episode;
  /** Gets each drawn token but the end of a turn, with the nodes down to its own. Returning true ends that response. */
  onToken?(path: readonly TreeNode[], draw: Draw): boolean;
}

/** `topLogprobs` is how many of the likeliest tokens each draw lists. Only the local sampler lists any. */
export type DrawSettings = SamplingSettings & { topLogprobs?: number };

/** A node that is still being sampled. */
export interface Branch {
  builder: TreeBuilder;
  node: TreeNode;
  /** The node's ancestors, from the root's child down. */
  above: readonly TreeNode[];
  episode?: Episode;
  /** The request's key, followed by the node's number among its siblings at each level. */
  key: Key;
  stage: number;
  /** How many tokens have been sampled in this stage, and in this node. */
  inStage: number;
  inNode: number;
  /** For stratified sampling: the numbers of the siblings with the same tokens so far, in order, this one included. */
  prefixSiblings: readonly number[];
}

export interface Draw {
  token: number;
  logprob: number;
  entropy: number;
  /** The likeliest tokens, best first, if they were asked for. */
  top?: { token: number; logprob: number }[];
  /** For stratified sampling: the branch's `prefixSiblings` after this token. */
  prefixSiblings?: readonly number[];
}

/** The branches that go on, and the tokens that the model must compute before they draw again. */
export interface Continuation {
  branches: Branch[];
  input: number[];
  /** Set when a turn of an episode has ended: how the branch goes on once its tools or its user have replied. */
  later?: Promise<Continuation>;
}

/** Appends tokens that the model did not sample. */
function write(node: TreeNode, tokens: readonly number[]): void {
  node.tokens.push(...tokens);
  node.logprobs.push(...tokens.map(() => null));
}

function withEpisodes(siblings: Branch[], parent: Episode | undefined): Branch[] {
  return parent?.fork(siblings.length).map((episode, i) => ({ ...must(siblings[i]), episode })) ?? siblings;
}

/** Grows one tree from the tokens that a sampler draws for its branches. */
export class TreeBuilder {
  private onToken: TreeRequest["onToken"];

  constructor(
    readonly stages: readonly Stage[],
    private readonly chat: SamplerChat,
  ) {}

  start(request: TreeRequest): Continuation & { tree: Tree } {
    this.onToken = request.onToken;
    const tree: Tree = { tokens: request.tokens, children: [] };
    const opening = this.openingOf(0, request.started);
    const own = this.fork(tree, { key: request.key, above: [] }, 0, opening, request.only);
    const branches = withEpisodes(own, request.startEpisode?.());
    return { tree, branches, input: [...request.tokens, ...opening] };
  }

  /** Adds a drawn token to its branch. */
  append(branch: Branch, draw: Draw): Continuation {
    const { token, logprob, entropy, prefixSiblings } = draw;
    const { node } = branch;
    const { tokenizer, stopIds } = this.chat;
    const stage = must(this.stages[branch.stage]);
    node.tokens.push(token);
    node.logprobs.push(logprob);
    node.entropy += (entropy - node.entropy) / ++branch.inNode;
    branch.inStage++;
    if (prefixSiblings) branch.prefixSiblings = prefixSiblings;
    if (stopIds.includes(token)) {
      node.text = tokenizer.decode(node.tokens.slice(0, -1));
      node.finish = "eos";
      return this.endTurn(branch);
    }
    if (this.onToken?.([...branch.above, node], draw)) {
      node.text = tokenizer.decode(node.tokens);
      node.finish = "length";
      return this.endTurn(branch);
    }
    const afterEnd = this.textAfterEnd(branch, stage);
    if (afterEnd === undefined && branch.inStage < stage.limit) return { branches: [branch], input: [token] };

    const closing = afterEnd === undefined && stage.closes ? tokenizer.encode(must(stage.end)) : [];
    write(node, closing);
    if (branch.stage === 0 && closing.length > 0) node.forcedClose = true;
    node.text = tokenizer.decode(node.tokens);
    node.finish = afterEnd === undefined ? "length" : "tag";
    const next = branch.stage + 1;
    if (next === this.stages.length || this.stages[next]?.reply) return this.endTurn(branch);
    const opening = this.openingOf(next, afterEnd ?? "");
    const input = [token, ...closing, ...opening];
    if (this.stages[next]?.branches) return { branches: this.split(branch, next, opening), input };
    write(node, opening);
    return { branches: [{ ...branch, stage: next, inStage: 0 }], input };
  }

  private endTurn(branch: Branch): Continuation {
    if (branch.episode) return { branches: [], input: [], later: this.yieldToEventLoop(branch, branch.episode) };
    this.fillEmpty(branch.node, branch.stage + 1);
    return { branches: [], input: [] };
  }

  /** Waits for the replies to a turn, and appends them as ids, so that no sampled token is encoded again. */
  private async yieldToEventLoop(branch: Branch, episode: Episode): Promise<Continuation> {
    const { node } = branch;
    const next = this.stages.findIndex((stage, i) => i > branch.stage && stage.reply);
    const response = [...branch.above, node].flatMap(({ tokens }) => tokens);
    const exchange = await episode.exchange(response, node.finish !== "eos", this.stages[next]?.reply);
    node.messages = [...(node.messages ?? []), ...exchange.messages];
    if (!exchange.next) {
      node.completion = exchange.completion;
      if (exchange.outcome !== undefined) node[OUTCOME] = exchange.outcome;
      if (exchange.isCut) node.finish = "length";
      this.fillEmpty(node, branch.stage + 1);
      return { branches: [], input: [] };
    }
    write(node, exchange.tokens);
    node.text = this.chat.tokenizer.decode(node.tokens);
    // Siblings that made the same call may have had other replies, so each goes on alone.
    let branches: Branch[] = [{ ...branch, episode: exchange.next, prefixSiblings: [Number(branch.key.at(-1))] }];
    // The turn may have ended before one of its splits, as a call with no thought does. That split is made here.
    for (let stage = branch.stage + 1; stage <= next; stage++) {
      if (this.stages[stage]?.branches) branches = branches.flatMap((parent) => this.split(parent, stage, []));
    }
    const opening = this.openingOf(next, exchange.next.started);
    for (const child of branches) write(child.node, opening);
    return {
      branches: branches.map((child) => ({ ...child, stage: next, inStage: 0 })),
      input: [must(response.at(-1)), ...exchange.tokens, ...opening],
    };
  }

  /** What follows the stage's end text in the token that completed it; undefined until it is complete. */
  private textAfterEnd({ node, inStage }: Branch, { end }: Stage): string | undefined {
    if (!end) return undefined;
    // Every token holds at least a byte, so the text lies within this many of them.
    const recent = this.chat.tokenizer.decode(node.tokens.slice(-Math.min(inStage, Buffer.byteLength(end))));
    return recent.includes(end) ? recent.slice(recent.indexOf(end) + end.length) : undefined;
  }

  /** The stage's opening tag, less the part that is `already` there: a token such as "><" ends one tag and starts one. */
  private openingOf(stage: number, already: string): number[] {
    const [tag, begun] = [this.stages[stage]?.opening ?? "", already.trim()];
    return this.chat.tokenizer.encode(tag.startsWith(begun) ? tag.slice(begun.length) : tag);
  }

  private split({ node, key, above, episode }: Branch, stage: number, opening: readonly number[]): Branch[] {
    return withEpisodes(this.fork(node, { key, above: [...above, node] }, stage, opening), episode);
  }

  private fork(
    parent: Tree | TreeNode,
    { key, above }: Pick<Branch, "key" | "above">,
    stage: number,
    opening: readonly number[],
    only?: readonly number[],
  ): Branch[] {
    const prefixSiblings = range(must(this.stages[stage]?.branches));
    const numbers = only ?? prefixSiblings;
    parent.children = numbers.map(emptyNode);
    return parent.children.map((node, i) => {
      write(node, opening);
      return {
        builder: this,
        node,
        above,
        key: [...key, must(numbers[i])],
        stage,
        inStage: 0,
        inNode: 0,
        prefixSiblings,
      };
    });
  }

  /** A response that ends early gets empty nodes below it, so that every level is whole. */
  private fillEmpty(node: TreeNode, from: number): void {
    const stage = this.stages.findIndex((candidate, i) => i >= from && candidate.branches);
    if (stage < 0) return;
    for (const child of this.fork(node, { key: [], above: [] }, stage, [])) {
      child.node.finish = node.finish;
      this.fillEmpty(child.node, stage + 1);
    }
  }
}
