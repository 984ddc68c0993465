/** The pilot of `plan`, which samples trees and times steps, and changes no weight. */
import { type Branching, type TimedStep, workOf } from "../../objective/shape/work.js";
import type { PromptTree } from "../../rollout/responses.js";
import type { Sampler } from "../../rollout/sampler.js";
import type { TrainableModel } from "../../setup/model.js";
import { Grpo, type GrpoInputs } from "../../train/grpo.js";
import { takeStep } from "../../train/method.js";
import { type Optimizer, PromptQueue } from "../../train/schedule.js";
import { TreeSampler } from "../../train/tree-sampling.js";
import { must } from "../../util/errors.js";
import { silent } from "../../util/events.js";

/** A round times one step of each shape. Short steps get more rounds, until so many seconds have passed. */
const ROUNDS = { least: 3, most: 12, seconds: 8 };

/** Samples each thought of a tree as a request of its own, so that the whole tree need not fit in memory at once. */
function byThought(sampler: Sampler): Sampler {
  return {
    async sample(prompts, shape, { onTree: _, ...options }) {
      const parts = prompts.flatMap((prompt) => must(prompt.only).map((thought) => ({ ...prompt, only: [thought] })));
      const trees = await sampler.sample(parts, shape, options);
      return prompts.map((prompt) => {
        const own = trees.splice(0, must(prompt.only).length).map(({ tree }) => tree);
        return { prompt, tree: { ...must(own[0]), children: own.flatMap(({ children }) => children) } };
      });
    },
  };
}

export class Pilot {
  constructor(
    private readonly inputs: GrpoInputs,
    private readonly model: TrainableModel,
  ) {}

  async sample(
    label: string,
    count: number,
    { thoughts, answers }: Branching,
    { isInParts = false } = {},
  ): Promise<PromptTree[]> {
    const { inputs, model } = this;
    const { settings, notify } = inputs;
    const trees: PromptTree[] = [];
    const together = Math.max(settings.promptsPerStep, Math.ceil(64 / (thoughts * answers)));
    const queue = new PromptQueue(inputs.prompts, settings.seed);
    const sampler = new TreeSampler(inputs, isInParts ? { ...model, sampler: byThought(model.sampler) } : model);
    while (trees.length < count) {
      notify({ type: "progress", label, done: trees.length, total: count });
      const prompts = queue.take(1, Math.min(together, count - trees.length));
      trees.push(...(await sampler.scoredTrees(prompts, [thoughts, answers])));
      model.passes.images.clear();
    }
    notify({ type: "progress", label, done: count, total: count });
    return trees;
  }

  /** Times whole steps of each shape in turn. Each step has prompts of its own, so that none finds its images ready. */
  async time(shapes: readonly Branching[]): Promise<TimedStep[]> {
    const { notify, settings } = this.inputs;
    const timed: TimedStep[] = [];
    // A process's first step is slow, so it is not timed.
    await this.step(1, must(shapes[0]), 0);
    const deadline = performance.now() + 1000 * ROUNDS.seconds;
    let rounds = 0;
    for (; rounds < ROUNDS.least || (rounds < ROUNDS.most && performance.now() < deadline); rounds++) {
      if (rounds < ROUNDS.least) notify({ type: "progress", label: "timing", done: rounds, total: ROUNDS.least });
      for (const shape of shapes)
        timed.push(await this.step(timed.length + 2, shape, (timed.length + 1) * settings.promptsPerStep));
    }
    notify({ type: "progress", label: "timing", done: ROUNDS.least, total: ROUNDS.least });
    // Short steps stay slow for a few rounds, while Node compiles their code, so the first half of the extra rounds is
    // dropped.
    return timed.slice(shapes.length * Math.floor((rounds - ROUNDS.least) / 2));
  }

  /**
   * Times one step, on the prompts that follow the first `drawn` of the run's order. `look` is called while the weights
   * hold its gradient.
   */
  async step(step: number, shape: Branching, drawn: number, look?: () => void): Promise<TimedStep> {
    const { model, inputs } = this;
    const optimizer: Optimizer = {
      async step() {
        look?.();
        // At a rate of 0, AdamW takes its time and changes nothing.
        return { grad_norm: model.learner.optimizer.step(0) };
      },
    };
    const plain = { numIterations: 1, stepsPerGeneration: 1, maxStaleness: 0, resampleRounds: 0 };
    const settings = { ...inputs.settings, ...shape, ...plain };
    const method = new Grpo({ ...inputs, settings, notify: silent }, model, optimizer, {
      tokens: 0,
      drawn,
      flatRollouts: 0,
    });
    const { metrics } = await takeStep(step, model, method);
    const [sample, score] = [must(metrics["time/sample"]), must(metrics["time/score"])];
    return { work: workOf(method.sampled), sample, score, update: must(metrics.step_time) - sample - score };
  }
}
