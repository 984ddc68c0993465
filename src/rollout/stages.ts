/** A response as a list of stages, which is all that the sampler knows of thoughts, answers and tags. */
import { must } from "../base/errors.js";
import { sum } from "../base/numbers.js";
import type { ResponseSettings } from "../config/schema.js";
import { closing, opening } from "../tasks/format.js";

export interface Stage {
  /** How many nodes start here under each node above; absent if the stage goes on in the same node. */
  branches?: number;
  /** Written for the model as the stage starts. */
  opening?: string;
  /** The stage ends after the token that completes this text. */
  end?: string;
  /** Whether `end` is written for a model that reaches the limit without it. */
  closes?: boolean;
  /** Most sampled tokens. */
  limit: number;
}

/** Of the answer's tokens, those kept back for the last section when guided sections come before it. */
const LAST_SECTION_TOKENS = 32;

export function stagesFor(
  sections: readonly string[],
  settings: Pick<ResponseSettings, "algorithm" | "tags" | "maxThoughtTokens" | "maxAnswerTokens">,
  thoughts: number,
  answers: number,
): Stage[] {
  const { maxThoughtTokens, maxAnswerTokens } = settings;
  if (sections.length === 1) {
    const tag = settings.tags === "guided" ? opening(must(sections[0])) : undefined;
    return [{ branches: thoughts, opening: tag, limit: maxAnswerTokens }];
  }
  const split = settings.algorithm === "grpo-ma";
  if (settings.tags === "free") {
    if (!split) return [{ branches: thoughts, limit: maxThoughtTokens + maxAnswerTokens }];
    return [
      { branches: thoughts, end: closing(must(sections[0])), limit: maxThoughtTokens },
      { branches: answers, limit: maxAnswerTokens },
    ];
  }
  const between = sections.length - 2;
  const last = between === 0 ? maxAnswerTokens : Math.min(LAST_SECTION_TOKENS, Math.ceil(maxAnswerTokens / 2));
  return sections.map((section, i) => {
    const branches = i === 0 ? thoughts : i === 1 && split ? answers : undefined;
    if (i === sections.length - 1) return { branches, opening: opening(section), limit: last };
    const limit = i === 0 ? maxThoughtTokens : Math.max(1, Math.floor((maxAnswerTokens - last) / between));
    return { branches, opening: opening(section), end: closing(section), closes: true, limit };
  });
}

/** The most sampled tokens of a node at each level. With no thought there is nothing to split. */
export function levelLimits(
  settings: Pick<ResponseSettings, "algorithm" | "think" | "maxThoughtTokens" | "maxAnswerTokens">,
): number[] {
  const limits = settings.think ? [settings.maxThoughtTokens, settings.maxAnswerTokens] : [settings.maxAnswerTokens];
  return settings.algorithm === "grpo-ma" ? limits : [sum(limits)];
}

/** Upper bounds for one tree, without its prompt. A written tag is counted at a token for each character. */
export function treeSize(stages: readonly Stage[]): { leaves: number; tokens: number; pathTokens: number } {
  const length = (stage: Stage): number =>
    stage.limit + (stage.opening?.length ?? 0) + (stage.closes ? must(stage.end).length : 0);
  let [leaves, tokens] = [1, 0];
  for (const stage of stages) {
    leaves *= stage.branches ?? 1;
    tokens += leaves * length(stage);
  }
  return { leaves, tokens, pathTokens: sum(stages.map(length)) };
}
