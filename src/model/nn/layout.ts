/** How the tokens of a tree are packed into one batch, and which keys each of them sees. This file uses no tensors. */

import type { Picture } from "../../images/picture.js";
import { must } from "../../util/errors.js";
import { range, sum } from "../../util/numbers.js";

export interface Range {
  start: number;
  count: number;
}

/** A run of consecutive tokens in the batch. The last `count` of its keys are its own, and it sees those causally. */
export interface Span {
  count: number;
  keys: Range[];
}

/** One input of a vision tower, which fills `count` slots of a sequence. Equal keys mean equal pixels. */
export interface View {
  key: string;
  count: number;
  /** Set if the slots lie on a grid. They then share one position, and the text goes on past the grid's longer side. */
  columns?: number;
  /** The pictures of this view and of the others of its image, by key. */
  load(): Promise<[string, Picture][]>;
}

/** A prompt for a program that has an image processor of its own, with one placeholder for each of its pictures. */
export interface UnexpandedPrompt {
  tokens: number[];
  pictures(): Promise<Picture[]>;
  /** The length of the prompt once the placeholders are expanded. */
  length: number;
}

/** A view in its prompt. All views of a prompt have the same `unexpanded`. */
export type PlacedView = View & { start: number; unexpanded?(): UnexpandedPrompt };

export interface Sequence {
  tokens: number[];
  views?: readonly PlacedView[];
}

export interface Layout {
  views?: PlacedView[];
  tokens: number[];
  positions: number[];
  /** The spans cover the tokens in order. */
  spans: Span[];
}

export function keyCount(keys: readonly Range[]): number {
  return sum(keys.map((part) => part.count));
}

export function keyIndices(keys: readonly Range[]): number[] {
  const indices: number[] = [];
  for (const { start, count } of keys) for (let i = 0; i < count; i++) indices.push(start + i);
  return indices;
}

export function firstKeys(keys: readonly Range[], count: number): Range[] {
  const kept: Range[] = [];
  let left = count;
  for (const part of keys) {
    if (left > 0) kept.push({ start: part.start, count: Math.min(part.count, left) });
    left -= part.count;
  }
  return kept;
}

export function withKeys(keys: readonly Range[], added: Range): Range[] {
  const last = keys.at(-1);
  if (!last || last.start + last.count !== added.start) return [...keys, added];
  return [...keys.slice(0, -1), { start: last.start, count: last.count + added.count }];
}

/** One token after one prefix. `TokenTrie.layout` sets `index` to the token's row in the batch. */
export interface TrieNode {
  token: number;
  /** Set if this token is the first slot of a view. */
  view?: View;
  /**
   * `depth` counts the tokens before this one, and `position` is its position id. They differ after an image that lies
   * on a grid.
   */
  depth: number;
  position: number;
  next: TrieNode[];
  index: number;
}

const childOf = (node: TrieNode, token: number, view: View | undefined): TrieNode | undefined =>
  node.next.find((candidate) => candidate.token === token && candidate.view?.key === view?.key);

const viewsByStart = (views: readonly PlacedView[]): Map<number, View> =>
  new Map(views.map((view) => [view.start, view]));

/** The position id of each token of a sequence. */
export function positionsOf(length: number, views: readonly PlacedView[]): number[] {
  const starts = viewsByStart(views);
  let grid = { end: 0, position: 0, after: 0 };
  return range(length).map((depth) => {
    const position = depth < grid.end ? grid.position : grid.after + depth - grid.end;
    const { columns, count = 0 } = starts.get(depth) ?? {};
    if (columns) grid = { end: depth + count, position, after: position + Math.max(columns, count / columns) };
    return position;
  });
}

/**
 * Holds sequences with every common prefix stored once. That covers a tree's prompt and thoughts, and also identical
 * siblings and the opening that different prompts share. Sequences with different images fork at the images' first
 * slot.
 */
export class TokenTrie {
  readonly start: TrieNode = { token: -1, depth: -1, position: -1, next: [], index: -1 };
  size = 0;

  /** How many nodes `add` would create. */
  missing(tokens: readonly number[], views: readonly PlacedView[] = []): number {
    const starts = viewsByStart(views);
    let node: TrieNode | undefined = this.start;
    for (const [depth, token] of tokens.entries()) {
      node = childOf(node, token, starts.get(depth));
      if (!node) return tokens.length - depth;
    }
    return 0;
  }

  /** Returns the node of each token. */
  add(tokens: readonly number[], views: readonly PlacedView[] = []): TrieNode[] {
    const starts = viewsByStart(views);
    let node = this.start;
    const positions = positionsOf(tokens.length, views);
    return tokens.map((token, depth) => {
      const view = starts.get(depth);
      let next = childOf(node, token, view);
      if (!next) {
        next = { token, view, depth, position: must(positions[depth]), next: [], index: -1 };
        node.next.push(next);
        this.size++;
      }
      node = next;
      return next;
    });
  }

  /** Packs the nodes depth first. A span runs on through each fork's first branch. */
  layout(): Layout {
    const layout: Required<Layout> = { tokens: [], positions: [], spans: [], views: [] };
    const waiting = this.start.next.toReversed().map((first): [TrieNode, Span?] => [first]);
    while (waiting.length > 0) {
      const [first, parent] = must(waiting.pop());
      const start = layout.tokens.length;
      const span: Span = { count: 0, keys: [] };
      for (let node: TrieNode | undefined = first; node; node = node.next[0]) {
        node.index = start + span.count++;
        layout.tokens.push(node.token);
        layout.positions.push(node.position);
        if (node.view) layout.views.push({ ...node.view, start: node.index });
        for (const fork of node.next.slice(1).reverse()) waiting.push([fork, span]);
      }
      span.keys = withKeys(firstKeys(parent?.keys ?? [], first.depth), { start, count: span.count });
      layout.spans.push(span);
    }
    return layout;
  }
}
