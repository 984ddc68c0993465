/**
 * Cuts a step's sequences into micro-batches, in which every shared token stands once. A tree that is too large for one
 * pass becomes a trunk, such as its prompt, and children that continue from that trunk's end. A term is one sequence of the
 * loss, with the positions that are scored.
 */
import { type Layout, type PlacedView, positionsOf, TokenTrie } from "../model/nn/layout.js";
import type { TargetSequence } from "../objective/terms.js";
import { must } from "../util/errors.js";
import { range, sum } from "../util/numbers.js";

export interface MicroBatch<T extends TargetSequence> {
  /** The sequences whose predictions are made in this micro-batch's own pieces, and not in its children. */
  terms: T[];
  /** Each piece is one pass. There are several only along one sequence, and each continues the one before. */
  pieces: Layout[];
  /** The distinct predictions: `tokens[i]` is to follow row `rows[i]` of the pieces, counted through all of them. */
  rows: number[];
  tokens: number[];
  /** The index into `rows` for each position of each term, in order. */
  picks: number[];
  children: MicroBatch<T>[];
}

export interface BatchLimits {
  /** The most tokens in a pass, except that an image's view is never cut. */
  most: number;
  /** A larger pass would be no faster, so trees are split at their forks down to this size. */
  enough: number;
  /** The size to split down to below a trunk, whose activations are held beside its child's. Default: `enough`. */
  enoughBelow?: number;
}

/** A shorter prefix is computed again with each part of its tree, which costs less than a pass of its own. */
const SHORTEST_TRUNK = 16;

/** The tokens from `startOf` up to `endOf` predict a term's scored tokens. The last scored token predicts nothing. */
const startOf = (term: TargetSequence): number => must(term.positions[0]) - 1;
const endOf = (term: TargetSequence): number => must(term.positions.at(-1));

function viewsIn({ views = [] }: TargetSequence, from: number, to: number): PlacedView[] {
  return views
    .filter(({ start }) => start >= from && start < to)
    .map((view) => ({ ...view, start: view.start - from }));
}

/** Returns the image view that a cut before the token `at` would go through, if any. */
const viewAt = ({ views }: TargetSequence, at: number): PlacedView | undefined =>
  views?.find(({ start, count }) => start < at && at < start + count);

function add(trie: TokenTrie, term: TargetSequence, from: number, to = endOf(term)): ReturnType<TokenTrie["add"]> {
  return trie.add(term.tokens.slice(from, to), viewsIn(term, from, to));
}

/** Returns the trie's layout after the first `from` tokens of `term`, whose keys follow the layout's own. */
function layoutAfter(trie: TokenTrie, term: TargetSequence, from: number): Layout {
  const layout = trie.layout();
  if (from === 0) return layout;
  const offset = must(positionsOf(from + 1, term.views ?? [])[from]);
  const inherited = { start: trie.size, count: from };
  return {
    ...layout,
    positions: layout.positions.map((position) => position + offset),
    spans: layout.spans.map(({ count, keys }) => ({ count, keys: [inherited, ...keys] })),
  };
}

/** Lists the terms' distinct predictions. `rowOf` gives the row that holds a term's token. */
function predictions<T extends TargetSequence>(
  terms: T[],
  rowOf: (term: number, token: number) => number,
): Omit<MicroBatch<T>, "pieces" | "children"> {
  const found = { terms, rows: [] as number[], tokens: [] as number[], picks: [] as number[] };
  const seen = new Map<string, number>();
  for (const [t, term] of terms.entries()) {
    for (const position of term.positions) {
      const [row, token] = [rowOf(t, position - 1), must(term.tokens[position])];
      const key = `${row} ${token}`;
      if (!seen.has(key)) {
        seen.set(key, found.rows.push(row) - 1);
        found.tokens.push(token);
      }
      found.picks.push(must(seen.get(key)));
    }
  }
  return found;
}

/** Sorts the predictions by row, so that those of each piece lie together. */
function inOrderOfRows<Found extends Pick<MicroBatch<never>, "rows" | "tokens" | "picks">>(found: Found): Found {
  const { rows, tokens, picks } = found;
  const order = range(rows.length).sort((a, b) => must(rows[a]) - must(rows[b]));
  const placeOf = new Map(order.map((from, to) => [from, to]));
  const sorted = (values: number[]): number[] => order.map((i) => must(values[i]));
  return { ...found, rows: sorted(rows), tokens: sorted(tokens), picks: picks.map((pick) => must(placeOf.get(pick))) };
}

function onePass<T extends TargetSequence>(terms: T[], from: number): MicroBatch<T> {
  const trie = new TokenTrie();
  const nodes = terms.map((term) => add(trie, term, from));
  const pieces = [layoutAfter(trie, must(terms[0]), from)];
  return { ...predictions(terms, (t, token) => must(nodes[t]?.[token - from]).index), pieces, children: [] };
}

/** Makes a trunk of the tokens from `from` up to `cut`, which all the terms share, and children of the rest. */
function trunk<T extends TargetSequence>(terms: T[], from: number, cut: number, limits: BatchLimits): MicroBatch<T> {
  const first = must(terms[0]);
  const size = Math.ceil((cut - from) / Math.ceil((cut - from) / limits.most));
  const pieces: Layout[] = [];
  for (let at = from; at < cut; ) {
    const view = viewAt(first, at + size);
    const [trie, to] = [new TokenTrie(), Math.min(cut, view ? view.start + view.count : at + size)];
    add(trie, first, at, to);
    pieces.push(layoutAfter(trie, first, at));
    at = to;
  }
  const [own, later] = [terms.filter((term) => endOf(term) <= cut), terms.filter((term) => endOf(term) > cut)];
  const children = batchesAfter(later, cut, { ...limits, enough: limits.enoughBelow ?? limits.enough });
  return { ...inOrderOfRows(predictions(own, (_, token) => token - from)), pieces, children };
}

/** Whether the term lies along `first` up to the cut, and has all its predictions on one side of that. */
function sharesUpTo(first: TargetSequence, term: TargetSequence, from: number, cut: number): boolean {
  const end = Math.min(cut, endOf(term));
  const keys = (each: TargetSequence): string => JSON.stringify(viewsIn(each, from, end).map(({ key }) => key));
  return (
    (end === endOf(term) || startOf(term) >= cut) &&
    range(end - from, from).every((i) => term.tokens[i] === first.tokens[i]) &&
    keys(term) === keys(first)
  );
}

/** Cuts terms into micro-batches. They must be in depth-first order, and share their first `from` tokens. */
function batchesAfter<T extends TargetSequence>(
  terms: readonly T[],
  from: number,
  limits: BatchLimits,
): MicroBatch<T>[] {
  const size = Math.min(limits.most, limits.enough);
  const batches: MicroBatch<T>[] = [];
  let open = { terms: [] as T[], trie: new TokenTrie() };
  for (let at = 0; at < terms.length; ) {
    // Take the next subtree: the terms that share this term's prefix or, if that is too short, this term's own tokens.
    const first = must(terms[at]);
    const before = viewAt(first, startOf(first))?.start ?? startOf(first);
    const cut = before - from >= SHORTEST_TRUNK ? before : endOf(first);
    const subtree = { terms: [] as T[], trie: new TokenTrie() };
    for (let term = terms[at]; term && sharesUpTo(first, term, from, cut); term = terms[++at]) {
      subtree.terms.push(term);
      add(subtree.trie, term, from);
      add(open.trie, term, from);
    }
    if (open.trie.size <= size) {
      open.terms.push(...subtree.terms);
      continue;
    }
    if (open.terms.length > 0) batches.push(onePass(open.terms, from));
    const hasForks = subtree.terms.every((term) => endOf(term) - from < subtree.trie.size);
    const isSplit = subtree.trie.size > (hasForks ? size : limits.most);
    if (isSplit) batches.push(trunk(subtree.terms, from, cut, limits));
    open = isSplit ? { terms: [], trie: new TokenTrie() } : subtree;
  }
  return open.terms.length > 0 ? [...batches, onePass(open.terms, from)] : batches;
}

/** `trees` holds each tree's terms, depth first. */
export function microBatches<T extends TargetSequence>(trees: readonly T[][], limits: BatchLimits): MicroBatch<T>[] {
  return batchesAfter(trees.flat(), 0, limits);
}

/** Returns the micro-batch, followed by all its descendants. */
export function partsOf<T extends TargetSequence>(batch: MicroBatch<T>): MicroBatch<T>[] {
  return [batch, ...batch.children.flatMap(partsOf)];
}

export function piecesOf(batches: readonly MicroBatch<TargetSequence>[]): Layout[] {
  return batches.flatMap(partsOf).flatMap((part) => part.pieces);
}

/** Returns the number of tokens in this micro-batch, without those of its parent or its children. */
export const tokensOf = ({ pieces }: MicroBatch<TargetSequence>): number =>
  sum(pieces.map(({ tokens }) => tokens.length));

/** Splits the per-token values of a micro-batch and its descendants into one list for each term. */
export function byTerm<T extends TargetSequence>(batch: MicroBatch<T>, values: readonly number[]): [T, number[]][] {
  let at = 0;
  return partsOf(batch)
    .flatMap((part) => part.terms)
    .map((term) => {
      at += term.positions.length;
      return [term, values.slice(at - term.positions.length, at)];
    });
}
