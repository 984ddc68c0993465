/**
 * Decides what each forward pass of the sampler computes. Branches with the same tokens so far form a group, which is
 * one sequence in the cache. So a prompt, a thought and identical siblings are each computed once. Requests may be added
 * and aborted between passes. If the cache runs out of pages, the newest branches are pre-empted: they give theirs up, and
 * their tokens are prefilled again once there is room. This file handles no tensors.
 */
import { type Layout, type PlacedView, positionsOf } from "../model/nn/layout.js";
import type { CachedSequence, CacheSize, PageTable } from "../model/nn/pages.js";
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
import { type Demand, demandOfPrefill, reservedForBranch, reservedForTree } from "./demand.js";
import { Pauses } from "./pauses.js";
import type { Tree, TreeNode } from "./tree.js";

/** Prompts share a prefix only where that saves this many tokens, since sharing costs a pass or a copy. */
const WORTH_SHARING = 16;

/** Tokens that the model must compute before some branches can draw: a prompt, a reply, or the last drawn token. */
interface Input {
  tokens: number[];
  positions: number[];
  views: readonly PlacedView[];
  branches: Branch[];
}

/** The branches that share one sequence in the cache. */
interface SequenceGroup {
  sequence: CachedSequence;
  inputs: Input[];
  /** The inputs agree on their first `common` tokens, and the sequence holds the first `computed` of those. */
  computed: number;
  common: number;
  isPrefill: boolean;
}

type NewGroup = Omit<SequenceGroup, "sequence">;

/** A request with its tree. `index` counts the requests in the order in which they were added. */
export interface ScheduledTree<R> {
  index: number;
  request: R;
  tree: Tree;
}

export interface Batch extends Omit<Sampling, "cache"> {
  layout: Required<Layout>;
  /** The layout's rows from which tokens are drawn, and the branches that draw from each. */
  rows: number[];
  drawing: Branch[][];
}

/** What identifies the token at `at`. Two images have the same tokens, so a view's key counts at its first slot. */
const symbolAt = ({ tokens, views }: Input, at: number): string =>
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

/** Sorts inputs into the groups that are worth prefilling together. They are known to agree on `agreed` tokens. */
function prefillGroups(inputs: Input[], computed: number, agreed = computed): NewGroup[] {
  const first = must(inputs[0]);
  let common = inputs.length === 1 ? first.tokens.length : agreed;
  while (common < first.tokens.length && inputs.every((input) => symbolAt(input, common) === symbolAt(first, common)))
    common++;
  const areEqual = inputs.every((input) => input.tokens.length === common);
  if (areEqual || (common - computed) * (inputs.length - 1) >= WORTH_SHARING) {
    return [{ inputs, computed, common, isPrefill: true }];
  }
  return grouped(inputs, (input) => symbolAt(input, common)).flatMap((some) => prefillGroups(some, computed, common));
}

/** One input for each distinct list of tokens that the branches go on with. */
function inputsOf(next: readonly Continuation[], position: number): Input[] {
  const unfinished = next.filter(({ branches }) => branches.length > 0);
  return grouped(unfinished, ({ input }) => String(input)).map((equal) => {
    const [tokens, branches] = [must(equal[0]).input, equal.flatMap((one) => one.branches)];
    return { tokens, positions: range(tokens.length, position), views: [], branches };
  });
}

/** How many of their first `most` tokens two prompts have in common. A view is in common as a whole or not at all. */
function commonPrefix(a: Input, b: Input, most: number): number {
  let length = 0;
  while (length < most && a.tokens[length] === b.tokens[length]) length++;
  for (const { start, count } of [...a.views, ...b.views]) {
    if (start < length && (start + count > length || symbolAt(a, start) !== symbolAt(b, start))) length = start;
  }
  return length;
}

export class Scheduler<R extends TreeRequest = TreeRequest> {
  /** How much of the table may be in use. The table hands out no page or state beyond the most that were ever in use. */
  capacity: CacheSize;
  /** Whether a new prompt starts from the longest prefix of it that a running tree has in the cache. */
  reusesPrefixes = false;
  /** Called when a branch's tools or user have failed. If it returns, the request is aborted. */
  onFailure: (request: R, error: unknown) => void = (_, error) => {
    throw error;
  };

  private added = 0;
  private waitingQueue: Omit<ScheduledTree<R>, "tree">[] = [];
  private readonly running = new Map<TreeBuilder, ScheduledTree<R> & { prompt: Input }>();
  private groups: SequenceGroup[] = [];
  /** The branches that have given up their pages, in the order in which they will go on. */
  private preempted: Branch[] = [];
  /** The groups in the latest batch. */
  private scheduled = new Set<SequenceGroup>();
  private readonly pauses = new Pauses();

  constructor(
    requests: readonly R[],
    private readonly chat: SamplerChat,
    private readonly table: PageTable,
    /** The most prompt tokens in one pass, except that an image's view is never cut. */
    private readonly prefillTokens: number,
  ) {
    this.capacity = table.size;
    this.add(requests);
  }

  add(requests: readonly R[]): void {
    for (const request of requests) this.waitingQueue.push({ index: this.added++, request });
  }

  /** Drops the requests that `isAborted` picks, and frees the pages that no other request shares. */
  abort(isAborted: (request: R) => boolean): void {
    this.waitingQueue = this.waitingQueue.filter(({ request }) => !isAborted(request));
    for (const [builder, { request }] of this.running) if (isAborted(request)) this.running.delete(builder);
    const isRunning = ({ builder }: Branch): boolean => this.running.has(builder);
    this.keepOnly(isRunning);
    this.preempted = this.preempted.filter(isRunning);
    for (const sequence of this.pauses.abort((branch) => !isRunning(branch))) this.table.release(sequence);
  }

  /** Takes the other branches out of their groups, and frees the sequences on which none is left. */
  private keepOnly(isKept: (branch: Branch) => boolean): void {
    for (const group of this.groups) {
      for (const input of group.inputs) input.branches = input.branches.filter(isKept);
      group.inputs = group.inputs.filter(({ branches }) => branches.length > 0);
      if (group.inputs.length === 0) this.table.release(group.sequence);
    }
    this.groups = this.groups.filter(({ inputs }) => inputs.length > 0);
  }

  requestOf({ builder }: Branch): R {
    return must(this.running.get(builder)).request;
  }

  /** Undefined when every tree is whole. Otherwise it settles when `next` may have a batch again, or on `wake`. */
  get ready(): Promise<void> | undefined {
    if (this.scheduled.size === 0 && this.pauses.sequences().length > 0) return this.pauses.anyNews();
    return this.running.size > 0 || this.waitingQueue.length > 0 ? Promise.resolve() : undefined;
  }

  wake(): void {
    this.pauses.wake();
  }

  /** The next batch, or undefined if no branch can go on. Prefill goes first, so that new branches soon decode too. */
  next(): Batch | undefined {
    this.resume();
    this.admit();
    this.makeRoom();
    this.scheduled = new Set();
    if (this.groups.length === 0) return undefined;
    const decoding = !this.groups.some((group) => group.isPrefill);
    const layout = { tokens: [], positions: [], spans: [], views: [] };
    const batch: Batch = { layout, slots: [], pages: [], states: [], decoding, rows: [], drawing: [] };
    for (const group of this.groups) {
      const room = decoding ? Infinity : this.prefillTokens - batch.slots.length;
      if (room > 0 && (decoding || group.isPrefill)) this.schedule(group, room, batch);
    }
    return batch;
  }

  /** Takes the batch's draws, forks the groups whose branches now differ, and returns the trees that have become whole. */
  advance(draws: readonly Draw[][]): ScheduledTree<R>[] {
    const rows = draws.values();
    this.groups = this.groups.flatMap((group) => {
      if (!this.scheduled.has(group) || group.computed < group.common) return [group];
      const { computed, sequence } = group;
      const done = group.inputs.filter((input) => input.tokens.length === computed);
      const longer = group.inputs.filter((input) => input.tokens.length > computed);
      const branches = done.flatMap((input) => input.branches);
      const drawn = done.length > 0 ? must(rows.next().value) : [];
      const next = branches.map((branch, i) => ({ branch, ...branch.builder.append(branch, must(drawn[i])) }));
      const position = (done[0]?.positions.at(-1) ?? 0) + 1;
      const decoding = inputsOf(next, position).map((input) => ({
        inputs: [input],
        computed: 0,
        common: input.tokens.length,
        isPrefill: false,
      }));
      const prefilling = longer.length > 0 ? prefillGroups(longer, computed) : [];
      return this.fork(sequence, [...decoding, ...prefilling], this.pauses.add(sequence, position, next));
    });
    const unfinished = new Set(this.branches().map((branch) => branch.builder));
    const whole = [...this.running].filter(([builder]) => !unfinished.has(builder));
    for (const [builder] of whole) this.running.delete(builder);
    return whole.map(([, tree]) => tree);
  }

  /** Every sequence in the cache, with the branches that go on from it. */
  private sequences(): { sequence: CachedSequence; branches: Branch[] }[] {
    const active = this.groups.map(({ sequence, inputs }) => ({
      sequence,
      branches: inputs.flatMap((input) => input.branches),
    }));
    return [...active, ...this.pauses.sequences()];
  }

  private branches(): Branch[] {
    return [...this.sequences().flatMap(({ branches }) => branches), ...this.preempted];
  }

  private get freePages(): number {
    return this.capacity.pages - (this.table.size.pages - this.table.free);
  }

  /** Gives each child a fork of the sequence. The first takes the sequence itself, unless paused branches still need it. */
  private fork(sequence: CachedSequence, children: NewGroup[], isKept: boolean): SequenceGroup[] {
    if (children.length === 0 && !isKept) this.table.release(sequence);
    return children.map((child, i) => ({
      ...child,
      sequence: i === 0 && !isKept ? sequence : this.table.fork(sequence),
    }));
  }

  /** Starts to prefill the replies that paused branches have had. */
  private resume(): void {
    for (const { branch, error } of this.pauses.takeFailures()) {
      const failed = this.running.get(branch.builder)?.request;
      if (!failed) continue;
      this.onFailure(failed, error);
      this.abort((request) => request === failed);
    }
    for (const { sequence, position, replies, isKept } of this.pauses.takeReplies()) {
      const inputs = inputsOf(replies, position);
      this.groups.push(...this.fork(sequence, inputs.length > 0 ? prefillGroups(inputs, 0) : [], isKept));
    }
  }

  /** Adds up to `room` of the group's next tokens to the batch. */
  private schedule(group: SequenceGroup, room: number, batch: Batch): void {
    const { sequence, computed: from } = group;
    const { tokens, positions, views } = must(group.inputs[0]);
    const { layout } = batch;
    let to = Math.min(group.common, from + room);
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
    const drawing = group.inputs.flatMap((input) => (input.tokens.length === to ? input.branches : []));
    if (drawing.length > 0) {
      batch.rows.push(batch.slots.length - 1);
      batch.drawing.push(drawing);
    }
    group.computed = to;
    this.scheduled.add(group);
  }

  /** The most pages that the groups' inputs can fill, and that the forks after them can copy. */
  private pagesOfNextPass(): number {
    const pagesOf = (tokens: number): number => Math.ceil(tokens / this.capacity.pageSize);
    const filled = this.groups.map(
      ({ sequence, common, computed }) => pagesOf(sequence.length + common - computed) - sequence.pages.length,
    );
    return sum(filled) + sum(this.sequences().map(({ branches }) => branches.length - 1));
  }

  /** Pre-empts the newest branches until the next pass is sure of its pages. */
  private makeRoom(): void {
    const thoughtOf = ({ above, node }: Branch): TreeNode => above[0] ?? node;
    while (this.groups.length > 0 && this.pagesOfNextPass() > this.freePages) {
      if (this.branches().length === this.preempted.length + 1)
        throw new Error("Internal error: the cache cannot hold one sequence.");
      const active = this.groups.flatMap(({ inputs }) => inputs.flatMap(({ branches }) => branches));
      const [first, last] = [must(active[0]), must(active.at(-1))];
      // A thought's pages are freed only with all its answers. The first thought loses one at a time, so that some go on.
      const isFirst = thoughtOf(last) === thoughtOf(first);
      const victims = isFirst ? [last] : active.filter((branch) => thoughtOf(branch) === thoughtOf(last));
      this.keepOnly((branch) => !victims.includes(branch));
      this.preempted.unshift(...victims);
    }
  }

  /** All the tokens before a pre-empted branch's next draw. */
  private inputOf(branch: Branch): Input {
    const { request, prompt } = must(this.running.get(branch.builder));
    const tokens = [request, ...branch.above, branch.node].flatMap((part) => part.tokens);
    const later = range(tokens.length - prompt.tokens.length, must(prompt.positions.at(-1)) + 1);
    return { tokens, positions: [...prompt.positions, ...later], views: prompt.views, branches: [branch] };
  }

  /** Starts as many pre-empted branches, and then waiting trees, as can reserve their pages and rows. */
  private admit(): void {
    if (this.waitingQueue.length + this.preempted.length === 0) return;
    const { pageSize, sequences } = this.capacity;
    const prefills = this.groups
      // A branch's own reservation covers the one token that it has drawn.
      .filter(({ isPrefill, common }) => isPrefill || common > 1)
      .map(({ inputs, computed }) => demandOfPrefill(inputs, computed, pageSize));
    const cached = this.sequences().flatMap(({ branches }) => branches);
    const reserved = (branch: Branch): Demand => reservedForBranch(branch, pageSize);
    let pages = this.freePages - sum([...prefills, ...cached.map(reserved)].map((demand) => demand.pages));
    let rows = sequences - sum(this.branches().map((branch) => reserved(branch).rows));
    const prompts: Input[] = [];
    for (const branch of this.preempted) {
      const [input, before] = [this.inputOf(branch), prompts.at(-1)];
      const shared = before ? commonPrefix(input, before, input.tokens.length) : 0;
      pages -= demandOfPrefill([input], shared, pageSize).pages + reserved(branch).pages;
      // An empty cache holds any one sequence, whatever the bounds say.
      if (pages < 0 && cached.length + prompts.length > 0) break;
      prompts.push(input);
    }
    const resumed = this.preempted.splice(0, prompts.length).length;
    for (const [i, { index, request }] of this.waitingQueue.entries()) {
      const demand = reservedForTree(request, pageSize, this.waitingQueue[i - 1]?.request);
      [pages, rows] = [pages - demand.pages, rows - demand.rows];
      if (pages < 0 || rows < 0) break;
      const builder = new TreeBuilder(request.stages, this.chat);
      const { tree, branches, input: tokens } = builder.start(request);
      const { views = [] } = request;
      const prompt = { tokens, positions: positionsOf(tokens.length, views), views, branches };
      this.running.set(builder, { index, request, tree, prompt });
      prompts.push(prompt);
    }
    if (prompts.length === 0 && this.branches().length === 0)
      throw new Error("Internal error: the cache cannot hold one tree.");
    this.waitingQueue.splice(0, prompts.length - resumed);
    if (prompts.length > 0) this.startPrefill(prompts);
  }

  /** Gives each new prompt a sequence, which is empty or a fork of the prompt's longest prefix in the cache. */
  private startPrefill(prompts: readonly Input[]): void {
    const { table } = this;
    const cached = this.reusesPrefixes ? this.sequences() : [];
    const hits = prompts.map((prompt) => {
      let hit = { prompt, at: -1, length: 0 };
      for (const [at, { sequence, branches }] of cached.entries()) {
        const other = must(this.running.get(must(branches[0]).builder)).prompt;
        // A prompt's last token is always computed, since the first draw needs its logits.
        const length = commonPrefix(prompt, other, Math.min(sequence.length, prompt.tokens.length - 1));
        if (length >= WORTH_SHARING && length > hit.length) hit = { prompt, at, length };
      }
      return hit;
    });
    for (const same of grouped(hits, ({ at, length }) => `${at} ${length}`)) {
      const { at, length } = must(same[0]);
      const source = cached[at]?.sequence;
      const prefix = source && {
        ...source,
        length,
        pages: source.pages.slice(0, Math.ceil(length / table.size.pageSize)),
      };
      const inputs = same.map(({ prompt }) => prompt);
      for (const group of prefillGroups(inputs, length)) {
        this.groups.push({ ...group, sequence: prefix ? table.fork(prefix) : table.start() });
      }
    }
  }
}
