import { noGrad, Owner } from "../../engine/tensor/scope.js";
import { op, ops, type Tensor, tensor } from "../../engine/tensor/tensor.js";

export interface AdamSettings {
  adamBeta1: number;
  adamBeta2: number;
  adamEpsilon: number;
  weightDecay: number;
  maxGradNorm: number;
}

interface Slot {
  name: string;
  weight: Tensor;
  gradient: Tensor;
  expAvg: Tensor;
  expAvgSq: Tensor;
}

/** AdamW with norm clipping, on fp32 leaves. */
export class AdamW implements Disposable {
  /** The number of updates applied so far, which the bias correction uses. */
  updates = 0;
  private readonly owner = new Owner();
  private readonly slots: Slot[];

  constructor(
    weights: ReadonlyMap<string, Tensor>,
    private readonly settings: AdamSettings,
  ) {
    this.slots = this.owner.keep(() =>
      Array.from(weights, ([name, weight]) => ({
        name,
        weight,
        gradient: weight.grad(),
        expAvg: op("zeros_like", weight),
        expAvgSq: op("zeros_like", weight),
      })),
    );
  }

  get gradients(): Tensor[] {
    return this.slots.map((slot) => slot.gradient);
  }

  /** The moments by name, to save or to load into. */
  state(): Map<string, Tensor> {
    return new Map(
      this.slots.flatMap(({ name, expAvg, expAvgSq }): [string, Tensor][] => [
        [`${name}.exp_avg`, expAvg],
        [`${name}.exp_avg_sq`, expAvgSq],
      ]),
    );
  }

  /**
   * Applies and clears the gradients, and returns their norm before clipping. If that is not finite, no weight changes.
   */
  step(learningRate: number): number {
    return noGrad(() => {
      const { gradients } = this;
      const norm = op("linalg_vector_norm", op("stack", ops("_foreach_norm.Scalar", gradients))).item();
      if (Number.isFinite(norm)) {
        const { maxGradNorm, weightDecay } = this.settings;
        if (maxGradNorm > 0 && norm > maxGradNorm) ops("_foreach_mul_.Scalar", gradients, maxGradNorm / (norm + 1e-6));
        this.updates++;
        this.update((slot) => slot.weight.shape.length > 1, learningRate, weightDecay);
        this.update((slot) => slot.weight.shape.length <= 1, learningRate, 0);
      }
      this.clearGradients();
      return norm;
    });
  }

  clearGradients(): void {
    noGrad(() => void ops("_foreach_zero_", this.gradients));
  }

  private update(chosen: (slot: Slot) => boolean, learningRate: number, decay: number): void {
    const slots = this.slots.filter(chosen);
    if (!slots[0]) return;
    const count = tensor([this.updates], "float32", slots[0].weight.device);
    const lists = (["weight", "gradient", "expAvg", "expAvgSq"] as const).map((part) =>
      slots.map((slot) => slot[part]),
    );
    const { adamBeta1, adamBeta2, adamEpsilon } = this.settings;
    const numbers = [learningRate, adamBeta1, adamBeta2, decay, adamEpsilon];
    ops("_fused_adamw_", ...lists, [], Array<Tensor>(slots.length).fill(count), ...numbers, false, false);
  }

  [Symbol.dispose](): void {
    this.owner[Symbol.dispose]();
  }
}
