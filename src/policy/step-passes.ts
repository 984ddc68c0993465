/** The forward and backward passes over all of a training step's sequences. */
import type { Settings } from "../config/schema.js";
import { isOutOfMemory } from "../engine/runtime/engine.js";
import type { Tensor } from "../engine/tensor/tensor.js";
import type { Decoder } from "../model/decoder.js";
import type { View } from "../model/nn/layout.js";
import { FeatureStore, ImageFeatures } from "../model/vision/image-features.js";
import type { TargetSequence } from "../objective/terms.js";
import { Backoff } from "../util/backoff.js";
import { UserError } from "../util/errors.js";
import { yieldToEventLoop } from "../util/event-loop.js";
import { type Notify, warning } from "../util/events.js";
import { largest, sum } from "../util/numbers.js";
import { option, phrase } from "../util/phrase.js";
import { keyedInteger } from "../util/random.js";
import type { Learner } from "./learner.js";
import type { MemoryPlan } from "./memory/memory-plan.js";
import { type BatchLimits, byTerm, type MicroBatch, microBatches, piecesOf } from "./micro-batches.js";
import { backwardPasses, forwardPasses, type Passes } from "./passes.js";

type PassSettings = Pick<Settings<"sft">, "seed" | "loraDropout" | "trainVisionTower">;

/** Smaller passes would save no memory that matters. */
const FEWEST_TOKENS = 32;

const viewsOf = (batches: readonly MicroBatch<TargetSequence>[]): View[] =>
  piecesOf(batches).flatMap(({ views = [] }) => views);

export class StepPasses implements Disposable {
  /** The image features of the current step, which clears them when it ends. Sampler, reference and policy share them. */
  readonly images: ImageFeatures;
  /** Keeps a frozen vision tower's features from step to step. There is none if the tower is trained. */
  readonly featureStore?: FeatureStore;
  private readonly backoff: Backoff<BatchLimits>;

  constructor(
    private readonly learner: Learner,
    private readonly memory: MemoryPlan,
    private readonly settings: PassSettings,
    private readonly process: { rank: number; signal: AbortSignal; notify: Notify },
  ) {
    this.backoff = new Backoff(memory.microBatch);
    if (!settings.trainVisionTower) this.featureStore = new FeatureStore(memory.featureBytes);
    const trained = settings.trainVisionTower ? learner.policy : undefined;
    this.images = new ImageFeatures(trained, process.signal, this.featureStore);
  }

  /** For a while after memory has run out, the estimates are not trusted, and activations are always recomputed. */
  private get hasRunOut(): boolean {
    return this.backoff.isLowered;
  }

  /**
   * Returns each sequence with its log-probabilities under the policy, its reference or its teacher, and computes no
   * gradient. `trees` holds each tree's sequences, depth first.
   */
  logProbsUnder<T extends TargetSequence>(
    model: Decoder,
    trees: readonly T[][],
    temperature: number,
  ): Promise<[T, number[]][]> {
    return this.inMicroBatches(trees, async (batches) => {
      const found: [T, number[]][] = [];
      // The step's image features come from the starting policy's tower, so a model with another tower computes its own.
      const { reference, policy } = this.learner;
      const hasThatTower = model === reference || (model.weights === policy.weights && !this.settings.trainVisionTower);
      using own = hasThatTower ? undefined : new ImageFeatures(undefined, this.process.signal);
      for (const batch of batches) {
        const features = await (own ?? this.images).compute(model, viewsOf([batch]));
        found.push(...byTerm(batch, await this.run(forwardPasses(model, batch, temperature, { features }))));
      }
      return found;
    });
  }

  /**
   * Leaves the gradient of `lossOf`, summed over the micro-batches, on the trained weights. Returns each micro-batch's
   * tally, and the number of tokens that were read.
   */
  backward<T extends TargetSequence, Tally>(
    step: number,
    trees: readonly T[][],
    temperature: number,
    lossOf: (logProbs: Tensor, batch: MicroBatch<T>) => { loss: Tensor; tally: Tally },
  ): Promise<{ tallies: Tally[]; tokens: number }> {
    const { settings, memory, images } = this;
    const { policy } = this.learner;
    return this.inMicroBatches(trees, async (batches) => {
      // An attempt that ran out of memory has left a part of the gradient.
      if (this.hasRunOut) this.learner.optimizer.clearGradients();
      const tallies: Tally[] = [];
      const views = viewsOf(batches);
      const features = await images.compute(policy, views);
      for (const [index, batch] of batches.entries()) {
        const recompute = this.hasRunOut || memory.recomputes(batch);
        const seed = keyedInteger(["dropout", settings.seed, step, index + batches.length * this.process.rank]);
        const dropout = settings.loraDropout > 0 ? { rate: settings.loraDropout, seed } : undefined;
        const options = { temperature, recompute, dropout, features, trunkTokens: memory.trunkTokens };
        await this.run(
          backwardPasses(policy, batch, options, (logProbs, part) => {
            const { loss, tally } = lossOf(logProbs, part);
            tallies.push(tally);
            return loss;
          }),
        );
      }
      await images.backward(
        new Set(views.map(({ key }) => key)),
        (tokens) => this.hasRunOut || memory.recomputesTower(tokens),
      );
      this.backoff.succeed();
      return { tallies, tokens: sum(piecesOf(batches).map(({ tokens }) => tokens.length)) };
    });
  }

  [Symbol.dispose](): void {
    this.images[Symbol.dispose]();
    this.featureStore?.[Symbol.dispose]();
  }

  private async run<Result>(passes: Passes<Result>): Promise<Result> {
    try {
      for (;;) {
        const { done, value } = passes.next();
        await yieldToEventLoop(this.process.signal);
        if (done) return value;
      }
    } finally {
      // After an abort, ending the generator frees the tensors that the passes hold.
      passes.return(undefined as Result);
    }
  }

  /** When memory runs out, the work starts again in micro-batches of half the size, and the next steps keep to those. */
  private async inMicroBatches<T extends TargetSequence, Result>(
    trees: readonly T[][],
    work: (batches: MicroBatch<T>[]) => Promise<Result>,
  ): Promise<Result> {
    const { backoff } = this;
    const largestOf = (batches: readonly MicroBatch<T>[]): number =>
      largest(piecesOf(batches).map(({ tokens }) => tokens.length));
    for (let batches = microBatches(trees, backoff.limits); ; ) {
      try {
        return await work(batches);
      } catch (error) {
        if (!isOutOfMemory(error)) throw error;
        this.images.clear();
        this.featureStore?.[Symbol.dispose]();
        const tokens = largestOf(batches);
        const limits = { ...backoff.limits, most: Math.max(FEWEST_TOKENS, Math.floor(tokens / 2)) };
        batches = microBatches(trees, limits);
        if (this.hasRunOut && largestOf(batches) >= tokens) {
          const remedy = phrase`Lower ${option("maxThoughtTokens")} or ${option("maxPromptTokens")}, or free some of the
              device's memory`;
          throw new UserError(phrase`There is not enough memory for a pass over ${tokens} tokens. ${remedy}.`, {
            cause: error,
            code: "OUT_OF_MEMORY",
          });
        }
        backoff.lower(limits);
        const message = `Out of memory in a pass over ${tokens} tokens. Trying again with half as many, and less kept.`;
        this.process.notify(warning(message));
      }
    }
  }
}
