/**
 * Tracks which pages of the cache hold each sequence. Sequences share their full pages, so a fork copies at most one.
 * This file uses no tensors.
 */
import { must } from "../../util/errors.js";
import { range } from "../../util/numbers.js";
import { type Range, withKeys } from "./layout.js";

/**
 * Reserved rows. A batch's padding writes to the scratch page and state, and a new sequence starts from a copy of the
 * zero state.
 */
export const SCRATCH_PAGE = 0;
export const SCRATCH_STATE = 0;
const ZERO_STATE = 1;

export interface CacheSize {
  pageSize: number;
  pages: number;
  /** The most sequences that the cache holds at once. */
  sequences: number;
}

export interface CachedSequence {
  pages: number[];
  /** The sequence's slots, in order. */
  keys: Range[];
  length: number;
  /** The sequence's row in the pools of per-branch state. */
  state: number;
}

/** A copy within the cache, of `count` token slots or of one branch's state. */
export interface Copy {
  per: "token" | "branch";
  from: number;
  to: number;
  count: number;
}

export class PageTable {
  /** How many rows each kind of pool needs, with the reserved ones. */
  readonly poolRows: Record<Copy["per"], number>;
  /**
   * The free lists are stacks with the last used on top, so that the far end of a pool stays untouched and takes no
   * memory.
   */
  private readonly freePages: number[];
  private readonly freeStates: number[];
  private readonly refCounts: Int32Array;
  private copies: Copy[] = [];

  constructor(readonly size: CacheSize) {
    this.freePages = range(size.pages, SCRATCH_PAGE + 1).reverse();
    this.freeStates = range(size.sequences, ZERO_STATE + 1).reverse();
    this.refCounts = new Int32Array(size.pages + 1);
    this.poolRows = { token: (size.pages + 1) * size.pageSize, branch: size.sequences + 2 };
  }

  get free(): number {
    return this.freePages.length;
  }

  private retain(page: number): number {
    this.refCounts[page] = must(this.refCounts[page]) + 1;
    return page;
  }

  start(): CachedSequence {
    return this.fork({ pages: [], keys: [], length: 0, state: ZERO_STATE });
  }

  fork(parent: CachedSequence): CachedSequence {
    const { pageSize } = this.size;
    const fullPages = parent.pages.slice(0, Math.floor(parent.length / pageSize)).map((page) => this.retain(page));
    const keys = fullPages.reduce<Range[]>(
      (all, page) => withKeys(all, { start: page * pageSize, count: pageSize }),
      [],
    );
    const child = { pages: fullPages, keys, length: fullPages.length * pageSize, state: must(this.freeStates.pop()) };
    this.copies.push({ per: "branch", from: parent.state, to: child.state, count: 1 });
    const count = parent.length - child.length;
    const [to] = this.extend(child, count);
    if (to !== undefined) this.copies.push({ per: "token", from: must(parent.pages.at(-1)) * pageSize, to, count });
    return child;
  }

  /** Makes room for `count` more tokens, and returns their slots. */
  extend(sequence: CachedSequence, count: number): number[] {
    const { pageSize } = this.size;
    const slots: number[] = [];
    while (slots.length < count) {
      const used = sequence.length % pageSize;
      if (used === 0) sequence.pages.push(this.retain(must(this.freePages.pop())));
      const added = {
        start: must(sequence.pages.at(-1)) * pageSize + used,
        count: Math.min(pageSize - used, count - slots.length),
      };
      sequence.keys = withKeys(sequence.keys, added);
      sequence.length += added.count;
      for (let i = 0; i < added.count; i++) slots.push(added.start + i);
    }
    return slots;
  }

  release({ pages, state }: CachedSequence): void {
    for (const page of pages.toReversed()) {
      this.refCounts[page] = must(this.refCounts[page]) - 1;
      if (this.refCounts[page] === 0) this.freePages.push(page);
    }
    this.freeStates.push(state);
  }

  /** Returns the copies that the forks since the last call need. They must be made in order, before the next pass. */
  takeCopies(): Copy[] {
    const { copies } = this;
    this.copies = [];
    return copies;
  }
}
