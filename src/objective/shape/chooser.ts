import type { ObjectiveSettings, ResponseSettings } from "../../config/schema.js";
import type { PromptTree } from "../../rollout/responses.js";
import type { TreeShape } from "../../rollout/sampler.js";
import type { SiblingSampling } from "../../rollout/siblings.js";
import { largestShape, levelLimits } from "../../rollout/stages.js";
import type { Metrics } from "../../util/numbers.js";
import { type AutoState, autoStart, nextAuto } from "./auto.js";
import { Forecast } from "./forecast.js";

type ChooserSettings = ObjectiveSettings & ResponseSettings & { siblingSampling: SiblingSampling };

export interface ShapeChooser {
  /** Of the next rollout. */
  shape(): TreeShape;
  /** Takes that rollout's scored trees, and returns what to log of its shape. */
  learn(trees: readonly PromptTree[]): Metrics;
}

/** The chooser keeps this up to date. */
interface ChooserState {
  autoShape?: AutoState;
}

function automatic(settings: ChooserSettings, state: ChooserState): ShapeChooser {
  const choices = levelLimits(settings).length > 1 ? settings : { ...settings, answers: 1 };
  const now = (): AutoState => state.autoShape ?? autoStart(choices);
  return {
    shape: () => [now().shape.thoughts, now().shape.answers],
    learn(trees) {
      const { shape } = now();
      state.autoShape = nextAuto(now(), new Forecast(trees, trees.length, settings.siblingSampling), choices);
      return { ...shape };
    },
  };
}

export function shapeChooser(settings: ChooserSettings, state: ChooserState = {}): ShapeChooser {
  const { thoughts, answers } = settings;
  if (thoughts !== "auto" && answers !== "auto") return { shape: () => largestShape(settings), learn: () => ({}) };
  return automatic(settings, state);
}
