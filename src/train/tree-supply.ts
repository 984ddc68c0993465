/**
 * Decides when a step's trees are sampled. A generation is the trees that are sampled together, which `stepsPerGeneration`
 * spreads over several steps. With `maxStaleness`, a vLLM server samples later generations while the trainer updates.
 */
import type { Settings } from "../config/schema.js";
import type { Prompt, Prompts, PromptTree } from "../rollout/responses.js";
import type { TreeShape } from "../rollout/sampler.js";
import type { TrainableModel } from "../setup/model.js";
import type { AdapterSync } from "../setup/vllm.js";
import { must } from "../util/errors.js";
import { yieldToEventLoop } from "../util/event-loop.js";
import { type Metrics, range, sum } from "../util/numbers.js";
import type { GrpoState } from "./grpo-state.js";
import type { Stopwatch } from "./method.js";
import type { QueuedPrompt } from "./schedule.js";
import { TreeSampler, type TreeSource } from "./tree-sampling.js";

export type Trees = PromptTree<Prompt & Pick<QueuedPrompt, "position">>[];

/** What to sample: a tree of this shape for each prompt. `step` is the first that trains on them. */
export interface Order {
  step: number;
  shape: TreeShape;
  prompts: QueuedPrompt[];
}

/** Scored trees, and what is logged of how they were chosen. */
export interface Generation {
  trees: Trees;
  metrics: Metrics;
}

/** The method's part in a generation. Every rank makes these calls in the same order. */
export interface Generator {
  /** Chooses what to sample first. This is called up to `maxStaleness` steps before `step`. */
  order(step: number): Order;
  /** Gets the order's trees from `scored`, and may then ask it for others. This is called in the order's own step. */
  generate(order: Order, stopwatch: Stopwatch): Promise<Generation>;
}

export class TreeSupply {
  private readonly sampler: TreeSampler;
  /** The orders whose steps have not begun. Those of a checkpoint are sampled again, by the weights that it holds. */
  private orders: Order[];
  /** This rank's part of the orders that the server is sampling, or has sampled. */
  private readonly started = new Map<Order, Disposable & { parts: Promise<PromptTree<QueuedPrompt>[]> }>();

  constructor(
    private readonly source: TreeSource & { settings: Settings<"train">; prompts: Prompts },
    private readonly model: TrainableModel,
    private readonly state: Pick<GrpoState, "ahead" | "orders">,
    private readonly generator: Generator,
  ) {
    this.sampler = new TreeSampler(source, model);
    this.orders = (state.orders ?? []).map((order) => ({
      ...order,
      prompts: order.prompts.map((queued) => ({ ...source.prompts.at(queued.position), ...queued })),
    }));
  }

  /** How many prompts have been taken from the data for later steps. */
  get waiting(): number {
    return (this.state.ahead?.trees.length ?? 0) + sum(this.orders.map(({ prompts }) => prompts.length));
  }

  /** Has the server start, with the present weights, on each generation that is due within `maxStaleness` steps. */
  async sampleAhead(step: number, stopwatch: Stopwatch): Promise<void> {
    const [{ settings, steps }, { vllm }] = [this.source, this.model];
    if (!vllm || settings.maxStaleness === 0) return;
    const period = settings.stepsPerGeneration * settings.numIterations;
    const due = range(settings.maxStaleness + 1, step).filter((first) => first <= steps && (first - 1) % period === 0);
    for (const order of due.map((first) => this.orderFor(first))) {
      if (!this.started.has(order)) await stopwatch.time("sample", () => this.start(order, vllm));
      // This step's trees finish first. Later prompts would hold them up, and then leave the server idle in the update.
      if (order.step === step) await stopwatch.time("sample", () => must(this.started.get(order)).parts);
    }
    this.storeOrders();
  }

  /** Gives the scored trees of the step's prompts, which an earlier step may have sampled. */
  async take(step: number, stopwatch: Stopwatch): Promise<Generation & { shape: TreeShape }> {
    const [{ state }, { settings, prompts }] = [this, this.source];
    if (state.ahead) {
      const { trees: waiting, ...generation } = state.ahead;
      const taken = waiting.splice(0, settings.promptsPerStep);
      if (waiting.length === 0) state.ahead = undefined;
      const trees = taken.map(({ position, tree }) => ({ prompt: { ...prompts.at(position), position }, tree }));
      return { ...generation, trees };
    }
    const order = this.orderFor(step);
    this.orders = this.orders.filter((other) => other !== order);
    this.storeOrders();
    const { trees, metrics } = await this.generator.generate(order, stopwatch);
    const later = trees.slice(settings.promptsPerStep).map(({ prompt, tree }) => ({ position: prompt.position, tree }));
    if (later.length > 0) state.ahead = { trees: later, shape: [...order.shape], metrics };
    return { trees: trees.slice(0, settings.promptsPerStep), shape: order.shape, metrics };
  }

  /** Gives an order's trees with their rewards. Unless the server has started on it, the present weights sample it now. */
  async scored(order: Order, stopwatch: Stopwatch): Promise<Trees> {
    const { sampler } = this;
    using started = this.started.get(order);
    this.started.delete(order);
    // With several ranks, each samples and scores its own part of the thoughts.
    const parts = await stopwatch.time("sample", () => started?.parts ?? sampler.sample(order.prompts, order.shape));
    await stopwatch.time("score", () => sampler.score(parts, order.step));
    // Waiting for the other ranks' parts counts as sampling, since that is mostly what they are still doing.
    return await stopwatch.time("sample", () => sampler.gather(parts));
  }

  private orderFor(step: number): Order {
    if (!this.orders.some((order) => order.step === step)) this.orders.push(this.generator.order(step));
    return must(this.orders.find((order) => order.step === step));
  }

  private storeOrders(): void {
    const stored = this.orders.map(({ step, shape, prompts }) => ({
      step,
      shape: [...shape],
      prompts: prompts.map(({ position, key }) => ({ position, key: [...key] })),
    }));
    this.state.orders = stored.length > 0 ? stored : undefined;
  }

  /** Only sampling goes on beside the steps. It has no collective, so the ranks' collectives stay in one order. */
  private async start(order: Order, vllm: AdapterSync): Promise<void> {
    const held = await vllm.hold(this.model.learner, this.model.signal);
    const parts = this.sampler.sample(order.prompts, order.shape, held);
    // A failure is reported by the step that needs these trees.
    parts.catch(() => {});
    this.started.set(order, { ...held, parts });
    // The first requests must go out before the step's passes block this thread.
    await yieldToEventLoop();
  }
}
