/** `plan` runs a pilot on the user's model and task, and advises K and M from it. */

import { refuseIfAny } from "../config/options.js";
import { advise, candidateOf, noiseTimesCost, varianceOf } from "../objective/shape/best-shape.js";
import { Forecast } from "../objective/shape/forecast.js";
import { type Branching, fitRates, type Rates } from "../objective/shape/work.js";
import { type RewardGroup, rewardGroup } from "../objective/variance/components.js";
import { covarianceDiagnostics } from "../objective/variance/covariance.js";
import { present } from "../scoring/metrics.js";
import type { AnyRow, OptionsOf } from "../scoring/task.js";
import { openTrainableModel } from "../setup/model.js";
import { resolve } from "../setup/resolve.js";
import { openRows } from "../setup/rows.js";
import { prepareTraining } from "../setup/training.js";
import { grpoWorkload } from "../train/tree-sampling.js";
import { UserError } from "../util/errors.js";
import { type Hooks, type WatchedHooks, withHooks } from "../util/events.js";
import { mean, range } from "../util/numbers.js";
import { option, phrase } from "../util/phrase.js";
import { Pilot } from "./plan/pilot.js";

export type PlanOptions<Row = AnyRow> = OptionsOf<"plan", Row>;

type Interval = [low: number, high: number];

export interface Plan {
  /** The advised shape. There is none if every reward of the pilot was the same, which says nothing about K and M. */
  advice?: {
    thoughts: number;
    answers: number;
    /**
     * The ratio of the advised shape's gradient noise to that of the best tree with one answer a thought, for the same
     * time.
     */
    noiseRatio: number;
    /** 95% intervals, from resampling the pilot's trees. */
    intervals: Record<"thoughts" | "answers" | "between" | "within", Interval>;
  };
  trees: number;
  /** The variance of the reward between the true values of a prompt's thoughts, and among one thought's answers. */
  variance: { between: number; within: number };
  /** The seconds that a prompt, a thought and an answer add to a tree of the pilot's shape, and those of a whole step. */
  seconds: { prompt: number; thought: number; answer: number; step: number };
  /**
   * The shape of the settings, a few others, and the advised one. Each has the predicted seconds of a step and, if there
   * is advice, its gradient's signal over noise for each second, where the first shape's is 1.
   */
  shapes?: { thoughts: number; answers: number; seconds: number; efficiency?: number }[];
  /** The settings that give `auto` this machine's costs. */
  costs?: { autoPassCost: number; autoPromptCost: number; autoRewardCost: number };
  /** The covariance diagnostics. There are none if fewer than two thoughts of any prompt had answers that differ. */
  covariance?: { rowDominance: number; diagonalEnergy: number; prompts: number };
}

/** The paper repeats each estimate of a thought's value ten times. */
const REPEATS = 10;
/** The three shapes that the paper compares. */
const USUAL_SHAPES: Branching[] = [
  { thoughts: 4, answers: 1 },
  { thoughts: 4, answers: 4 },
  { thoughts: 16, answers: 1 },
];

/** Cuts each thought's answers into repeats, and gives the thoughts' values in each. */
function repeatsOf(group: RewardGroup, answers: number): (number | null)[][] {
  return range(REPEATS).map((repeat) =>
    group.map((rewards) => {
      const scored = present(rewards.slice(repeat * answers, (repeat + 1) * answers));
      return scored.length > 0 ? mean(scored) : null;
    }),
  );
}

/** The seconds of a prompt, a thought and an answer, on a line through K × 1, K × M and 2K × 1. */
function marginalSeconds(treeSeconds: (shape: Branching) => number, shape: Branching): Omit<Plan["seconds"], "step"> {
  const { thoughts, answers } = shape;
  const base = treeSeconds({ thoughts, answers: 1 });
  const answer = (treeSeconds(shape) - base) / (thoughts * (answers - 1));
  const thought = Math.max(0, (treeSeconds({ thoughts: 2 * thoughts, answers: 1 }) - base) / thoughts - answer);
  return { prompt: Math.max(0, base - thoughts * (thought + answer)), thought, answer };
}

function costSettings({ passes, promptTokens, responseTokens, responses }: Rates): Plan["costs"] {
  const inTokens = (seconds: number): number => Number((seconds / responseTokens).toPrecision(2));
  return {
    autoPassCost: inTokens(passes),
    autoPromptCost: inTokens(promptTokens),
    autoRewardCost: inTokens(responses),
  };
}

async function pilotPlan<Row>(options: PlanOptions<Row>, hooks: WatchedHooks): Promise<Plan> {
  const notify = hooks.onProgress;
  const spec = await resolve("plan", { ...options, algorithm: "grpo-ma" } as PlanOptions<Row>, notify);
  const { trees, covarianceTrees, stepSeconds, ...settings } = spec.settings;
  if (spec.tasks.named?.task.sections?.length === 0 && !settings.think) {
    throw new UserError("plan chooses K and M for trees of two levels, and this task has no tags.", {
      code: "BAD_TASK",
    });
  }
  if (!settings.think || settings.breaks) {
    refuseIfAny([
      phrase`plan chooses K and M for trees of two levels, so it takes neither ${option("think", false)} nor ${option("breaks")}.`,
    ]);
  }
  const own = {
    thoughts: settings.thoughts === "auto" ? 4 : Math.max(2, settings.thoughts),
    answers: settings.answers === "auto" ? 4 : settings.answers,
  };
  const shape = { ...own, answers: Math.max(2, own.answers) };
  using rows = await openRows(spec, notify);
  const training = await prepareTraining<"train">(spec, rows, notify);
  const timed = [{ thoughts: 2, answers: 1 }, shape, { thoughts: 3 * shape.thoughts, answers: 1 }];
  // Memory is planned for the pilot's largest tree. Those for the covariance are sampled a thought at a time.
  const repeatedThought = covarianceTrees > 0 ? [{ thoughts: 1, answers: REPEATS * shape.answers }] : [];
  const workload = [...timed, ...repeatedThought]
    .map((one) => grpoWorkload({ ...settings, ...one }, training.prompts))
    .reduce((most, one) => (one.treeTokens > most.treeTokens ? one : most));
  using model = await openTrainableModel(training, workload, hooks);
  const pilot = new Pilot(training, model);
  const sampled = await pilot.sample("pilot", trees, shape);
  const repeated = await pilot.sample(
    "covariance",
    covarianceTrees,
    { ...shape, answers: REPEATS * shape.answers },
    { isInParts: true },
  );
  const covariance = covarianceDiagnostics(repeated.map(({ tree }) => repeatsOf(rewardGroup(tree), shape.answers)));
  const rates = fitRates(await pilot.time(timed));

  const forecast = new Forecast(sampled, settings.promptsPerStep, settings.siblingSampling);
  const variance = varianceOf(forecast);
  if (!variance)
    throw new UserError(
      "On nearly every answer of the pilot the rewards abstained or were beyond ±1e100, so there is nothing to estimate.",
    );
  const differs = variance.between + variance.within > 0;
  const best = differs ? advise(forecast, rates, { ...settings, budget: stepSeconds }) : undefined;
  const priced = candidateOf.bind(undefined, forecast, rates);
  const listed = new Map([own, ...USUAL_SHAPES, best ?? own].map((one) => [`${one.thoughts} ${one.answers}`, one]));
  const shapes = Array.from(listed.values(), ({ thoughts, answers }) => {
    const candidate = priced({ thoughts, answers });
    const efficiency = noiseTimesCost(variance, priced(own)) / noiseTimesCost(variance, candidate);
    return { thoughts, answers, seconds: candidate.cost, ...(differs && { efficiency }) };
  });
  const seconds = {
    ...marginalSeconds((one) => priced(one).cost / settings.promptsPerStep, shape),
    step: stepSeconds ?? (best ?? priced(own)).cost,
  };
  const result = { trees, variance, seconds, shapes, costs: costSettings(rates), covariance };
  if (!best) return result;
  const { thoughts, answers, noiseRatio, intervals } = best;
  return { advice: { thoughts, answers, noiseRatio, intervals }, ...result };
}

/** Samples a few trees and times a few steps, and recommends K and M. It writes nothing. */
export function plan<Row = AnyRow>(options: PlanOptions<Row>, hooks: Hooks = {}): Promise<Plan> {
  return withHooks(hooks, (watched) => pilotPlan(options, watched));
}
