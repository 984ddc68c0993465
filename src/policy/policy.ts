/** The model that is being trained, and its passes over all of a step's sequences. */
import type { Settings } from "../config/schema.js";
import { ImageFeatures } from "../models/image-features.js";
import type { TargetSequence } from "../objective/terms.js";
import type { Tensor } from "../tensor/tensor.js";
import { must } from "../util/errors.js";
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

  constructor(
    private readonly learner: Learner,
    private readonly memory: MemoryPlan,
    private readonly settings: PolicySettings,
    private readonly process: { rank: number; signal: AbortSignal },
  ) {
    this.images = new ImageFeatures(settings.trainVisionTower ? learner.policy : undefined, process.signal);
  }

  /** Each sequence with its log-probabilities under the reference. `trees` holds each tree's sequences, depth first. */
  async referenceLogProbs<T extends TargetSequence>(
    trees: readonly T[][],
    temperature: number,
  ): Promise<[T, number[]][]> {
    const reference = must(this.learner.reference);
    const found: [T, number[]][] = [];
    for (const batch of microBatches(trees, this.memory.microBatch)) {
      const features = await this.images.compute(reference, batch.layout.views ?? []);
      found.push(...byTerm(batch, logProbsOf(reference, batch, temperature, { features })));
      await nextTurn(this.process.signal);
    }
    return found;
  }

  /** Adds the gradient of `loss`, summed over the micro-batches, to the trained weights. */
  async backward<T extends TargetSequence>(
    step: number,
    trees: readonly T[][],
    temperature: number,
    loss: (logProbs: Tensor, batch: MicroBatch<T>) => Tensor,
  ): Promise<void> {
    const { settings, memory, images } = this;
    const { policy } = this.learner;
    const batches = microBatches(trees, memory.microBatch);
    const views = batches.flatMap((batch) => batch.layout.views ?? []);
    const features = await images.compute(policy, views);
    for (const [index, batch] of batches.entries()) {
      const recompute = memory.recomputes(batch.layout.tokens.length);
      const seed = keyedInteger(["dropout", settings.seed, step, index + batches.length * this.process.rank]);
      const dropout = settings.loraDropout > 0 ? { rate: settings.loraDropout, seed } : undefined;
      backwardPass(policy, batch, { temperature, recompute, dropout, features }, (logProbs) => loss(logProbs, batch));
      await nextTurn(this.process.signal);
    }
    await images.backward(new Set(views.map(({ key }) => key)), memory.recomputesTower);
  }
}
