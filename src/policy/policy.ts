/** The model that is being trained, and its passes over all of a step's sequences. */
import type { Settings } from "../config/schema.js";
import { ImageFeatures } from "../models/image-features.js";
import type { TargetSequence } from "../objective/terms.js";
import { isOutOfMemory } from "../runtime/engine.js";
import type { Tensor } from "../tensor/tensor.js";
import { must, UserError } from "../util/errors.js";
import type { Notify } from "../util/events.js";
import { largest } from "../util/numbers.js";
import { keyedInteger } from "../util/random.js";
import { nextTurn } from "../util/turns.js";
import type { Learner } from "./learner.js";
import type { MemoryPlan } from "./memory.js";
import { byTerm, type MicroBatch, microBatches } from "./micro-batches.js";
import { backwardPass, logProbsOf } from "./passes.js";

type PolicySettings = Pick<Settings<"sft">, "seed" | "loraDropout" | "trainVisionTower">;

export class Policy {
  /** Of the step under way, which clears them when it ends. Sampler, reference and policy share them. */
  readonly images: ImageFeatures;
  /** Once memory has run out, the estimates are not trusted, and activations are always recomputed. */
  private hasRunOut = false;

  constructor(
    private readonly learner: Learner,
    private readonly memory: MemoryPlan,
    private readonly settings: PolicySettings,
    private readonly process: { rank: number; signal: AbortSignal; notify: Notify },
  ) {
    this.images = new ImageFeatures(settings.trainVisionTower ? learner.policy : undefined, process.signal);
  }

  /** Each sequence with its log-probabilities under the reference. `trees` holds each tree's sequences, depth first. */
  referenceLogProbs<T extends TargetSequence>(trees: readonly T[][], temperature: number): Promise<[T, number[]][]> {
    const reference = must(this.learner.reference);
    return this.inMicroBatches(trees, async (batches) => {
      const found: [T, number[]][] = [];
      for (const batch of batches) {
        const features = await this.images.compute(reference, batch.layout.views ?? []);
        found.push(...byTerm(batch, logProbsOf(reference, batch, temperature, { features })));
        await nextTurn(this.process.signal);
      }
      return found;
    });
  }

  /** Leaves the gradient of `lossOf`, summed over the micro-batches, on the trained weights, and returns each one's tally. */
  backward<T extends TargetSequence, Tally>(
    step: number,
    trees: readonly T[][],
    temperature: number,
    lossOf: (logProbs: Tensor, batch: MicroBatch<T>) => { loss: Tensor; tally: Tally },
  ): Promise<Tally[]> {
    const { settings, memory, images } = this;
    const { policy } = this.learner;
    return this.inMicroBatches(trees, async (batches) => {
      const tallies: Tally[] = [];
      const views = batches.flatMap((batch) => batch.layout.views ?? []);
      const features = await images.compute(policy, views);
      for (const [index, batch] of batches.entries()) {
        const recompute = this.hasRunOut || memory.recomputes(batch.layout);
        const seed = keyedInteger(["dropout", settings.seed, step, index + batches.length * this.process.rank]);
        const dropout = settings.loraDropout > 0 ? { rate: settings.loraDropout, seed } : undefined;
        backwardPass(policy, batch, { temperature, recompute, dropout, features }, (logProbs) => {
          const { loss, tally } = lossOf(logProbs, batch);
          tallies.push(tally);
          return loss;
        });
        await nextTurn(this.process.signal);
      }
      await images.backward(
        new Set(views.map(({ key }) => key)),
        (tokens) => this.hasRunOut || memory.recomputesTower(tokens),
      );
      return tallies;
    });
  }

  /** When memory runs out, the work starts again in micro-batches of half the size, and the run keeps to those. */
  private async inMicroBatches<T extends TargetSequence, Result>(
    trees: readonly T[][],
    work: (batches: MicroBatch<T>[]) => Promise<Result>,
  ): Promise<Result> {
    const limits = this.memory.microBatch;
    const tokensOf = (batches: readonly MicroBatch<T>[]): number =>
      largest(batches.map(({ layout }) => layout.tokens.length));
    for (let batches = microBatches(trees, limits); ; ) {
      try {
        return await work(batches);
      } catch (error) {
        if (!isOutOfMemory(error)) throw error;
        this.learner.optimizer.clearGradients();
        this.images.clear();
        const tokens = tokensOf(batches);
        limits.most = Math.floor(tokens / 2);
        batches = microBatches(trees, limits);
        if (this.hasRunOut && tokensOf(batches) >= tokens) {
          const remedy = "Lower --max-thought-tokens or --max-prompt-tokens, or free some of the device's memory";
          throw new UserError(`There is not enough memory for a pass over ${tokens} tokens. ${remedy}.`, {
            cause: error,
          });
        }
        this.hasRunOut = true;
        const message = `Out of memory in a pass over ${tokens} tokens. Trying again with half as many, and less kept.`;
        this.process.notify({ type: "warning", message });
      }
    }
  }
}
