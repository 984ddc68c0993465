/** What a run holds while it trains: the weights, the optimizer and its place among the ranks. */
import type { SamplingSettings } from "../config/schema.js";
import { joinRanks, type Ranks } from "../engine/distributed/ranks.js";
import { startEngine } from "../engine/runtime/engine.js";
import { bridge } from "../engine/tensor/bridge.js";
import { Owner } from "../engine/tensor/scope.js";
import { withProvenPaths } from "../policy/fast-paths.js";
import { createLearner, type Learner } from "../policy/learner.js";
import { type MemoryInputs, type MemoryPlan, planTraining, type Workload } from "../policy/memory/memory-plan.js";
import { Policy } from "../policy/policy.js";
import type { Vocabulary } from "../rollout/branches.js";
import { GREEDY, type LocalSampling, localSampler } from "../rollout/local-sampler.js";
import type { Sampler } from "../rollout/sampler.js";
import { vllmSampler } from "../rollout/vllm/vllm-sampler.js";
import type { Inputs } from "../setup/read-inputs.js";
import { unlessAborted } from "../util/turns.js";
import { type Optimizer, scheduledOptimizer } from "./optimizer.js";
import { ServedPolicy } from "./served-policy.js";

type SessionInputs = MemoryInputs & Pick<Inputs, "settings" | "notify" | "signal"> & { chat: Vocabulary };

export class Session implements Disposable {
  /** Aborts when the caller stops the run or another rank falls silent. */
  readonly signal: AbortSignal;
  /** A wait for the other ranks ends with that signal too. */
  readonly ranks: Ranks;
  readonly policy: Policy;
  readonly optimizer: Optimizer;

  private constructor(
    private readonly inputs: SessionInputs,
    private readonly owner: Owner,
    readonly memory: MemoryPlan,
    readonly learner: Learner,
    group: Ranks,
    /** Present if a vLLM server does the sampling. */
    readonly served?: ServedPolicy,
  ) {
    const signal = AbortSignal.any([group.signal, ...(inputs.signal ? [inputs.signal] : [])]);
    this.signal = signal;
    this.ranks = {
      rank: group.rank,
      size: group.size,
      signal,
      gather: (value) => unlessAborted(group.gather(value), signal),
      sum: (tensors) => unlessAborted(group.sum(tensors), signal),
      [Symbol.dispose]: () => group[Symbol.dispose](),
    };
    this.policy = new Policy(learner, memory, inputs.settings, { rank: group.rank, signal, notify: inputs.notify });
    this.optimizer = scheduledOptimizer(learner.optimizer, this.ranks, inputs.settings, inputs.notify);
  }

  static async open(inputs: SessionInputs, workload: Workload): Promise<Session> {
    const { settings, stored, lora, notify } = inputs;
    const served = "useVllm" in settings && settings.useVllm ? new ServedPolicy({ ...inputs, settings }) : undefined;
    const engine = await withProvenPaths(await startEngine(settings, notify), stored.files.architecture, notify);
    const memory = planTraining(engine, inputs, workload);
    const owner = new Owner();
    let learner: Learner | undefined;
    let ranks: Ranks | undefined;
    try {
      await served?.server.connect(inputs.signal);
      learner = createLearner({ engine, stored, lora, settings, needsReference: workload.needsReference }, owner);
      ranks = await joinRanks(engine, { timeoutSeconds: settings.rankTimeout }, notify);
      await served?.shareName(ranks);
      return new Session(inputs, owner, memory, learner, ranks, served);
    } catch (error) {
      served?.[Symbol.dispose]();
      ranks?.[Symbol.dispose]();
      learner?.optimizer[Symbol.dispose]();
      owner[Symbol.dispose]();
      throw error;
    }
  }

  /** Samples for a training step, which goes on to use the same image features. */
  sampler({ temperature, topK, topP, siblingSampling }: SamplingSettings): Sampler {
    const drawing = { temperature, topK, topP, siblingSampling };
    return this.samplerOf(drawing, { memory: this.memory.sampling, images: this.policy.images });
  }

  greedySampler(): Sampler {
    return this.samplerOf(GREEDY, { memory: this.memory.evaluation });
  }

  private samplerOf(drawing: SamplingSettings, local: Pick<LocalSampling, "memory" | "images">): Sampler {
    const { learner, served, signal } = this;
    const { chat: vocabulary, settings, notify } = this.inputs;
    const shared = { ...drawing, vocabulary, settings, signal };
    return served
      ? vllmSampler({ ...shared, server: served.server, adapter: () => served.adapterOf(learner) })
      : localSampler({ ...shared, ...local, model: learner.policy, featureStore: this.policy.featureStore, notify });
  }

  [Symbol.dispose](): void {
    this.served?.[Symbol.dispose]();
    this.ranks[Symbol.dispose]();
    this.policy.images[Symbol.dispose]();
    this.policy.featureStore?.[Symbol.dispose]();
    this.learner.optimizer[Symbol.dispose]();
    this.owner[Symbol.dispose]();
    bridge().releaseMemory();
  }
}
