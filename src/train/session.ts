/** A run's loaded state, and the passes that `train` and `sft` both make with it. */
import { setImmediate as nextTurn } from "node:timers/promises";
import { largest } from "../base/numbers.js";
import { keyedInteger } from "../base/random.js";
import { countOf, frozenBytes, type Need, spareMemory } from "../load/budget.js";
import { trainingBytes } from "../models/memory.js";
import type { Scored } from "../objective/terms.js";
import { type Sampler, treeBytes } from "../rollout/sampler.js";
import { type Stage, stagesFor } from "../rollout/stages.js";
import { bridge } from "../tensor/bridge.js";
import { type Engine, startEngine } from "../tensor/engine.js";
import { Owner } from "../tensor/scope.js";
import type { Tensor } from "../tensor/tensor.js";
import { type MicroBatch, microBatches } from "./batches.js";
import type { Inputs } from "./inputs.js";
import { createLearner, type Learner } from "./learner.js";
import { accumulate } from "./passes.js";

/** On a CPU, products of this many rows already run at full speed. */
const ENOUGH_ON_CPU = 512;

/** The most that a method's step can ask for. */
export interface Workload {
  needsReference: boolean;
  /** How it samples, if it does. */
  stages?: readonly Stage[];
  /** Tokens of the longest sequence and of the largest tree, with their prompt. */
  pathTokens: number;
  treeTokens: number;
}

type SessionInputs = Pick<
  Inputs,
  "settings" | "sections" | "stored" | "lora" | "prompts" | "evalPrompts" | "notify"
> & {
  chat: Sampler["vocabulary"];
};

/** Refuses a run that cannot fit, before any weight is loaded. Returns the bytes left beside weights and optimizer. */
function planMemory(engine: Engine, inputs: SessionInputs, workload: Workload): number {
  const { settings, stored, lora } = inputs;
  const model = { engine, architecture: stored.files.architecture };
  const frozen = lora || workload.needsReference ? frozenBytes(engine, stored.weights) : 0;
  // A trained number has a gradient and two moments, and a starting adapter a frozen copy.
  const trained = lora ? lora.parameters * (lora.continues ? 20 : 16) : countOf(stored.weights.values()) * 16;
  const tokens = Math.max(
    workload.pathTokens,
    Math.min(settings.microBatchTokens, settings.promptsPerStep * workload.treeTokens),
  );
  const lengths = "--max-thought-tokens or --max-prompt-tokens";
  const passing: Need[] = [
    {
      bytes: trainingBytes(model, tokens, lora?.rank ?? 0, true),
      what: `a pass over ${tokens} tokens`,
      remedy: `Lower ${tokens > workload.pathTokens ? "--micro-batch-tokens" : lengths}`,
    },
  ];
  const sampled = [
    [workload.stages, inputs.prompts, `Lower --thoughts, --answers, ${lengths}`],
    [stagesFor(inputs.sections, settings, 1, 1), inputs.evalPrompts, `Lower ${lengths}`],
  ] as const;
  for (const [stages, prompts, remedy] of sampled) {
    if (!stages || !prompts) continue;
    const bytes = treeBytes(model, stages, largest(prompts.map((prompt) => prompt.tokens.length)));
    passing.push({ bytes, what: "sampling from one prompt", remedy });
  }
  const remedy = lora ? "Lower --lora-r, use a smaller model" : "Train with LoRA (--use-peft)";
  return spareMemory(engine, { bytes: frozen + trained, what: "the weights and the optimizer", remedy }, passing);
}

export class Session implements Disposable {
  private constructor(
    private readonly inputs: SessionInputs,
    private readonly owner: Owner,
    private readonly spareBytes: number,
    readonly learner: Learner,
  ) {}

  static async open(inputs: SessionInputs, workload: Workload): Promise<Session> {
    const { settings, stored, lora } = inputs;
    const engine = await startEngine(settings, inputs.notify);
    const spareBytes = planMemory(engine, inputs, workload);
    const owner = new Owner();
    try {
      const learner = createLearner({ engine, stored, lora, settings, needsReference: workload.needsReference }, owner);
      return new Session(inputs, owner, spareBytes, learner);
    } catch (error) {
      owner[Symbol.dispose]();
      throw error;
    }
  }

  /** A greedy sampler of the policy. */
  sampler(stages: readonly Stage[]): Sampler {
    const { spareBytes } = this;
    return {
      model: this.learner.policy,
      vocabulary: this.inputs.chat,
      stages,
      spareBytes,
      temperature: 0,
      topK: 0,
      topP: 1,
    };
  }

  batches<T extends Scored>(trees: readonly T[][]): MicroBatch<T>[] {
    const most = this.inputs.settings.microBatchTokens;
    return microBatches(trees, { most, enough: this.learner.policy.engine.device === "cpu" ? ENOUGH_ON_CPU : most });
  }

  /** Adds every micro-batch's gradient. Activations are recomputed for those that would not fit otherwise. */
  async accumulate<T extends Scored>(
    step: number,
    batches: readonly MicroBatch<T>[],
    temperature: number,
    loss: (logProbs: Tensor, batch: MicroBatch<T>) => Tensor,
  ): Promise<void> {
    const { settings, lora } = this.inputs;
    const { policy } = this.learner;
    for (const [index, batch] of batches.entries()) {
      const recompute = trainingBytes(policy, batch.layout.tokens.length, lora?.rank ?? 0, false) > this.spareBytes;
      const seed = keyedInteger(["dropout", settings.seed, step, index]);
      const dropout = settings.loraDropout > 0 ? { rate: settings.loraDropout, seed } : undefined;
      accumulate(policy, batch, { temperature, recompute, dropout }, (logProbs) => loss(logProbs, batch));
      await nextTurn();
    }
  }

  [Symbol.dispose](): void {
    this.learner.optimizer[Symbol.dispose]();
    this.owner[Symbol.dispose]();
    bridge().releaseMemory();
  }
}
