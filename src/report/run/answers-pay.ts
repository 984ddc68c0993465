/** Judges whether sampling more answers for each thought is worth its cost, by applying `plan`'s rule to the run's trees. */
import { join } from "node:path";
import { z } from "zod";
import { schemas } from "../../config/schema.js";
import { isFlat } from "../../objective/advantages.js";
import { advise, varianceOf } from "../../objective/shape/best-shape.js";
import { Forecast } from "../../objective/shape/forecast.js";
import { ratesOf } from "../../objective/shape/work.js";
import { rewardGroup } from "../../objective/variance/components.js";
import { sampleLines } from "../../run/logs.js";
import { present } from "../../scoring/reward-values.js";
import { UserError } from "../../util/errors.js";
import { validate } from "../../util/files.js";
import { counted, percent } from "../figures.js";
import { type Markup, markup } from "../page/markup.js";
import { methodName } from "../terms.js";
import type { RunFacts } from "./run-facts.js";

/** Resampling fewer trees than this gives an interval that is far too narrow. */
const LEAST_TREES = 8;

const tokens = z.array(z.number());
const node = z.object({ tokens, logprobs: z.array(z.number().nullable()), reward: z.number().nullable().optional() });
const thought = node.extend({ children: z.array(node).optional() });
const rollout = z.object({ step: z.number(), tree: z.object({ tokens, children: z.array(thought).min(1) }) });
const shapeSettings = schemas.train.pick({
  promptsPerStep: true,
  siblingSampling: true,
  autoMaxThoughts: true,
  autoMaxAnswers: true,
  autoPassCost: true,
  autoPromptCost: true,
  autoRewardCost: true,
});

const unknown = (reason: string): Markup =>
  markup`<b>This run cannot tell whether more answers a thought pay:</b> ${reason}. <code>grpo-ma plan</code> measures it.`;

function judged(run: RunFacts): Markup {
  const trees = sampleLines(join(run.folder, "rollouts.jsonl"), rollout, 200, 8e6).filter(
    ({ step }) => step > run.editedAt,
  );
  const few = unknown(`fewer than ${LEAST_TREES} of the trees read have rewards that differ`);
  if (trees.filter(({ tree }) => !isFlat(present(rewardGroup(tree).flat()))).length < LEAST_TREES) return few;
  const settings = validate(shapeSettings, run.config, "config.json");
  const forecast = new Forecast(trees, settings.promptsPerStep, settings.siblingSampling);
  const components = varianceOf(forecast);
  if (!components) return few;
  if (!Number.isFinite(components.between + components.within)) return unknown("its rewards are too large to square");

  const best = advise(forecast, ratesOf(settings), settings);
  const [[low, high], saved] = [best.intervals.answers, 1 - best.noiseRatio];
  const claim =
    low > 1
      ? "More answers a thought pay here."
      : high === 1
        ? "More answers a thought do not pay here."
        : "It is not clear whether more answers a thought pay here.";
  const share = percent(components.within / (components.within + components.between));
  return markup`<b>${claim}</b> In ${counted(trees.length, "tree")} from across the run, ${share} of the variance in a prompt's rewards lay
between answers to the same thought. For its cost, the gradient is least noisy with K = ${best.thoughts} and
M = ${best.answers} (95% interval of M: ${low} to ${high})${best.answers > 1 && `, which has an estimated ${percent(saved)} less noise than M = 1`}.
Only <code>grpo-ma compare</code> can show whether the final score follows.`;
}

/** The report's paragraph on M, or undefined for a run that has no thoughts to put answers under. */
export function answersVerdict(run: RunFacts): Markup | undefined {
  const { config, history } = run;
  if (config.command === "sft" || config.think === false || history.steps === 0) return undefined;
  const { K, M } = methodName(config);
  if (M === "1") return unknown("each thought had one answer");
  if (K === "1") return unknown("each prompt had one thought");
  if ([config.breaks ?? []].flat().length > 1 || [config.branchAfter ?? []].flat().length > 1)
    return unknown("its trees have more than two levels");
  try {
    return judged(run);
  } catch (error) {
    // A damaged line of the largest log must not cost the whole page.
    if (error instanceof UserError) return unknown(error.message.replace(/\.$/, ""));
    throw error;
  }
}
