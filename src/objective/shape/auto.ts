/** `--thoughts auto` and `--answers auto`. Cost is counted, not timed, so a resumed run makes the same choices. */
import { z } from "zod";
import type { ObjectiveSettings } from "../../config/schema.js";
import { mostAutoResponses } from "../../rollout/stages.js";
import { must } from "../../util/errors.js";
import { addSums, componentsOf, NO_SUMS, varianceSums } from "../variance/components.js";
import type { Forecast } from "./forecast.js";
import { type Candidate, choose, ladder, noiseTimesCost } from "./rule.js";
import type { Branching } from "./work.js";
import { costOf, type RateSettings, ratesOf } from "./work.js";

/** The estimates rest mostly on the last so many trees. */
export const MEMORY = 32;
/** One answer shows no variance within a thought, so after this many such rollouts one has two. */
export const PROBE_AFTER = 7;
const FIRST_SHAPE: Branching = { thoughts: 8, answers: 2 };

export type ShapeLimits = Pick<ObjectiveSettings, "autoMaxThoughts" | "autoMaxAnswers">;
type Choices = ShapeLimits & Pick<ObjectiveSettings, "thoughts" | "answers">;
export type AutoSettings = Choices & RateSettings & Pick<ObjectiveSettings, "autoBudget">;

export const autoState = z.object({
  /** Of the next rollout. */
  shape: z.object({ thoughts: z.int().min(1), answers: z.int().min(1) }),
  /** Rollouts in a row that had one answer. */
  singles: z.int(),
  sums: varianceSums,
  /** A decayed count of trees, and over them a mean for each of `autoShapes`. */
  trees: z.number(),
  outlook: z.array(z.object({ cost: z.number(), thoughts: z.number(), answers: z.number() })),
});
export type AutoState = z.output<typeof autoState>;

/** The shapes that the settings leave open. */
export function autoShapes(settings: Choices): Branching[] {
  const { thoughts, answers, autoMaxThoughts, autoMaxAnswers } = settings;
  const shapes = (answers === "auto" ? ladder(1, autoMaxAnswers) : [answers]).flatMap((M) =>
    (thoughts === "auto" ? ladder(2, autoMaxThoughts) : [thoughts]).map((K) => ({ thoughts: K, answers: M })),
  );
  const most = thoughts === "auto" && answers === "auto" ? mostAutoResponses(settings) : Infinity;
  return shapes.filter((shape) => shape.thoughts * shape.answers <= most);
}

export function autoStart({ thoughts, answers, autoMaxThoughts }: Choices): AutoState {
  const shape = {
    thoughts: thoughts === "auto" ? Math.min(autoMaxThoughts, FIRST_SHAPE.thoughts) : thoughts,
    answers: answers === "auto" ? FIRST_SHAPE.answers : answers,
  };
  return { shape, singles: 0, sums: NO_SUMS, trees: 0, outlook: [] };
}

/** With one answer, or with more that cost at most `autoBudget` times as much. */
function affordable(candidates: readonly Candidate[], { autoBudget }: AutoSettings): Candidate[] {
  return candidates.filter(({ thoughts, cost }) => {
    const single = candidates.find((other) => other.thoughts === thoughts && other.answers === 1);
    return !single || cost <= autoBudget * single.cost;
  });
}

/** The state after a rollout, of whose trees `forecast` is. */
export function nextAuto(state: AutoState, forecast: Forecast, settings: AutoSettings): AutoState {
  const added = forecast.sums();
  const decay = (1 - 1 / MEMORY) ** added.length;
  const trees = decay * state.trees + added.length;
  const sums = added.reduce((total, own) => addSums(total, own), addSums(state.sums, NO_SUMS, decay));
  const blend = (older: number | undefined, newer: number): number =>
    (older ?? newer) + ((newer - (older ?? newer)) * added.length) / trees;
  const shapes = autoShapes(settings);
  const outlook = shapes.map((shape, i) => {
    const [older, shares] = [state.outlook[i], forecast.shares(shape)];
    return {
      cost: blend(older?.cost, costOf(forecast.work(shape), ratesOf(settings))),
      thoughts: blend(older?.thoughts, shares.thoughts),
      answers: blend(older?.answers, shares.answers),
    };
  });
  const singles = state.shape.answers === 1 ? state.singles + 1 : 0;
  const candidates = affordable(
    outlook.map(({ cost, ...shares }, i) => ({ ...must(shapes[i]), cost, shares })),
    settings,
  );
  const measured = componentsOf(sums);
  // Rewards that never differ say nothing about M, which then stays. K follows from the costs alone.
  const knows = measured && measured.between + measured.within > 0;
  const wanted = knows ? (singles >= PROBE_AFTER ? 2 : undefined) : state.shape.answers;
  const open = candidates.filter(({ answers }) => answers === wanted);
  const components = knows ? measured : { between: 1, within: 0 };
  const { thoughts, answers } = choose(components, open.length > 0 ? open : candidates, noiseTimesCost);
  return { shape: { thoughts, answers }, singles, sums, trees, outlook };
}
