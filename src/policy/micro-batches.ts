/** Cuts a step's sequences into micro-batches, in each of which every shared token stands once. */

import { type Layout, TokenTrie, type TrieNode } from "../nn/layout.js";
import type { TargetSequence } from "../objective/terms.js";
import { must } from "../util/errors.js";

export interface MicroBatch<T extends TargetSequence> {
  terms: T[];
  layout: Layout;
  /** The distinct predictions: `tokens[i]` is to follow row `rows[i]` of the layout. */
  rows: number[];
  tokens: number[];
  /** The prediction for each position of each term, in order. */
  picks: number[];
}

export interface BatchLimits {
  /** A tree that is larger is split into parts, each with its own copy of the prefix. One path is never split. */
  most: number;
  /** A batch of this size takes no further tree, since a larger one would be no faster. */
  enough: number;
}

/** The tokens that the model must read: the last one to be scored predicts nothing. */
const inputOf = (term: TargetSequence): number[] => term.tokens.slice(0, term.positions.at(-1));

function pack<T extends TargetSequence>(terms: T[]): MicroBatch<T> {
  const trie = new TokenTrie();
  const places = terms.map((term) => trie.add(inputOf(term), term.views));
  const batch: MicroBatch<T> = { terms, layout: trie.layout(), rows: [], tokens: [], picks: [] };
  const seen = new Map<string, number>();
  for (const [t, term] of terms.entries()) {
    for (const position of term.positions) {
      const before: TrieNode = must(places[t]?.[position - 1]);
      const token = must(term.tokens[position]);
      const key = `${before.index} ${token}`;
      if (!seen.has(key)) {
        seen.set(key, batch.rows.length);
        batch.rows.push(before.index);
        batch.tokens.push(token);
      }
      batch.picks.push(must(seen.get(key)));
    }
  }
  return batch;
}

function tokensIn(terms: readonly TargetSequence[]): number {
  const trie = new TokenTrie();
  for (const term of terms) trie.add(inputOf(term), term.views);
  return trie.size;
}

/** `trees` holds each tree's terms, depth first. */
export function microBatches<T extends TargetSequence>(
  trees: readonly T[][],
  { most, enough }: BatchLimits,
): MicroBatch<T>[] {
  const parts: T[][] = [[]];
  let trie = new TokenTrie();
  const close = (): void => {
    if (trie.size > 0) parts.push([]);
    trie = new TokenTrie();
  };
  for (const terms of trees) {
    if (trie.size >= enough || trie.size + tokensIn(terms) > most) close();
    for (const term of terms) {
      const added = trie.missing(inputOf(term), term.views);
      if (added > 0 && trie.size + added > most) close();
      trie.add(inputOf(term), term.views);
      parts.at(-1)?.push(term);
    }
  }
  return parts.filter((terms) => terms.length > 0).map(pack);
}

/** Cuts values in the order of `picks` into one list for each term. */
export function byTerm<T extends TargetSequence>(batch: MicroBatch<T>, values: readonly number[]): [T, number[]][] {
  let at = 0;
  return batch.terms.map((term) => {
    at += term.positions.length;
    return [term, values.slice(at - term.positions.length, at)];
  });
}
