/**
 * Which token follows which in a pass, for layers that carry a state from each token to the next. A pass has T tokens,
 * and in a sampler also a row of the cache for each span. This file uses no tensors.
 */
import { must } from "../../../util/errors.js";
import { range } from "../../../util/numbers.js";
import { placed } from "../attention/attend.js";
import { firstKeys, keyCount, type Layout } from "../layout.js";

/** The longest run of tokens that the chunked form takes at once. The kernel's LONGEST_CHUNK is the same. */
export const CHUNK = 64;

/**
 * The index of the token before each token on its path. One with nothing before it in the pass gets `~span`, which is
 * negative. In a sampler that is the first token of every span.
 */
export function parentsOf({ tokens, spans }: Layout, isSampling: boolean): number[] {
  const parents = range(tokens.length, -1);
  for (const [i, { start, count, keys }] of placed(spans).entries()) {
    const last = isSampling ? undefined : firstKeys(keys, keyCount(keys) - count).at(-1);
    parents[start] = last && last.start < tokens.length ? last.start + last.count - 1 : ~i;
  }
  return parents;
}

/**
 * The rows of a token and of the `length` − 1 before it, oldest first. The pass's tokens have the first T rows. After
 * those, each span has `tail` rows for the tokens that came before the pass.
 */
export function history(parents: readonly number[], token: number, length: number, tail: number): number[] {
  const rows: number[] = [];
  let at = token;
  for (; at >= 0 && rows.length < length; at = must(parents[at])) rows.unshift(at);
  const missing = length - rows.length;
  return [...range(missing, parents.length + (~at + 1) * tail - missing), ...rows];
}

/** A run of tokens with no fork inside. */
export interface Chunk {
  start: number;
  count: number;
  /**
   * The chunk whose last state this one starts from, or else the index of the span whose incoming state it starts from.
   */
  parent: Chunk | number;
  /** How many chunks come before this one on its path. Chunks of one level do not depend on each other. */
  level: number;
}

/** The span whose incoming state the chunk descends from. */
export const spanOf = ({ parent }: Chunk): number => (typeof parent === "number" ? parent : spanOf(parent));

export function chunksOf(parents: readonly number[]): Chunk[] {
  const forks = new Set(parents.filter((parent, token) => parent >= 0 && parent !== token - 1));
  const chunks: Chunk[] = [];
  const owners: Chunk[] = [];
  for (const [token, parent] of parents.entries()) {
    const before = owners[parent];
    if (before && parent === token - 1 && !forks.has(parent) && before.count < CHUNK) before.count++;
    else chunks.push({ start: token, count: 1, parent: before ?? ~parent, level: before ? before.level + 1 : 0 });
    owners.push(must(chunks.at(-1)));
  }
  return chunks;
}
