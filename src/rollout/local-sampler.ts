/**
 * The sampler that runs in this process, with continuous batching: a call joins the batch that is running, and its trees
 * start as soon as there is room for them. An idle sampler holds no cache, unless its limits have room to keep one.
 */
import type { ResponseSettings, SamplingSettings } from "../config/schema.js";
import { isOutOfMemory } from "../engine/runtime/engine.js";
import type { CacheSize } from "../model/nn/pages.js";
import { Backoff } from "../util/backoff.js";
import { must, UserError } from "../util/errors.js";
import { yieldToEventLoop } from "../util/event-loop.js";
import { type ProgressEvent, warning } from "../util/events.js";
import { option, phrase } from "../util/phrase.js";
import type { TreeRequest } from "./branches.js";
import { cacheSizeFor, demandOfTree, type SamplingLimits } from "./demand.js";
import { ModelRunner } from "./model-runner.js";
import type { PromptTree } from "./responses.js";
import { type BatchInputs, RunningBatch } from "./running-batch.js";
import type { SampleOptions, Sampler } from "./sampler.js";
import { treeRequest } from "./sampler.js";
import type { Tree } from "./tree.js";

export interface LocalSampling extends Omit<BatchInputs, "images"> {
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
export class CallQueue implements Disposable {
  /** Calls that are not in the batch yet, oldest first. */
  private waiting: Call[] = [];
  private readonly running = new Set<Call>();
  /** The errors of calls that have failed, which are rejected between two passes. */
  private readonly failures = new Map<Call, unknown>();
  private batch?: RunningBatch<CallRequest>;
  private runner?: ModelRunner;
  private readonly backoffs = new WeakMap<SamplingLimits, Backoff<SamplingLimits>>();
  private isBusy = false;
  private isDisposed = false;

  constructor(private readonly inputs: LocalSampling) {}

  /** Gives one tree for each request. When the last call settles, the cache has been freed or kept. */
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
        this.freeRunner();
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
    const backoff = this.backoffOf(memory);
    const { limits } = backoff;
    const requests = [...this.running].flatMap(unfinishedRequests);
    const batch = new RunningBatch({ ...this.inputs, memory: limits, images }, requests);
    this.batch = batch;
    const runner = this.runnerFor(batch, limits);
    // The trees of a single call do without, so that their rounding does not depend on which tree ends first.
    if (this.running.size > 1) batch.reusePrefixes();
    const { scheduler } = batch;
    scheduler.onFailure = ({ call }, error) => this.fail(call, error);

    while (this.running.size > 0) {
      this.takeWhile((call) => matches(call) && batch.join(unfinishedRequests(call)));
      const next = scheduler.next();
      const draws = next ? await batch.run(runner, next) : [];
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
    backoff.succeed();
    if (this.isDisposed || !mayKeep(runner, limits)) this.freeRunner();
  }

  private backoffOf(memory: SamplingLimits): Backoff<SamplingLimits> {
    if (!this.backoffs.has(memory)) this.backoffs.set(memory, new Backoff(memory));
    return must(this.backoffs.get(memory));
  }

  /** Gives the runner that the last batch has left if it will do, and otherwise a new one. */
  private runnerFor({ scheduler, longestPath }: RunningBatch<CallRequest>, limits: SamplingLimits): ModelRunner {
    const { model, chat } = this.inputs;
    if (this.runner?.holds(scheduler.capacity, longestPath) && mayKeep(this.runner, limits)) this.runner.reset();
    else this.freeRunner();
    this.runner ??= new ModelRunner(model, chat.bannedIds, (event) => this.notify(event));
    return this.runner;
  }

  private freeRunner(): void {
    this.runner?.[Symbol.dispose]();
    this.runner = undefined;
  }

  /** Frees a cache that has been kept. A batch that is still running frees its own. */
  [Symbol.dispose](): void {
    this.isDisposed = true;
    if (!this.batch) this.freeRunner();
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
      const backoff = this.backoffOf(must(calls[0]).memory);
      const halved = halvedLimits(backoff.limits, size, requests);
      if (halved) {
        backoff.lower(halved);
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

const mayKeep = ({ size, hasFailed }: ModelRunner, { keptTokens = 0 }: SamplingLimits): boolean =>
  size !== undefined && size.pages * size.pageSize <= keptTokens && !hasFailed;

/** Gives limits for half of a cache that did not fit, or none if that would save nothing. */
function halvedLimits(
  limits: SamplingLimits,
  size: CacheSize,
  requests: readonly TreeRequest[],
): SamplingLimits | undefined {
  const { pageSize, pages, sequences } = size;
  const prefillTokens = Math.max(pageSize, Math.floor(limits.prefillTokens / 2));
  const halved = { cachedTokens: (pages * pageSize) / 2, rows: sequences / 2, prefillTokens };
  const smaller = cacheSizeFor(requests, halved, pageSize);
  const isSame = smaller.pages === pages && smaller.sequences === sequences && prefillTokens >= limits.prefillTokens;
  return isSame ? undefined : halved;
}

const notFinite = (): UserError =>
  new UserError(phrase`The model's logits are not finite. If it was being trained, lower ${option("learningRate")}.`);

const outOfMemory = (cause: unknown): UserError =>
  new UserError(
    phrase`There is not enough memory to sample from one prompt. Lower ${option("numGenerations")}, or the limits on a
        response's tokens.`,
    { cause, code: "OUT_OF_MEMORY" },
  );

/** Samples one closed list of requests, for checks that have token ids and no task. */
export function sampleTrees(
  inputs: LocalSampling & SamplingSettings & Pick<BatchInputs, "images">,
  requests: readonly TreeRequest[],
): Promise<Tree[]> {
  return new CallQueue(inputs).sample(requests, { sampling: inputs, images: inputs.images });
}

export function localSampler({
  settings,
  ...inputs
}: LocalSampling & { settings: ResponseSettings }): Sampler & Disposable {
  const queue = new CallQueue(inputs);
  return {
    [Symbol.dispose]: () => queue[Symbol.dispose](),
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
