/** Judges whether sampling more answers for each thought is worth its cost, by applying `plan`'s rule to the run's trees. */
import { schemas } from "../../config/schema.js";
import { isFlat } from "../../objective/advantages.js";
import { advise, candidateOf, noiseTimesCost, varianceOf } from "../../objective/shape/best-shape.js";
import { Forecast } from "../../objective/shape/forecast.js";
import { ratesOf } from "../../objective/shape/work.js";
import { rewardGroup } from "../../objective/variance/components.js";
import { present } from "../../scoring/metrics.js";
import { counted, fixed } from "../number-text.js";
import { type Markup, markup } from "../page/markup.js";
import { flags } from "./next-step.js";
import type { RunFacts } from "./run-facts.js";

/** Resampling fewer trees than this gives an interval that is far too narrow. */
const LEAST_TREES = 8;

const shapeSettings = schemas.train.pick({
  promptsPerStep: true,
  siblingSampling: true,
  autoMaxThoughts: true,
  autoMaxAnswers: true,
  autoPassCost: true,
  autoPromptCost: true,
  autoRewardCost: true,
});

/** The paragraph on M, and whether the run's trees could decide anything. */
export interface AnswersVerdict {
  text: Markup;
  isKnown: boolean;
}

/** The verdict on M, or undefined for a run whose responses have no place to branch. */
export function answersVerdict(run: RunFacts): AnswersVerdict | undefined {
  const { config, history, method } = run;
  if (!method || (method.name === "GRPO" && !history.metrics.has("thoughts/unclosed_ratio"))) return undefined;
  const [parent, child] = method.splitsTurns ? ["first turn", "continuation"] : ["thought", "answer"];
  const subject = method.splitsTurns ? "continuations after a result" : "answers a thought";
  const unknown = (reason: string): AnswersVerdict => ({
    text: markup`<b>This run cannot tell whether more ${subject} pay:</b> ${reason}. <code>grpo-ma plan</code> measures it.`,
    isKnown: false,
  });
  const [K, M = 1, ...deeper] = method.widths;
  if (deeper.length > 0) return unknown("its trees have more than two levels");
  if (M === 1) return unknown(`each ${parent} had one ${child}`);
  if (K === 1) return unknown(`each prompt had one ${parent}`);

  const trees = run.trees.filter(({ step }) => step > run.editedAt);
  const few = unknown(`fewer than ${LEAST_TREES} of the trees read have rewards that differ`);
  if (trees.filter(({ tree }) => !isFlat(present(rewardGroup(tree).flat()))).length < LEAST_TREES) return few;
  const settings = shapeSettings.safeParse(config).data;
  if (!settings) return unknown("the costs in its config.json are damaged");
  const [forecast, rates] = [new Forecast(trees, settings.promptsPerStep, settings.siblingSampling), ratesOf(settings)];
  const components = varianceOf(forecast);
  if (!components) return few;
  if (!Number.isFinite(components.between + components.within)) return unknown("its rewards are too large to square");

  const { thoughts, answers, intervals } = advise(forecast, rates, settings);
  const [low, high] = intervals.answers;
  const claim =
    low > 1
      ? `More ${subject} pay here.`
      : high === 1
        ? `More ${subject} do not pay here.`
        : `It is not clear whether more ${subject} pay here.`;
  // The reason gives the two factors of the rule's own criterion, so it cannot point the other way.
  const priced = (count: number) => candidateOf(forecast, rates, { thoughts, answers: count });
  const [one, more] = [priced(1), priced(Math.max(2, answers))];
  const cost = more.cost / one.cost;
  const signal = (cost * noiseTimesCost(components, one)) / noiseTimesCost(components, more);
  const verb =
    signal > cost && answers === 1 ? "which is too little to count" : `which is ${answers > 1 ? "" : "not "}worth it`;
  const [split] = [config.breaks ?? []].flat().map(String);
  const shape = flags(split ? { thoughts, breaks: split.replace(/\d+$/, String(answers)) } : { thoughts, answers });
  const isSame = method.K === String(thoughts) && method.M === String(answers);
  const text = markup`<b>${claim}</b> Judged by ${counted(trees.length, "tree")} from across the run, ${more.answers} ${child}s in place of one give the
gradient ${fixed(signal, 2)} times the signal over noise for ${fixed(cost, 2)} times the cost, ${verb}. ${isSame ? "Keep" : "Next time, use"}
${shape}${low < high && ` (the best number of ${child}s has a 95% interval of ${low} to ${high})`}.`;
  return { text, isKnown: true };
}
