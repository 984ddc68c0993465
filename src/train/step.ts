/** One step of GRPO-MA (arXiv 2509.24494). Plain GRPO is the same step on trees of one level. */
import type { Settings } from "../config/schema.js";
import { withAdvantages } from "../objective/advantages.js";
import type { Metrics } from "../objective/diagnostics.js";
import { policyLoss } from "../objective/loss.js";
import type { Sampler } from "../rollout/sampler.js";
import type { Rollouts } from "./grpo/rollouts.js";
import type { TreePolicy } from "./grpo/tree-policy.js";
import type { TreeScorer } from "./grpo/tree-scorer.js";
import type { Optimizer } from "./optimizer.js";

export interface StepParts {
  rollouts: Rollouts;
  sampler: Sampler;
  scorer: TreeScorer;
  policy: TreePolicy;
  optimizer: Optimizer;
  settings: Settings<"train">;
}

export async function grpoStep(step: number, parts: StepParts): Promise<Metrics> {
  const { rollouts, sampler, scorer, policy, optimizer, settings } = parts;

  const rollout = await rollouts.forStep(step, async (prompts, shape) => {
    // For each prompt, K thoughts, and M answers under each thought.
    const trees = await sampler.sample(prompts, shape);
    // A reward for each answer.
    const scored = await scorer.score(trees);
    // A thought's value is its answers' mean reward. Thoughts are compared with thoughts, and answers with answers.
    return scored.map((tree) => withAdvantages(tree, settings));
  });
  // The clipped objective with its KL term. Each token of a tree is computed once, and has its own node's advantage.
  const loss = await policy.backward(rollout, (logProbs, nodes) => policyLoss(logProbs, nodes, settings));
  const update = await optimizer.step(step);

  return { ...loss, ...rollout.metrics, ...update };
}
