/**
 * The vision tower's output for the images in use. Each image's is computed once, and serves sampler, reference and
 * policy.
 */

import { noGrad, Owner, scope } from "../../engine/tensor/scope.js";
import { concat, type Tensor } from "../../engine/tensor/tensor.js";
import type { Picture } from "../../images/picture.js";
import { must } from "../../util/errors.js";
import { yieldToEventLoop } from "../../util/event-loop.js";
import type { Decoder } from "../decoder.js";
import { backward, forward } from "../nn/chain.js";
import type { View } from "../nn/layout.js";
import { tensorBytes } from "../nn/linear.js";

/** Views go through the tower together up to this many patches. */
export const TOWER_PATCHES = 2048;

/** Groups of views that go through the tower together. */
function groups(model: Decoder, views: readonly View[]): View[][] {
  const found: View[][] = [];
  let left = 0;
  for (const view of views) {
    const patches = view.count * must(model.architecture.vision).patchesPerToken;
    if (patches > left) {
      found.push([]);
      left = TOWER_PATCHES;
    }
    found.at(-1)?.push(view);
    left -= patches;
  }
  return found;
}

export class ImageFeatures implements Disposable {
  private readonly owner = new Owner();
  private readonly pictures = new Map<string, Picture>();
  private readonly frozen = new Map<string, Tensor>();
  /**
   * The features of a trained tower are autograd leaves, which collect every micro-batch's gradient before it goes
   * through the tower.
   */
  private readonly trained = new Map<string, { view: View; features: Tensor }>();

  /** `learner` is the model whose tower is being trained, if one is. All other models must share one tower. */
  constructor(
    private readonly learner?: Decoder,
    private readonly signal?: AbortSignal,
    private readonly store?: FeatureStore,
  ) {}

  /** Makes the views' features, and returns a function that gives them by key. */
  async compute(model: Decoder, views: readonly View[]): Promise<(key: string) => Tensor> {
    const learns = model === this.learner;
    const known = learns ? this.trained : this.frozen;
    const store = learns ? undefined : this.store;
    const isNew = ({ key }: View): boolean => !known.has(key) && !store?.get(key);
    const missing = [...new Map(views.filter(isNew).map((view) => [view.key, view])).values()];
    // Stored features are computed one view at a time. Batching changes the rounding, so a resumed run would otherwise
    // differ.
    for (const group of store ? missing.map((view) => [view]) : groups(model, missing)) {
      const pictures = await this.picturesOf(group);
      const parts = this.owner.keep(() =>
        noGrad(() => {
          const all = forward(must(model.architecture.vision).tower(model, pictures));
          let end = 0;
          return group.map(({ count }) => {
            end += count;
            return learns ? all.narrow(0, end - count, count).leaf() : all.narrow(0, end - count, count);
          });
        }),
      );
      for (const [i, view] of group.entries()) {
        if (learns) this.trained.set(view.key, { view, features: must(parts[i]) });
        else this.frozen.set(view.key, must(parts[i]));
        store?.offer(view.key, must(parts[i]));
        if (!this.learner) this.pictures.delete(view.key);
      }
      await yieldToEventLoop(this.signal);
    }
    return (key) => must(learns ? this.trained.get(key)?.features : (this.frozen.get(key) ?? store?.get(key)));
  }

  /** Sends the gradient that has reached the features of these views on to the trained tower. */
  async backward(keys: ReadonlySet<string>, recomputes: (tokens: number) => boolean): Promise<void> {
    const { learner } = this;
    if (!learner) return;
    const entry = (key: string): { view: View; features: Tensor } => must(this.trained.get(key));
    for (const group of groups(
      learner,
      Array.from(keys, (key) => entry(key).view),
    )) {
      const pictures = await this.picturesOf(group);
      scope(() => {
        const gradient = concat(group.map(({ key }) => entry(key).features.grad()));
        const recompute = recomputes(gradient.size(0));
        backward(must(learner.architecture.vision).tower(learner, pictures), recompute, (output) =>
          output.backward(gradient),
        );
      });
      await yieldToEventLoop(this.signal);
    }
  }

  private async picturesOf(views: readonly View[]): Promise<Picture[]> {
    for (const view of views) {
      if (!this.pictures.has(view.key)) for (const [key, picture] of await view.load()) this.pictures.set(key, picture);
    }
    return views.map(({ key }) => must(this.pictures.get(key)));
  }

  clear(): void {
    this.owner[Symbol.dispose]();
    for (const known of [this.pictures, this.frozen, this.trained]) known.clear();
  }

  [Symbol.dispose](): void {
    this.clear();
  }
}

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
