/** The shape that a pilot's trees speak for, as `plan` and a run's report give it. */
import { must, UserError } from "../../util/errors.js";
import { addSums, type Components, componentsOf, NO_SUMS } from "../variance/components.js";
import { autoShapes, type ShapeLimits } from "./auto.js";
import type { Forecast } from "./forecast.js";
import {
  type BranchingInterval,
  branchingInterval,
  type Candidate,
  choose,
  ladder,
  noiseTimesCost,
  treeNoise,
} from "./rule.js";
import type { Branching } from "./work.js";
import { costOf, type Rates } from "./work.js";

const MOST_IN_A_BUDGET: Branching = { thoughts: 1024, answers: 64 };

export interface Advice extends Candidate {
  /** Its noise over that of the best tree with one answer a thought, at the same cost. */
  noiseRatio: number;
  intervals: BranchingInterval;
}

export function candidateOf(forecast: Forecast, rates: Rates, shape: Branching): Candidate {
  return { ...shape, cost: costOf(forecast.work(shape), rates), shares: forecast.shares(shape) };
}

export function varianceOf(forecast: Forecast): Components | undefined {
  return componentsOf(forecast.sums().reduce((total, sums) => addSums(total, sums), NO_SUMS));
}

/** For each M that fits, the most thoughts that fit with it. */
function within(budget: number, priced: (shape: Branching) => Candidate): Candidate[] {
  const found = ladder(1, MOST_IN_A_BUDGET.answers).flatMap((answers) => {
    let [fits, over] = [1, MOST_IN_A_BUDGET.thoughts + 1];
    while (over - fits > 1) {
      const thoughts = Math.floor((fits + over) / 2);
      [fits, over] = priced({ thoughts, answers }).cost <= budget ? [thoughts, over] : [fits, thoughts];
    }
    return fits > 1 ? [priced({ thoughts: fits, answers })] : [];
  });
  if (found.length > 0) return found;
  const [has, needs] = [budget, priced({ thoughts: 2, answers: 1 }).cost].map((cost) => +cost.toPrecision(4));
  throw new UserError(`A budget of ${has} is too small: 2 thoughts with one answer each cost ${needs}.`);
}

/** With a `budget` for a step, the least noisy shape that fits it. Without, the one that `auto` would choose. */
export function advise(
  forecast: Forecast,
  rates: Rates,
  { budget, seed, ...limits }: ShapeLimits & { budget?: number; seed?: number },
): Advice {
  const priced = (shape: Branching): Candidate => candidateOf(forecast, rates, shape);
  const [candidates, criterion] = budget
    ? [within(budget, priced), treeNoise]
    : [autoShapes({ ...limits, thoughts: "auto", answers: "auto" }).map(priced), noiseTimesCost];
  const variance = must(varianceOf(forecast));
  const singles = candidates.filter(({ answers }) => answers === 1);
  const [best, single] = [choose(variance, candidates, criterion), choose(variance, singles, criterion)];
  return {
    ...best,
    noiseRatio: best === single ? 1 : criterion(variance, best) / criterion(variance, single),
    intervals: must(branchingInterval(forecast.sums(), (drawn) => choose(drawn, candidates, criterion), seed)),
  };
}
