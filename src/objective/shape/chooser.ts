/**
 * Chooses K and M for each rollout: those of the settings, or with `auto` the best for the recent trees. Cost is counted
 * and never timed, so a resumed run makes the same choices.
 */
import { z } from "zod";
import type { ObjectiveSettings, ResponseSettings } from "../../config/schema.js";
import type { PromptTree } from "../../rollout/responses.js";
import type { TreeShape } from "../../rollout/sampler.js";
import type { SiblingSampling } from "../../rollout/siblings.js";
import { largestShape, levelLimits } from "../../rollout/stages.js";
import { must } from "../../util/errors.js";
import type { Metrics } from "../../util/numbers.js";
import { addSums, componentsOf, NO_SUMS, varianceSums } from "../variance/components.js";
import { autoShapes, type Candidate, choose, noiseTimesCost, type ShapeChoices } from "./best-shape.js";
import { Forecast } from "./forecast.js";
import { type Branching, costOf, type RateSettings, ratesOf } from "./work.js";

/** The estimates rest mostly on this many recent trees. */
const MEMORY = 32;
/** One answer shows no variance within a thought, so after this many such rollouts one has two. */
const PROBE_AFTER = 7;
const FIRST_SHAPE: Branching = { thoughts: 8, answers: 2 };

export type AutoSettings = ShapeChoices & RateSettings & Pick<ObjectiveSettings, "autoBudget">;

export const autoState = z.object({
  /** The K and M of the next rollout. */
  shape: z.object({ thoughts: z.int().min(1), answers: z.int().min(1) }),
  /** How many rollouts in a row have had one answer a thought. */
  singles: z.int(),
  sums: varianceSums,
  /** The number of trees so far, in which older ones count for less. */
  trees: z.number(),
  /** For each of `autoShapes`, the means over those trees of its cost and of its variance shares. */
  outlook: z.array(z.object({ cost: z.number(), thoughts: z.number(), answers: z.number() })),
});
export type AutoState = z.output<typeof autoState>;

export function autoStart({ thoughts, answers, autoMaxThoughts }: ShapeChoices): AutoState {
  const shape = {
    thoughts: thoughts === "auto" ? Math.min(autoMaxThoughts, FIRST_SHAPE.thoughts) : thoughts,
    answers: answers === "auto" ? FIRST_SHAPE.answers : answers,
  };
  return { shape, singles: 0, sums: NO_SUMS, trees: 0, outlook: [] };
}

/** Keeps the shapes that cost at most `autoBudget` times what their K would cost with one answer. */
function affordable(candidates: readonly Candidate[], { autoBudget }: AutoSettings): Candidate[] {
  return candidates.filter(({ thoughts, cost }) => {
    const single = candidates.find((other) => other.thoughts === thoughts && other.answers === 1);
    return !single || cost <= autoBudget * single.cost;
  });
}

/** Gives the state after a rollout. `forecast` is made from that rollout's trees. */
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

type ChooserSettings = ObjectiveSettings & ResponseSettings & { siblingSampling: SiblingSampling };

export interface ShapeChooser {
  /** Gives the shape of the next rollout. */
  shape(): TreeShape;
  /** Takes a rollout's scored trees, and returns what to log of their shape, which may have been chosen some steps ago. */
  learn(trees: readonly PromptTree[], shape: TreeShape): Metrics;
}

/** The part of a checkpoint's state that the chooser keeps up to date. */
interface ChooserState {
  autoShape?: AutoState;
}

function automatic(settings: ChooserSettings, state: ChooserState): ShapeChooser {
  const choices = levelLimits(settings).length > 1 ? settings : { ...settings, answers: 1 };
  const now = (): AutoState => state.autoShape ?? autoStart(choices);
  return {
    shape: () => [now().shape.thoughts, now().shape.answers],
    learn(trees, [thoughts, answers]) {
      const shape = { thoughts: must(thoughts), answers: must(answers) };
      const forecast = new Forecast(trees, trees.length, settings.siblingSampling);
      state.autoShape = nextAuto({ ...now(), shape }, forecast, choices);
      return shape;
    },
  };
}

export function shapeChooser(settings: ChooserSettings, state: ChooserState = {}): ShapeChooser {
  const { thoughts, answers } = settings;
  if (thoughts !== "auto" && answers !== "auto") return { shape: () => largestShape(settings), learn: () => ({}) };
  return automatic(settings, state);
}
