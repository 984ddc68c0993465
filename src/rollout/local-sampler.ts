/**
 * The sampler that runs in this process, with continuous batching: a call joins the batch that is running, and its trees
 * start as soon as there is room for them. An idle sampler holds no tensors.
 */
import type { ResponseSettings, SamplingSettings } from "../config/schema.js";
import { isOutOfMemory } from "../engine/runtime/engine.js";
import type { CacheSize } from "../model/nn/pages.js";
import { must, UserError } from "../util/errors.js";
import { yieldToEventLoop } from "../util/event-loop.js";
import { type ProgressEvent, warning } from "../util/events.js";
import { option, phrase } from "../util/phrase.js";
import type { TreeRequest } from "./branches.js";
import { cacheSizeFor, demandOfTree, type SamplingLimits } from "./demand.js";
import type { PromptTree } from "./responses.js";
import { type BatchInputs, RunningBatch } from "./running-batch.js";
import type { SampleOptions, Sampler } from "./sampler.js";
import { treeRequest } from "./sampler.js";
import type { Tree } from "./tree.js";

export interface LocalSampling extends Omit<BatchInputs, "notify" | "images"> {
  /** Gives the number of optimizer updates that the weights have had, if they are being trained. */
  policyVersion?(): number;
}

/** One call of `sample` that has not settled yet. */
interface Call extends SampleOptions<{ index: number; tree: Tree }> {
  memory: SamplingLimits;
  requests: readonly TreeRequest[];
  /** The trees that are whole, by the index of their request. */
  trees: Map<number, Tree>;
  resolve(trees: Tree[]): void;
  reject(error: unknown): void;
}

interface CallRequest extends TreeRequest {
  call: Call;
  indexInCall: number;
  sampling: SamplingSettings;
}

function unfinishedRequests(call: Call): CallRequest[] {
  const { requests, trees, sampling } = call;
  return requests.flatMap((request, i) => (trees.has(i) ? [] : [{ ...request, call, indexInCall: i, sampling }]));
}

/** Takes calls at any time, and runs one batch after another for as long as it has any. */
export class CallQueue {
  /** Calls that are not in the batch yet, oldest first. */
  private waiting: Call[] = [];
  private readonly running = new Set<Call>();
  /** The errors of calls that have failed, which are rejected between two passes. */
  private readonly failures = new Map<Call, unknown>();
  private batch?: RunningBatch<CallRequest>;
  private isBusy = false;

  constructor(private readonly inputs: LocalSampling) {}

  /** Gives one tree for each request. When the last call settles, the cache has been freed. */
  async sample(
    requests: readonly TreeRequest[],
    options: SampleOptions<{ index: number; tree: Tree }>,
  ): Promise<Tree[]> {
    if (requests.length === 0) return [];
    const { signal, memory = this.inputs.memory } = options;
    const wake = (): void => this.batch?.scheduler.wake();
    signal?.addEventListener("abort", wake);
    try {
      return await new Promise((resolve, reject) => {
        this.waiting.push({ ...options, memory, requests, trees: new Map(), resolve, reject });
        if (this.isBusy) wake();
        else void this.runUntilIdle();
      });
    } finally {
      signal?.removeEventListener("abort", wake);
    }
  }

  private async runUntilIdle(): Promise<void> {
    this.isBusy = true;
    // Calls that are made at the same moment start together.
    await yieldToEventLoop();
    for (this.rejectFailed(); this.waiting.length > 0; this.rejectFailed()) {
      try {
        await this.runBatch();
      } catch (error) {
        this.recover(error);
      }
      this.batch = undefined;
    }
    this.isBusy = false;
  }

  /** Starts a batch with the oldest calls, and runs it until no call is left in it. */
  private async runBatch(): Promise<void> {
    const { memory, images } = must(this.waiting[0]);
    const policyVersion = this.inputs.policyVersion?.();
    // After an update the cache is of other weights, so later calls wait for a new one.
    const matches = (call: Call): boolean =>
      call.memory === memory && call.images === images && this.inputs.policyVersion?.() === policyVersion;
    this.takeWhile(matches);
    const inputs = { ...this.inputs, memory, images, notify: (event: ProgressEvent) => this.notify(event) };
    using batch = new RunningBatch(inputs, [...this.running].flatMap(unfinishedRequests));
    this.batch = batch;
    // The trees of a single call do without, so that their rounding does not depend on which tree ends first.
    if (this.running.size > 1) batch.reusePrefixes();
    const { scheduler } = batch;
    scheduler.onFailure = ({ call }, error) => this.fail(call, error);

    while (this.running.size > 0) {
      this.takeWhile((call) => matches(call) && batch.join(unfinishedRequests(call)));
      const next = scheduler.next();
      const draws = next ? await batch.run(next) : [];
      for (const [row, drawn] of draws.entries()) {
        for (const [i, { logprob }] of drawn.entries()) {
          if (Number.isNaN(logprob)) this.fail(scheduler.requestOf(must(next?.drawing[row]?.[i])).call, notFinite());
        }
      }
      for (const { request, tree } of scheduler.advance(draws)) {
        this.deliver(request, policyVersion === undefined ? tree : Object.assign(tree, { policyVersion }));
      }
      this.rejectFailed();
      if (this.running.size === 0) break;
      await scheduler.ready;
      await yieldToEventLoop();
      this.rejectFailed();
    }
  }

  /** Moves waiting calls to `running` in order, until one is not accepted. Later ones cannot pass it, so none starves. */
  private takeWhile(accepts: (call: Call) => boolean): void {
    while (this.waiting[0] && accepts(this.waiting[0])) this.running.add(must(this.waiting.shift()));
  }

  private deliver({ call, indexInCall: index }: CallRequest, tree: Tree): void {
    if (this.failures.has(call)) return;
    call.trees.set(index, tree);
    try {
      call.onTree?.({ index, tree });
    } catch (error) {
      this.fail(call, error);
      return;
    }
    if (call.trees.size < call.requests.length) return;
    this.running.delete(call);
    call.resolve(call.requests.map((_, i) => must(call.trees.get(i))));
  }

  private fail(call: Call, error: unknown): void {
    if (!this.failures.has(call)) this.failures.set(call, error);
  }

  /** Rejects the calls that have failed or been aborted, and frees their pages. */
  private rejectFailed(): void {
    const { failures } = this;
    for (const call of [...this.running, ...this.waiting])
      if (call.signal?.aborted) this.fail(call, call.signal.reason);
    if (failures.size === 0) return;
    this.batch?.scheduler.abort(({ call }) => failures.has(call));
    // The pages that are now free may admit a waiting tree.
    this.batch?.scheduler.wake();
    this.waiting = this.waiting.filter((call) => !failures.has(call));
    for (const [call, error] of failures) {
      this.running.delete(call);
      call.reject(error);
    }
    failures.clear();
  }

  private notify(event: ProgressEvent): void {
    for (const notify of new Set(Array.from(this.running, (call) => call.notify))) notify?.(event);
  }

  /** Handles the failure of a whole batch. Draws are keyed, so the calls that start again get the same trees. */
  private recover(error: unknown): void {
    const calls = [...this.running];
    const size = this.batch?.scheduler.capacity;
    if (size && isOutOfMemory(error)) {
      this.inputs.featureStore?.[Symbol.dispose]();
      const requests = calls.flatMap(unfinishedRequests);
      if (halveLimits(must(calls[0]).memory, size, requests)) {
        this.notify(warning("Out of memory while sampling. Trying again with half as much at a time."));
      } else {
        const pagesOf = (request: TreeRequest): number => demandOfTree(request, size.pageSize).pages;
        this.fail(requests.reduce((a, b) => (pagesOf(b) > pagesOf(a) ? b : a)).call, outOfMemory(error));
      }
    } else for (const call of calls) this.fail(call, error);
    this.waiting.unshift(...calls);
    this.running.clear();
  }
}

/** Lowers the limits for good to half of a cache that did not fit, and returns false if that would save nothing. */
function halveLimits(limits: SamplingLimits, size: CacheSize, requests: readonly TreeRequest[]): boolean {
  const { pageSize, pages, sequences } = size;
  const prefillTokens = Math.max(pageSize, Math.floor(limits.prefillTokens / 2));
  const halved = { cachedTokens: (pages * pageSize) / 2, rows: sequences / 2, prefillTokens };
  const smaller = cacheSizeFor(requests, halved, pageSize);
  if (smaller.pages === pages && smaller.sequences === sequences && prefillTokens >= limits.prefillTokens) return false;
  Object.assign(limits, halved);
  return true;
}

const notFinite = (): UserError =>
  new UserError(phrase`The model's logits are not finite. If it was being trained, lower ${option("learningRate")}.`);

const outOfMemory = (cause: unknown): UserError =>
  new UserError(
    phrase`There is not enough memory to sample from one prompt. Lower ${option("thoughts")}, ${option("answers")} or
        ${option("maxThoughtTokens")}.`,
    { cause, code: "OUT_OF_MEMORY" },
  );

/** Samples one closed list of requests, for checks that have token ids and no task. */
export function sampleTrees(
  inputs: LocalSampling & SamplingSettings & Pick<BatchInputs, "images">,
  requests: readonly TreeRequest[],
): Promise<Tree[]> {
  return new CallQueue(inputs).sample(requests, { sampling: inputs, images: inputs.images });
}

export function localSampler({ settings, ...inputs }: LocalSampling & { settings: ResponseSettings }): Sampler {
  const queue = new CallQueue(inputs);
  return {
    async sample(prompts, shape, options) {
      const requests = prompts.map((prompt) => treeRequest(prompt, shape, settings, inputs.chat));
      const withPrompt = (tree: Tree, i: number): PromptTree<(typeof prompts)[number]> => ({
        prompt: must(prompts[i]),
        tree,
      });
      const onTree = ({ index, tree }: { index: number; tree: Tree }): void =>
        options.onTree?.(withPrompt(tree, index));
      return (await queue.sample(requests, { ...options, onTree })).map(withPrompt);
    },
  };
}
