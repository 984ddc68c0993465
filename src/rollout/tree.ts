/** The record of what was sampled for one prompt, as rollouts.jsonl stores it. */
import type { Message } from "../model/chat/message.js";
import { sum } from "../util/numbers.js";

/** The key of an environment's last state, which JSON leaves out of the record. */
export const OUTCOME = Symbol("outcome");

/** The key of what only the rewards need of an episode of a task's `rollout`. */
export const PROGRAM = Symbol("program");

/** Tokens from the start of a prompt on. Only those that the model sampled have a log-probability. */
export type Transcript = Pick<TreeNode, "tokens" | "logprobs">;

export interface Tree {
  /** The prompt's tokens, as the model sees them. */
  tokens: number[];
  /** How many optimizer updates the weights had had when they sampled this tree. Only training sets it. */
  policyVersion?: number;
  children: TreeNode[];
}

export interface TreeNode {
  tokens: number[];
  /** Null for a token that the sampler wrote for the model: a tag, or a reply from a tool or the user. */
  logprobs: (number | null)[];
  /** The decoded tokens, without the end-of-turn token. */
  text: string;
  /** What ended the node: its closing tag, the end of the turn, or its token limit. */
  finish: "tag" | "eos" | "length";
  /** Set if the sampler had to close the thought, which `finish` does not show in a whole response. */
  forcedClose?: true;
  /** In an episode: the model's turns that end in this node, and the replies to them. */
  messages?: Message[];
  /** In the node where an episode ends: the whole text of the model's last turn. */
  completion?: string;
  [OUTCOME]?: unknown;
  /** In a leaf: the messages of the program's first call, and what it returned. */
  [PROGRAM]?: { opening: Message[]; result: unknown };
  /** A program's calls that do not go on from the tokens above, such as a summary's. They share this node's advantage. */
  sequences?: Transcript[];
  /** In a node of the first level: the names of the tools that a program offered the model, if it offered any. */
  tools?: string[];
  /** Mean entropy of the distributions that its tokens were drawn from. */
  entropy: number;
  advantage: number;
  children?: TreeNode[];
  /** The mean reward of an inner node's leaves. */
  value?: number | null;
  /** A leaf's total reward, and its rewards by name. Null is an abstention. */
  reward?: number | null;
  rewards?: Record<string, number | null>;
}

export function emptyNode(): TreeNode {
  return { tokens: [], logprobs: [], text: "", finish: "eos", entropy: 0, advantage: 0 };
}

/** The nodes by depth: thoughts, then answers. */
export function levels(tree: Tree): TreeNode[][] {
  const found: TreeNode[][] = [];
  for (let level = tree.children; level.length > 0; level = level.flatMap((node) => node.children ?? [])) {
    found.push(level);
  }
  return found;
}

export function leaves(node: Tree | TreeNode): TreeNode[] {
  return node.children?.flatMap(leaves) ?? [node as TreeNode];
}

/** For each node, depth first, the nodes from the root's child down to it. */
export function paths(parent: Tree | TreeNode): TreeNode[][] {
  return (parent.children ?? []).flatMap((node) => [[node], ...paths(node).map((path) => [node, ...path])]);
}

/** The paths that end in a leaf, each of which is a whole response. */
export function leafPaths(tree: Tree): TreeNode[][] {
  return paths(tree).filter((path) => !path.at(-1)?.children);
}

export function sampledCount(node: TreeNode): number {
  return sum([node, ...(node.sequences ?? [])].map(({ logprobs }) => logprobs.filter((one) => one !== null).length));
}

export function commonStart([first = [], ...others]: readonly (readonly number[])[]): number[] {
  const end = first.findIndex((token, i) => others.some((other) => other[i] !== token));
  return first.slice(0, end < 0 ? undefined : end);
}

/** The tree's children as they stand under a root of only its first `length` tokens. */
export function childrenUnder({ tokens, children }: Tree, length: number): TreeNode[] {
  const moved = tokens.slice(length);
  if (moved.length === 0) return [...children];
  return children.map((node) => ({
    ...node,
    tokens: [...moved, ...node.tokens],
    logprobs: [...moved.map(() => null), ...node.logprobs],
  }));
}
