/** Whether more answers a thought pay, by the rule of `plan` on the run's own trees. Cost is in tokens, as for `auto`. */
import { join } from "node:path";
import { z } from "zod";
import { isFlat } from "../../objective/advantages.js";
import { branchingInterval, chooseBranching, gradientNoise, treeCost } from "../../objective/variance/branching.js";
import { varianceComponents } from "../../objective/variance/components.js";
import { sampleLines } from "../../run/logs.js";
import { present } from "../../tasks/reward-values.js";
import { must, UserError } from "../../util/errors.js";
import { mean } from "../../util/numbers.js";
import { counted, percent } from "../figures.js";
import { methodName } from "../method-name.js";
import { type Markup, markup } from "../page/markup.js";
import type { RunFacts } from "./run-facts.js";

/** Resampling fewer trees than this gives an interval that is far too narrow. */
const LEAST_TREES = 8;

const tokens = z.array(z.unknown()).transform(({ length }) => length);
const answer = z.object({ tokens, reward: z.number().nullable().default(null) });
const thought = z.object({ tokens, children: z.array(answer).default([]) });
const rollout = z.object({ tree: z.object({ tokens, children: z.array(thought) }) });

const unknown = (reason: string): Markup =>
  markup`<b>This run cannot tell whether more answers a thought pay:</b> ${reason}. <code>grpo-ma plan</code> measures it.`;

function judged(run: RunFacts): Markup {
  const trees = sampleLines(join(run.folder, "rollouts.jsonl"), rollout, 200, 8e6).map(({ tree }) => tree);
  const groups = trees.map((tree) => tree.children.map(({ children }) => children.map(({ reward }) => reward)));
  const components = varianceComponents(groups);
  if (!components || groups.filter((group) => !isFlat(present(group.flat()))).length < LEAST_TREES)
    return unknown(`fewer than ${LEAST_TREES} of the trees read have rewards that differ`);

  const thoughts = trees.flatMap(({ children }) => children);
  const answers = thoughts.flatMap(({ children }) => children);
  const length = (nodes: readonly { tokens: number }[]): number => mean(nodes.map((node) => node.tokens));
  const promptCost = Number(run.config.autoPromptCost ?? 0.5);
  const costs = { prompt: promptCost * length(trees), thought: length(thoughts), answer: length(answers) };
  const budget = treeCost(costs, {
    thoughts: thoughts.length / trees.length,
    answers: answers.length / thoughts.length,
  });
  const best = chooseBranching(components, costs, budget);
  const [low, high] = must(branchingInterval(groups, costs, budget)).answers;
  const single = chooseBranching({ between: 1, within: 0 }, costs, budget);
  const saved = 1 - gradientNoise(components, best) / gradientNoise(components, single);

  const claim =
    low > 1
      ? "More answers a thought pay here."
      : high === 1
        ? "More answers a thought do not pay here."
        : "It is not clear whether more answers a thought pay here.";
  const share = percent(components.within / (components.within + components.between));
  return markup`<b>${claim}</b> In ${counted(trees.length, "tree")} from across the run, ${share} of the variance in a prompt's rewards lay
between answers to the same thought. For as many tokens, the thoughts' gradient is least noisy with K = ${best.thoughts} and
M = ${best.answers} (95% interval of M: ${low} to ${high})${best.answers > 1 && `, which has an estimated ${percent(saved)} less noise than M = 1`}.
Only <code>grpo-ma compare</code> can show whether the final score follows.`;
}

/** Undefined where a run has no thoughts to put answers under. */
export function answersVerdict(run: RunFacts): Markup | undefined {
  const { config, history } = run;
  if (config.command === "sft" || config.think === false || history.steps === 0) return undefined;
  const { K, M } = methodName(config);
  if (M === "1") return unknown("each thought had one answer");
  if (K === "1") return unknown("each prompt had one thought");
  if ([config.breaks ?? []].flat().length > 1) return unknown("its trees have more than two levels");
  try {
    return judged(run);
  } catch (error) {
    // A damaged line of the largest log must not cost the whole page.
    if (error instanceof UserError) return unknown(error.message.replace(/\.$/, ""));
    throw error;
  }
}
