/** How the tokens of a tree lie in one packed batch, and which keys each of them sees. No tensors here. */
import { must } from "../base/errors.js";
import { range, sum } from "../base/numbers.js";

export interface Range {
  start: number;
  count: number;
}

/** Consecutive tokens of the batch. The last `count` of its keys are its own, and it sees those causally. */
export interface Span {
  count: number;
  keys: Range[];
}

export interface Layout {
  tokens: number[];
  positions: number[];
  /** They cover the tokens in order. */
  spans: Span[];
}

export function keyCount(keys: readonly Range[]): number {
  return sum(keys.map((part) => part.count));
}

export function keyIndices(keys: readonly Range[]): number[] {
  return keys.flatMap((part) => range(part.count, part.start));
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

/** One token after one prefix. `index` and `span` are set by `layout`. */
export interface Place {
  token: number;
  position: number;
  next: Place[];
  index: number;
  span?: Span;
}

/**
 * Sequences with every common prefix stored once. That covers a tree's prompt and thoughts, and also identical
 * siblings and the opening that different prompts share.
 */
export class TokenTrie {
  readonly start: Place = { token: -1, position: -1, next: [], index: -1 };
  size = 0;

  /** How many places `add` would create. */
  missing(tokens: readonly number[]): number {
    let place: Place | undefined = this.start;
    for (const [i, token] of tokens.entries()) {
      place = place.next.find((candidate) => candidate.token === token);
      if (!place) return tokens.length - i;
    }
    return 0;
  }

  /** Returns the place of each token. */
  add(tokens: readonly number[]): Place[] {
    let place = this.start;
    return tokens.map((token, position) => {
      let next = place.next.find((candidate) => candidate.token === token);
      if (!next) {
        next = { token, position, next: [], index: -1 };
        place.next.push(next);
        this.size++;
      }
      place = next;
      return next;
    });
  }

  /** Packs the places depth first. A span runs on through each fork's first branch. */
  layout(): Layout {
    const layout: Layout = { tokens: [], positions: [], spans: [] };
    const waiting = this.start.next.toReversed().map((first): [Place, Span?] => [first]);
    while (waiting.length > 0) {
      const [first, parent] = must(waiting.pop());
      const start = layout.tokens.length;
      const span: Span = { count: 0, keys: [] };
      for (let place: Place | undefined = first; place; place = place.next[0]) {
        place.index = start + span.count++;
        place.span = span;
        layout.tokens.push(place.token);
        layout.positions.push(place.position);
        for (const fork of place.next.slice(1).reverse()) waiting.push([fork, span]);
      }
      span.keys = withKeys(firstKeys(parent?.keys ?? [], first.position), { start, count: span.count });
      layout.spans.push(span);
    }
    return layout;
  }
}
