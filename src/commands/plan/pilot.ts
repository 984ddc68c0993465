/** Sampled trees and timed steps that change no weight. */
import type { TimedStep } from "../../objective/shape/fit-rates.js";
import type { Branching } from "../../objective/shape/work.js";
import { workOf } from "../../objective/shape/work.js";
import type { PromptTree } from "../../rollout/responses.js";
import type { Sampler } from "../../rollout/sampler.js";
import type { Inputs } from "../../setup/read-inputs.js";
import { Grpo } from "../../train/grpo/grpo.js";
import { PromptQueue } from "../../train/grpo/prompt-queue.js";
import { treeScorer } from "../../train/grpo/tree-scorer.js";
import { takeStep } from "../../train/loop.js";
import type { Optimizer } from "../../train/optimizer.js";
import type { Session } from "../../train/session.js";
import { must } from "../../util/errors.js";
import { silent } from "../../util/events.js";

type PilotInputs = Inputs<"train">;

/** A round times one step of each shape. Short steps get more rounds, until so many seconds have passed. */
const ROUNDS = { least: 3, most: 12, seconds: 8 };

export const withShape = (inputs: PilotInputs, shape: Partial<Branching>): PilotInputs => ({
  ...inputs,
  settings: { ...inputs.settings, ...shape, maxSteps: 1 },
});

export class Pilot {
  constructor(
    private readonly inputs: PilotInputs,
    private readonly session: Session,
  ) {}

  async sample(label: string, count: number, { thoughts, answers }: Branching): Promise<PromptTree[]> {
    const { inputs, session } = this;
    const { settings, notify } = inputs;
    const trees: PromptTree[] = [];
    const together = Math.max(settings.promptsPerStep, Math.ceil(64 / (thoughts * answers)));
    const queue = new PromptQueue(inputs.prompts, settings.seed);
    const [sampler, scorer] = [session.sampler(settings), treeScorer(withShape(inputs, {}), 1, session.signal)];
    while (trees.length < count) {
      notify({ type: "progress", label, done: trees.length, total: count });
      const prompts = queue.take(1, Math.min(together, count - trees.length));
      trees.push(...(await scorer.score(await sampler.sample(prompts, [thoughts, answers]))));
      session.policy.images.clear();
    }
    notify({ type: "progress", label, done: count, total: count });
    return trees;
  }

  /** Whole steps of each shape in turn. Each step has prompts of its own, so that none finds its images ready. */
  async time(shapes: readonly Branching[]): Promise<TimedStep[]> {
    const { notify, settings } = this.inputs;
    const timed: TimedStep[] = [];
    // A process's first step is slow.
    await this.step(1, must(shapes[0]), 0);
    const deadline = performance.now() + 1000 * ROUNDS.seconds;
    let rounds = 0;
    for (; rounds < ROUNDS.least || (rounds < ROUNDS.most && performance.now() < deadline); rounds++) {
      if (rounds < ROUNDS.least) notify({ type: "progress", label: "timing", done: rounds, total: ROUNDS.least });
      for (const shape of shapes)
        timed.push(await this.step(timed.length + 2, shape, (timed.length + 1) * settings.promptsPerStep));
    }
    notify({ type: "progress", label: "timing", done: ROUNDS.least, total: ROUNDS.least });
    // So are the next few short ones, while Node compiles their code.
    return timed.slice(shapes.length * Math.floor((rounds - ROUNDS.least) / 2));
  }

  /** `drawn` prompts of the run's order come before the step's. `look` is called while the weights hold its gradient. */
  async step(step: number, shape: Branching, drawn: number, look?: () => void): Promise<TimedStep> {
    const { session, inputs } = this;
    const { ranks, signal, policy, learner } = session;
    const [trees, own]: [PromptTree[], Sampler] = [[], session.sampler(inputs.settings)];
    const sampler: Sampler = {
      async sample(prompts, asked, onTree) {
        const sampled = await own.sample(prompts, asked, onTree);
        // Scoring takes the children out of these roots.
        trees.push(...sampled.map(({ prompt, tree }) => ({ prompt, tree: { ...tree, children: [...tree.children] } })));
        return sampled;
      },
    };
    const optimizer: Optimizer = {
      async step() {
        look?.();
        // At a rate of 0, AdamW takes its time and changes nothing.
        return { grad_norm: learner.optimizer.step(0) };
      },
    };
    const method = new Grpo(
      { ...withShape(inputs, shape), notify: silent },
      { ranks, signal, policy, sampler: () => sampler, optimizer },
      { tokens: 0, drawn, flatRollouts: 0 },
    );
    const { metrics } = await takeStep(step, session, method);
    const [sample, score] = [must(metrics["time/sample"]), must(metrics["time/score"])];
    return { work: workOf(trees), sample, score, update: must(metrics.step_time) - sample - score };
  }
}
