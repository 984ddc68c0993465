/** A pilot on the user's model and task, and the K and M that follow from it. */
import { randomUUID } from "node:crypto";
import { warnOfIgnored } from "../config/ignored.js";
import { given, resolveSettings } from "../config/resolve.js";
import type { Settings, SettingsInput } from "../config/schema.js";
import {
  branchingInterval,
  type Costs,
  chooseBranching,
  gradientNoise,
  treeCost,
} from "../objective/variance/branching.js";
import { type RewardGroup, rewardGroup, varianceComponents } from "../objective/variance/components.js";
import { covarianceDiagnostics } from "../objective/variance/covariance.js";
import { withTaskName } from "../prompts/workspace.js";
import { present } from "../tasks/reward-values.js";
import type { AnyRow, Task } from "../tasks/task.js";
import { Grpo, grpoWorkload } from "../train/grpo/grpo.js";
import { PromptQueue } from "../train/grpo/prompt-queue.js";
import { treeScorer } from "../train/grpo/tree-scorer.js";
import { type Inputs, readInputs } from "../train/inputs/read-inputs.js";
import { takeStep } from "../train/loop.js";
import { Session } from "../train/session.js";
import { must, UserError } from "../util/errors.js";
import { type Hooks, silent, withHooks } from "../util/events.js";
import { mean, range, sum } from "../util/numbers.js";

export type PlanOptions<Row = AnyRow> = Omit<SettingsInput<"plan">, "task"> & { task?: string | Task<Row> };

type Interval = [low: number, high: number];

export interface Plan {
  /** Absent if every reward of the pilot was the same, which says nothing about K and M. */
  advice?: {
    thoughts: number;
    answers: number;
    /** Its thought gradient's noise over that of the best tree with one answer a thought. */
    noiseRatio: number;
    /** 95%, from resampling the pilot's trees. */
    intervals: Record<"thoughts" | "answers" | "between" | "within", Interval>;
  };
  trees: number;
  /** Of the reward: between the true values of a prompt's thoughts, and among one thought's answers. */
  variance: { between: number; within: number };
  /** What one more of each adds to a tree, and the budget of a whole step. */
  seconds: { prompt: number; thought: number; answer: number; step: number };
  /** Absent if fewer than two thoughts of any prompt had answers that differ. */
  covariance?: { rowDominance: number; diagonalEnergy: number; prompts: number };
}

/** The paper repeats each estimate of a thought's value ten times. */
const REPEATS = 10;
/** Steps timed for each shape of tree. */
const TIMED_STEPS = 3;

type Pilot = Inputs<"train">;
type Shape = { thoughts: number; answers: number };

const changed = (inputs: Pilot, changes: Partial<Settings<"train">>): Pilot => ({
  ...inputs,
  settings: { ...inputs.settings, ...changes, maxSteps: 1 },
});

async function sampleGroups(
  inputs: Pilot,
  session: Session,
  label: string,
  count: number,
  { thoughts, answers }: Shape,
): Promise<RewardGroup[]> {
  const groups: RewardGroup[] = [];
  const together = Math.max(inputs.settings.promptsPerStep, Math.ceil(64 / (thoughts * answers)));
  const queue = new PromptQueue(inputs.prompts, inputs.settings.seed);
  const [sampler, scorer] = [session.sampler(inputs.settings), treeScorer(changed(inputs, {}), 1, session.signal)];
  while (groups.length < count) {
    inputs.notify({ type: "progress", label, done: groups.length, total: count });
    const prompts = queue.take(1, Math.min(together, count - groups.length));
    const scored = await scorer.score(await sampler.sample(prompts, [thoughts, answers]));
    session.policy.images.clear();
    groups.push(...scored.map(({ tree }) => rewardGroup(tree)));
  }
  inputs.notify({ type: "progress", label, done: count, total: count });
  return groups;
}

/** Times whole steps, less the optimizer's part, on three shapes. Draws are keyed, so the shapes share their samples. */
async function measureCosts(inputs: Pilot, session: Session, { thoughts, answers }: Shape): Promise<Costs> {
  const shapes = [
    { thoughts, answers: 1 },
    { thoughts, answers },
    { thoughts: 2 * thoughts, answers: 1 },
  ];
  const { ranks, signal, policy } = session;
  const frozen = {
    ranks,
    signal,
    policy,
    sampler: session.sampler.bind(session),
    optimizer: { step: async () => ({}) },
  };
  const methodFor = (shape: Shape): Grpo => new Grpo({ ...changed(inputs, shape), notify: silent }, frozen);
  const arms = shapes.map((shape) => ({ method: methodFor(shape), seconds: [] as number[] }));
  // A process's first step is slow. Charged to the first shape, that would make thoughts and answers look free.
  await takeStep(1, session, methodFor({ thoughts, answers }));
  for (const step of range(TIMED_STEPS, 1)) {
    inputs.notify({ type: "progress", label: "timing", done: step - 1, total: TIMED_STEPS });
    for (const { method, seconds } of arms) {
      const start = performance.now();
      await takeStep(step, session, method);
      seconds.push((performance.now() - start) / 1000 / inputs.settings.promptsPerStep);
    }
  }
  inputs.notify({ type: "progress", label: "timing", done: TIMED_STEPS, total: TIMED_STEPS });
  const [base, moreAnswers, moreThoughts] = arms.map(({ seconds }) => mean(seconds)) as [number, number, number];
  // Noise in the timings must not make anything free.
  const atLeast = (cost: number): number => Math.max(cost, (0.01 * base) / thoughts);
  const answer = atLeast((moreAnswers - base) / (thoughts * (answers - 1)));
  const thought = atLeast((moreThoughts - base) / thoughts - answer);
  return { prompt: Math.max(0, base - thoughts * (thought + answer)), thought, answer };
}

/** Cuts each thought's answers into repeats, and gives the thoughts' values in each. */
function repeatsOf(group: RewardGroup, answers: number): (number | null)[][] {
  return range(REPEATS).map((repeat) =>
    group.map((rewards) => {
      const scored = present(rewards.slice(repeat * answers, (repeat + 1) * answers));
      return scored.length > 0 ? sum(scored) / scored.length : null;
    }),
  );
}

async function pilotPlan<Row>(options: PlanOptions<Row>, hooks: Hooks): Promise<Plan> {
  const { trees, covarianceTrees, stepSeconds, ...asked } = resolveSettings("plan", withTaskName(options));
  if (!asked.think || asked.breaks)
    throw new UserError("plan chooses K and M for trees of two levels, so it takes neither --no-think nor --breaks.", {
      code: "BAD_OPTION",
    });
  const shape = {
    thoughts: Math.max(2, asked.thoughts),
    answers: Math.max(2, asked.answers === "auto" ? 4 : asked.answers),
  };
  const pilot = {
    ...shape,
    algorithm: "grpo-ma",
    numIterations: 1,
    resampleRounds: 0,
    out: randomUUID(),
    resume: false,
  };
  using inputs = await readInputs("train", { ...given(options, "train"), ...pilot }, hooks);
  if (!inputs.settings.think)
    throw new UserError("plan chooses K and M for trees of two levels, and this task has no tags.", {
      code: "BAD_TASK",
    });
  warnOfIgnored(options, inputs.settings, hooks.onProgress);
  using session = await Session.open(inputs, grpoWorkload(changed(inputs, { thoughts: 2 * shape.thoughts })));
  const groups = await sampleGroups(inputs, session, "pilot", trees, shape);
  const repeated = await sampleGroups(inputs, session, "covariance", covarianceTrees, {
    ...shape,
    answers: REPEATS * shape.answers,
  });
  const covariance = covarianceDiagnostics(repeated.map((group) => repeatsOf(group, shape.answers)));
  const costs = await measureCosts(inputs, session, shape);

  const { promptsPerStep, seed } = inputs.settings;
  const step = stepSeconds ?? promptsPerStep * treeCost(costs, shape);
  const variance = varianceComponents(groups);
  if (!variance)
    throw new UserError("The rewards abstained on nearly every answer of the pilot, so there is nothing to estimate.");
  const result: Plan = { trees, variance, seconds: { ...costs, step }, covariance };
  if (variance.between + variance.within === 0) return result;
  const budget = step / promptsPerStep;
  const best = chooseBranching(variance, costs, budget);
  const unbranched = chooseBranching({ between: 1, within: 0 }, costs, budget);
  const noiseRatio = gradientNoise(variance, best) / gradientNoise(variance, unbranched);
  return {
    advice: { ...best, noiseRatio, intervals: must(branchingInterval(groups, costs, budget, { seed })) },
    ...result,
  };
}

/** Samples a few trees and times a few steps, and recommends K and M for a step's budget. It writes nothing. */
export function plan<Row = AnyRow>(options: PlanOptions<Row>, hooks: Hooks = {}): Promise<Plan> {
  return withHooks(hooks, (watched) => pilotPlan(options, watched));
}
