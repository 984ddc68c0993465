/** A frozen tower's features, kept from step to step and from one evaluation to the next. */
import { Owner } from "../../engine/tensor/scope.js";
import type { Tensor } from "../../engine/tensor/tensor.js";
import { tensorBytes } from "../nn/linear.js";

/**
 * The store keeps the first features that fit, and evicts none. Epochs and evaluations go through their rows in cycles,
 * where a least-recently-used cache would never have a hit.
 */
export class FeatureStore implements Disposable {
  private readonly owner = new Owner();
  private readonly byKey = new Map<string, Tensor>();

  constructor(private spareBytes: number) {}

  get(key: string): Tensor | undefined {
    return this.byKey.get(key);
  }

  offer(key: string, features: Tensor): void {
    const bytes = tensorBytes(features);
    if (bytes > this.spareBytes) return;
    this.spareBytes -= bytes;
    this.byKey.set(
      key,
      this.owner.keep(() => features.detach()),
    );
  }

  /** Frees all features, and keeps no more from then on. */
  [Symbol.dispose](): void {
    this.spareBytes = 0;
    this.byKey.clear();
    this.owner[Symbol.dispose]();
  }
}
