import { noGrad, Owner, scope } from "../../engine/tensor/scope.js";
import { op, ops, type Tensor, tensor } from "../../engine/tensor/tensor.js";
import { must } from "../../util/errors.js";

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

/** The `order`-norm of all the tensors' elements together. */
const normOf = (tensors: Tensor[], order: number): number =>
  op("linalg_vector_norm", op("stack", ops("_foreach_norm.Scalar", tensors, order)), order).item();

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

  /** Scales the gradients down to `maxGradNorm`, and returns their norm before that. */
  clip(): number {
    return noGrad(() => {
      const [{ gradients }, { maxGradNorm }] = [this, this.settings];
      const norm = normOf(gradients, 2);
      if (maxGradNorm > 0 && norm > maxGradNorm) ops("_foreach_mul_.Scalar", gradients, maxGradNorm / (norm + 1e-6));
      return norm;
    });
  }

  /** Whether the gradients' norm is over `factor` times the root mean square of those that were applied before. */
  gradientIsOver(factor: number): boolean {
    return noGrad(() => {
      const squares = this.slots.map(({ expAvgSq }) => expAvgSq);
      const correction = 1 - this.settings.adamBeta2 ** this.updates;
      return correction * normOf(this.gradients, 2) ** 2 > factor ** 2 * normOf(squares, 1);
    });
  }

  /** Applies and clears the gradients as they are. */
  apply(learningRate: number): void {
    this.update(this.slots, learningRate);
    this.updates++;
    this.clearGradients();
  }

  /** Clips, applies and clears the gradients, and returns their norm. If that is not finite, no weight changes. */
  step(learningRate: number): number {
    const norm = this.clip();
    if (Number.isFinite(norm)) this.apply(learningRate);
    else this.clearGradients();
    return norm;
  }

  /** Calls `look` while the weights are as `apply` would leave them, and then puts them back, also if it throws. */
  async preview<Result>(learningRate: number, look: () => Promise<Result>): Promise<Result> {
    using owner = new Owner();
    const copy = (of: Tensor): Tensor => of.detach().on(of.device, of.dtype, true);
    const saved = owner.keep(() => noGrad(() => this.slots.map(({ weight }) => copy(weight))));
    try {
      // The moments must stay as they are, and copying them for one matrix at a time takes little memory.
      for (const slot of this.slots)
        scope(() => this.update([{ ...slot, expAvg: copy(slot.expAvg), expAvgSq: copy(slot.expAvgSq) }], learningRate));
      return await look();
    } finally {
      noGrad(() => {
        for (const [i, { weight }] of this.slots.entries()) op("copy_", weight, must(saved[i]));
      });
    }
  }

  clearGradients(): void {
    noGrad(() => void ops("_foreach_zero_", this.gradients));
  }

  /** Takes the next update on these slots. Only matrices decay. */
  private update(all: readonly Slot[], learningRate: number): void {
    const { adamBeta1, adamBeta2, adamEpsilon, weightDecay } = this.settings;
    for (const isMatrix of [true, false]) {
      const slots = all.filter(({ weight }) => weight.shape.length > 1 === isMatrix);
      const device = slots[0]?.weight.device;
      if (!device) continue;
      const lists = (["weight", "gradient", "expAvg", "expAvgSq"] as const).map((part) =>
        slots.map((slot) => slot[part]),
      );
      const numbers = [learningRate, adamBeta1, adamBeta2, isMatrix ? weightDecay : 0, adamEpsilon];
      noGrad(() => {
        const counts = Array<Tensor>(slots.length).fill(tensor([this.updates + 1], "float32", device));
        ops("_fused_adamw_", ...lists, [], counts, ...numbers, false, false);
      });
    }
  }

  [Symbol.dispose](): void {
    this.owner[Symbol.dispose]();
  }
}
