/**
 * Puts the episodes of a program together as a tree. A node holds what all the episodes below it have in common, and
 * every sampled token stands after the very tokens that it was sampled from.
 */
import type { Message } from "../model/chat/message.js";
import {
  commonStart,
  emptyNode,
  PROGRAM,
  sampledCount,
  type Transcript,
  type Tree,
  type TreeNode,
} from "../rollout/tree.js";
import { must } from "../util/errors.js";
import { sum } from "../util/numbers.js";

/** A call's prompt, or a part of its reply that lies in one level of the tree. */
export interface Piece {
  /** Episodes have a piece in common if it has the same id. */
  id: unknown;
  /** The highest level of the tree at which it may stand. */
  level: number;
  /** The tokens that the model had read by then. */
  before: readonly number[];
  /** What the model sampled. A prompt has none. */
  sampled?: TreeNode;
  messages: Message[];
}

/** One run of the program. */
export interface ProgramEpisode {
  /** The number of its node at each level of the tree. */
  path: readonly number[];
  pieces: Piece[];
  /** The messages of its first call. */
  opening: Message[];
  /** The names of the tools in its calls. */
  tools: string[];
  completion: string;
  isCut: boolean;
  result: unknown;
}

const startsWith = (tokens: readonly number[], start: readonly number[]): boolean =>
  start.length <= tokens.length && start.every((token, i) => tokens[i] === token);

/** Adds a piece to the node's own tokens if it goes on from them, or else to a sequence. `above` precedes the node. */
function addTo(node: TreeNode, above: readonly number[], { before, sampled, messages }: Piece): void {
  if (messages.length > 0) node.messages = [...(node.messages ?? []), ...messages];
  const isOwn = startsWith(before, [...above, ...node.tokens]);
  if (!isOwn && !sampled) return;
  let into: Transcript | undefined = isOwn ? node : node.sequences?.find(({ tokens }) => startsWith(before, tokens));
  if (!into) {
    into = { tokens: [], logprobs: [] };
    node.sequences = [...(node.sequences ?? []), into];
  }
  const added = before.slice((isOwn ? above.length : 0) + into.tokens.length);
  into.tokens = [...into.tokens, ...added, ...(sampled?.tokens ?? [])];
  into.logprobs = [...into.logprobs, ...added.map(() => null), ...(sampled?.logprobs ?? [])];
}

/** The nodes at `level` of episodes whose first `taken` pieces stand above, where they end in the tokens `above`. */
function nodesOf(
  episodes: readonly ProgramEpisode[],
  level: number,
  { above, taken, finish }: { above: readonly number[]; taken: number; finish: TreeNode["finish"] },
  decode: (tokens: readonly number[]) => string,
): TreeNode[] {
  return [...new Set(episodes.map(({ path }) => path[level]))].map((number) => {
    const below = episodes.filter(({ path }) => path[level] === number);
    const { path, pieces, opening, completion, isCut, result } = must(below[0]);
    const isLeaf = level === path.length - 1;
    const isShared = (piece: Piece, i: number): boolean =>
      piece.level <= level && below.every((other) => other.pieces[i]?.id === piece.id);
    const end = isLeaf ? -1 : pieces.findIndex((piece, i) => i >= taken && !isShared(piece, i));
    const own = pieces.slice(taken, end < 0 ? undefined : end);

    const node = emptyNode();
    for (const piece of own) addTo(node, above, piece);
    const sampled = own.flatMap((piece) => piece.sampled ?? []);
    node.entropy = sum(sampled.map((part) => part.entropy * sampledCount(part))) / (sampledCount(node) || 1);
    node.finish = isLeaf && isCut ? "length" : (sampled.at(-1)?.finish ?? finish);
    node.text = decode(node.tokens);
    if (sampled[0]?.forcedClose) node.forcedClose = true;
    const tools = [...new Set(below.flatMap((episode) => episode.tools))];
    if (level === 0 && tools.length > 0) node.tools = tools;
    if (isLeaf) return Object.assign(node, { completion, [PROGRAM]: { opening, result } });
    const place = { above: [...above, ...node.tokens], taken: taken + own.length, finish: node.finish };
    return Object.assign(node, { children: nodesOf(below, level + 1, place, decode) });
  });
}

/** The root holds what the episodes' first prompts have in common. `decode` gives a node's text. */
export function programTree(episodes: readonly ProgramEpisode[], decode: (tokens: readonly number[]) => string): Tree {
  const tokens = commonStart(episodes.map(({ pieces }) => must(pieces[0]).before));
  return { tokens, children: nodesOf(episodes, 0, { above: tokens, taken: 0, finish: "eos" }, decode) };
}
