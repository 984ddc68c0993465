/**
 * Decides what each pass of the sampler reads. Branches that have read the same tokens form a stream, which is one
 * sequence in the cache. So a prompt, a thought and identical siblings are each computed once. No tensors here.
 */
import { type Layout, type PlacedView, positionsOf } from "../model/nn/layout.js";
import type { CachedSequence, PageTable } from "../model/nn/pages.js";
import type { Sampling } from "../model/nn/pass.js";
import { must } from "../util/errors.js";
import { range, sum } from "../util/numbers.js";
import {
  type Branch,
  type Continuation,
  type Draw,
  type SamplerChat,
  TreeBuilder,
  type TreeRequest,
} from "./branches.js";
import { demandOfBranch, demandOfReading, demandOfTree } from "./demand.js";
import { Pauses } from "./pauses.js";
import type { Tree } from "./tree.js";

/** Prompts read their common opening together only where that saves this many tokens, since it costs a pass. */
const WORTH_SHARING = 16;

/** Tokens that some branches must read before they draw. */
interface Feed {
  tokens: number[];
  positions: number[];
  views: readonly PlacedView[];
  branches: Branch[];
}

interface Stream {
  sequence: CachedSequence;
  /** They agree on the first `read` tokens, which the sequence holds, and on those up to `common`. */
  feeds: Feed[];
  read: number;
  common: number;
  isPrompt: boolean;
}

export interface Batch extends Omit<Sampling, "cache"> {
  layout: Required<Layout>;
  /** The layout's rows from which tokens are drawn, and the branches that draw from each. */
  rows: number[];
  drawing: Branch[][];
}

/** Two images part at their first slot. */
const symbolAt = ({ tokens, views }: Feed, at: number): string =>
  `${tokens[at]} ${views.find((view) => view.start === at)?.key}`;

function grouped<T>(items: readonly T[], keyOf: (item: T) => string): T[][] {
  const groups = new Map<string, T[]>();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key)?.push(item);
  }
  return [...groups.values()];
}

/** Sorts feeds that agree up to `known`, and of which `read` tokens have been read, into those that go on together. */
function parted(feeds: Feed[], read: number, known = read): Pick<Stream, "feeds" | "read" | "common">[] {
  const first = must(feeds[0]);
  let common = feeds.length === 1 ? first.tokens.length : known;
  while (common < first.tokens.length && feeds.every((feed) => symbolAt(feed, common) === symbolAt(first, common)))
    common++;
  const areAlike = feeds.every((feed) => feed.tokens.length === common);
  if (areAlike || (common - read) * (feeds.length - 1) >= WORTH_SHARING) return [{ feeds, read, common }];
  return grouped(feeds, (feed) => symbolAt(feed, common)).flatMap((group) => parted(group, read, common));
}

/** Those that go on with the same tokens read them once. */
function feedsOf(next: readonly Continuation[], position: number): Feed[] {
  const going = next.filter(({ branches }) => branches.length > 0);
  return grouped(going, ({ feed }) => String(feed)).map((alike) => {
    const [tokens, branches] = [must(alike[0]).feed, alike.flatMap((one) => one.branches)];
    return { tokens, positions: range(tokens.length, position), views: [], branches };
  });
}

export class Scheduler {
  private streams: Stream[] = [];
  /** The streams of the pass under way. */
  private running = new Set<Stream>();
  private admitted = 0;
  private readonly pauses = new Pauses();
  private readonly growing = new Map<TreeBuilder, { index: number; tree: Tree }>();

  constructor(
    private readonly requests: readonly TreeRequest[],
    private readonly chat: SamplerChat,
    private readonly table: PageTable,
    /** The most tokens of prompts in one pass, but that an image's view is never cut. */
    private readonly prefillTokens: number,
  ) {}

  /** Undefined when every tree is whole. Otherwise, it settles when `next` may have a batch again. */
  get waiting(): Promise<void> | undefined {
    if (this.running.size === 0 && this.pauses.branches().length > 0) return this.pauses.anyReply();
    return this.growing.size > 0 || this.admitted < this.requests.length ? Promise.resolve() : undefined;
  }

  /** Undefined when no branch can draw. Prompts and replies go first, so that their branches join the decoding soon. */
  next(): Batch | undefined {
    this.resume();
    this.admit();
    this.running = new Set();
    if (this.streams.length === 0) return undefined;
    const decoding = !this.streams.some((stream) => stream.isPrompt);
    const layout = { tokens: [], positions: [], spans: [], views: [] };
    const batch: Batch = { layout, slots: [], pages: [], states: [], decoding, rows: [], drawing: [] };
    for (const stream of this.streams) {
      const room = decoding ? Infinity : this.prefillTokens - batch.slots.length;
      if (room > 0 && (decoding || stream.isPrompt)) this.read(stream, room, batch);
    }
    return batch;
  }

  /** Takes the batch's draws, parts the streams whose branches no longer agree, and returns the trees that are now whole. */
  advance(draws: readonly Draw[][]): { index: number; tree: Tree }[] {
    const drawn = draws.values();
    this.streams = this.streams.flatMap((stream) => {
      if (!this.running.has(stream) || stream.read < stream.common) return [stream];
      const { read, sequence } = stream;
      const done = stream.feeds.filter((feed) => feed.tokens.length === read);
      const unread = stream.feeds.filter((feed) => feed.tokens.length > read);
      const branches = done.flatMap((feed) => feed.branches);
      const own = done.length > 0 ? must(drawn.next().value) : [];
      const next = branches.map((branch, i) => ({ branch, ...branch.builder.append(branch, must(own[i])) }));
      const position = (done[0]?.positions.at(-1) ?? 0) + 1;
      const heirs = [
        ...feedsOf(next, position).map((feed) => ({
          feeds: [feed],
          read: 0,
          common: feed.tokens.length,
          isPrompt: false,
        })),
        ...(unread.length > 0 ? parted(unread, read).map((part) => ({ ...part, isPrompt: true })) : []),
      ];
      const isPaused = this.pauses.add(sequence, position, next);
      return this.inherit(sequence, heirs, isPaused);
    });
    const live = new Set(this.branches().map((branch) => branch.builder));
    const whole = [...this.growing].filter(([builder]) => !live.has(builder));
    for (const [builder] of whole) this.growing.delete(builder);
    return whole.map(([, tree]) => tree);
  }

  private branches(): Branch[] {
    const reading = this.streams.flatMap((stream) => stream.feeds.flatMap((feed) => feed.branches));
    return [...reading, ...this.pauses.branches()];
  }

  /** The first heir takes the sequence itself, unless paused branches still need it. */
  private inherit(sequence: CachedSequence, heirs: Omit<Stream, "sequence">[], isKept: boolean): Stream[] {
    if (heirs.length === 0 && !isKept) this.table.release(sequence);
    return heirs.map((heir, i) => ({ ...heir, sequence: i === 0 && !isKept ? sequence : this.table.fork(sequence) }));
  }

  /** Lets the branches that have had their replies read them. */
  private resume(): void {
    for (const { sequence, position, replies, isKept } of this.pauses.take()) {
      const feeds = feedsOf(replies, position);
      const heirs = feeds.length > 0 ? parted(feeds, 0).map((part) => ({ ...part, isPrompt: true })) : [];
      this.streams.push(...this.inherit(sequence, heirs, isKept));
    }
  }

  private read(stream: Stream, room: number, batch: Batch): void {
    const { sequence, read: from } = stream;
    const { tokens, positions, views } = must(stream.feeds[0]);
    const { layout } = batch;
    let to = Math.min(stream.common, from + room);
    for (const view of views.filter(({ start }) => start >= from && start < to)) {
      layout.views.push({ ...view, start: batch.slots.length + view.start - from });
      to = Math.max(to, view.start + view.count);
    }
    for (const [i, slot] of this.table.extend(sequence, to - from).entries()) {
      layout.tokens.push(must(tokens[from + i]));
      layout.positions.push(must(positions[from + i]));
      batch.slots.push(slot);
    }
    layout.spans.push({ count: to - from, keys: sequence.keys });
    batch.pages.push(sequence.pages);
    batch.states.push(sequence.state);
    const drawing = stream.feeds.flatMap((feed) => (feed.tokens.length === to ? feed.branches : []));
    if (drawing.length > 0) {
      batch.rows.push(batch.slots.length - 1);
      batch.drawing.push(drawing);
    }
    stream.read = to;
    this.running.add(stream);
  }

  /** Starts each waiting tree that is sure of its pages and rows, even if every branch runs to its limit. */
  private admit(): void {
    if (this.admitted === this.requests.length) return;
    const { pageSize, sequences } = this.table.size;
    const unread = this.streams
      // A branch's own demand covers the one token that it has drawn.
      .filter(({ isPrompt, common }) => isPrompt || common > 1)
      .map(({ feeds, read }) => demandOfReading(feeds, read, pageSize));
    const ahead = [...unread, ...this.branches().map((branch) => demandOfBranch(branch, pageSize))];
    let pages = this.table.free - sum(ahead.map((demand) => demand.pages));
    let rows = sequences - sum(ahead.map((demand) => demand.rows));
    const feeds: Feed[] = [];
    for (; this.admitted < this.requests.length; this.admitted++) {
      const request = must(this.requests[this.admitted]);
      const demand = demandOfTree(request, pageSize, feeds.length > 0 ? this.requests[this.admitted - 1] : undefined);
      [pages, rows] = [pages - demand.pages, rows - demand.rows];
      if (pages < 0 || rows < 0) break;
      const builder = new TreeBuilder(request.stages, this.chat);
      const { tree, branches, feed: tokens } = builder.start(request);
      const { views = [] } = request;
      this.growing.set(builder, { index: this.admitted, tree });
      feeds.push({ tokens, positions: positionsOf(tokens.length, views), views, branches });
    }
    if (feeds.length === 0 && this.branches().length === 0)
      throw new Error("Internal error: the cache cannot hold one tree.");
    for (const part of feeds.length > 0 ? parted(feeds, 0) : []) {
      this.streams.push({ ...part, sequence: this.table.start(), isPrompt: true });
    }
  }
}
