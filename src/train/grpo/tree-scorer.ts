import type { ObjectiveSettings, ResponseSettings } from "../../config/schema.js";
import { penaliseLength } from "../../objective/length-penalty.js";
import type { Vocabulary } from "../../rollout/branches.js";
import { type PromptTree, responsesOf, scoreTrees } from "../../rollout/responses.js";
import type { Sampler } from "../../rollout/sampler.js";
import { limitsOf } from "../../rollout/stages.js";
import type { Scorer } from "../../scoring/rewards/scorer.js";
import { sum } from "../../util/numbers.js";
import { unlessAborted } from "../../util/turns.js";

export interface TreeScorer {
  /** The trees, with a reward in each leaf. */
  score<T extends PromptTree>(trees: readonly T[]): Promise<T[]>;
}

export interface ScoringInputs {
  settings: ObjectiveSettings & ResponseSettings & { maxSteps: number };
  scorer: Pick<Scorer, "score"> & Partial<Pick<Scorer, "begin">>;
  chat: Vocabulary;
}

/** A sampler that sends each tree to its rewards as soon as it is whole, while the others still decode. */
export function scoringEarly(sampler: Sampler, { scorer, chat }: ScoringInputs): Sampler {
  return {
    sample: (prompts, shape, onTree) =>
      sampler.sample(prompts, shape, (tree) => {
        scorer.begin?.(responsesOf(tree, chat));
        onTree?.(tree);
      }),
  };
}

/** Scores with the task's rewards, and with the length penalty if there is one. */
export function treeScorer({ settings, scorer, chat }: ScoringInputs, step: number, signal?: AbortSignal): TreeScorer {
  const progress = { global_step: step - 1, max_steps: settings.maxSteps };
  return {
    async score(trees) {
      await unlessAborted(
        scoreTrees(trees, chat, (responses) => scorer.score(responses, progress)),
        signal,
      );
      if (settings.softPunishCache > 0) {
        for (const { prompt, tree } of trees) {
          penaliseLength(tree, sum(limitsOf(prompt.task, settings)), settings.softPunishCache);
        }
      }
      return [...trees];
    },
  };
}
