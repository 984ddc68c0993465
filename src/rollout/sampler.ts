/** All that training, evaluation and `generate` know of sampling. */
import type { Key } from "../util/random.js";
import type { Prompt, PromptTree } from "./responses.js";

/** How many nodes lie under each node of the level above: [K, M] in the paper. A level that is left out has one. */
export type TreeShape = readonly number[];

export interface SampleRequest extends Prompt {
  /** Fixes every draw, so that a tree does not depend on what is sampled beside it. */
  key: Key;
  /** Which of the root's children to sample, if not all. The tree then has these alone. */
  only?: readonly number[];
}

export interface Sampler {
  /** One tree for each prompt, in order. `onTree` gets each as soon as it is whole. */
  sample<P extends SampleRequest>(
    prompts: readonly P[],
    shape: TreeShape,
    onTree?: (tree: PromptTree<P>) => void,
  ): Promise<PromptTree<P>[]>;
}
