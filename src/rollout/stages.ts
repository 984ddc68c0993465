/** A response as a list of stages, which is all that the sampler knows of thoughts, answers and tags. */

import type { ObjectiveSettings, ResponseSettings } from "../config/schema.js";
import { closing, hasTags, opening } from "../scoring/sections.js";
import { must, UserError } from "../util/errors.js";
import { range, sum } from "../util/numbers.js";
import { option, phrase } from "../util/phrase.js";

export interface Stage {
  /** How many nodes start here under each node above; absent if the stage goes on in the same node. */
  branches?: number;
  /** Text that the sampler writes for the model as the stage starts. */
  opening?: string;
  /** The stage ends after the token that completes this text. */
  end?: string;
  /** Whether `end` is written for a model that reaches the limit without it. */
  closes?: boolean;
  /** The most tokens that may be sampled in the stage. */
  limit: number;
  /** Set where a later turn of an episode starts: the most tokens that tools or the user add before it. */
  reply?: number;
}

type ShapeSettings = Pick<
  ResponseSettings,
  "algorithm" | "breaks" | "maxThoughtTokens" | "maxAnswerTokens" | "branchAfter"
>;

/** How many of the answer's tokens are kept back for the last section when guided sections come before it. */
const LAST_SECTION_TOKENS = 32;

const guidedOpening = (section: string): string | undefined => (hasTags(section) ? opening(section) : undefined);

/** Parses the breaks, each of which is written as TEXT=N. */
function breaksOf({ breaks }: Pick<ShapeSettings, "breaks">): { text: string; branches: number }[] {
  return [breaks ?? []].flat().map((written) => {
    const at = written.lastIndexOf("=");
    return { text: written.slice(0, at), branches: Number(written.slice(at + 1)) };
  });
}

/** The tree splits after each of an episode's first so many results. */
export const resultSplits = ({ branchAfter = [] }: Pick<ShapeSettings, "branchAfter">): number =>
  branchAfter.filter((place) => place === "result").length;

const splitsThought = ({ algorithm, breaks, branchAfter }: ShapeSettings): boolean =>
  algorithm === "grpo-ma" && (breaks !== undefined || (branchAfter?.includes("thought") ?? true));

/** Where `auto` chooses both K and M, their product stays within this, which bounds a tree's memory. */
export function mostAutoResponses(limits: Pick<ObjectiveSettings, "autoMaxThoughts" | "autoMaxAnswers">): number {
  return Math.max(2 * limits.autoMaxThoughts, 2 * limits.autoMaxAnswers);
}

/** The nodes under each node of the level above, from the root down. With `auto`, the most that there can be. */
export function largestShape(settings: ObjectiveSettings & ShapeSettings & Pick<ResponseSettings, "think">): number[] {
  const { answers, autoMaxThoughts, autoMaxAnswers, breaks } = settings;
  const [thoughts, mostOfAuto] =
    settings.thoughts === "auto"
      ? [autoMaxThoughts, Math.ceil(mostAutoResponses(settings) / autoMaxThoughts)]
      : [settings.thoughts, autoMaxAnswers];
  const most = answers === "auto" ? mostOfAuto : answers;
  const afterResults = range(resultSplits(settings)).map(() => most);
  if (breaks) return [thoughts, ...breaksOf(settings).map(({ branches }) => branches), ...afterResults];
  const hasThoughtLevel = afterResults.length === 0 || (settings.think && splitsThought(settings));
  return [thoughts, ...(hasThoughtLevel ? [most] : []), ...afterResults];
}

/** Gives each level a stage for each of its sections, which share the level's token limit. */
function guidedStages(sections: readonly string[], ends: readonly string[], settings: ShapeSettings): Stage[][] {
  const cuts = ends.map((end) => sections.slice(0, -1).map(closing).indexOf(end) + 1);
  if (cuts.some((cut, i) => cut <= (cuts[i - 1] ?? 0))) {
    const allowed = sections.slice(0, -1).map(closing).join(", ");
    throw new UserError(
      phrase`With ${option("tags", "guided")}, ${option("breaks")} must be among these, in order: ${allowed}.`,
    );
  }
  const closed = (names: readonly string[], tokens: number): Stage[] =>
    names.map((name) => ({
      opening: opening(name),
      end: closing(name),
      closes: true,
      limit: Math.max(1, Math.floor(tokens / names.length)),
    }));
  const { maxThoughtTokens, maxAnswerTokens } = settings;
  const between = sections.slice(cuts.at(-1), -1);
  const last = between.length === 0 ? maxAnswerTokens : Math.min(LAST_SECTION_TOKENS, Math.ceil(maxAnswerTokens / 2));
  return [
    ...cuts.map((cut, i) => closed(sections.slice(cuts[i - 1], cut), maxThoughtTokens)),
    [...closed(between, maxAnswerTokens - last), { opening: guidedOpening(must(sections.at(-1))), limit: last }],
  ];
}

/** The stages of one turn. A level that `shape` leaves out has one node. */
export function stagesFor(
  sections: readonly string[],
  settings: ShapeSettings & Pick<ResponseSettings, "tags">,
  ...shape: number[]
): Stage[] {
  const { maxThoughtTokens, maxAnswerTokens } = settings;
  const [isGuided, splits] = [settings.tags === "guided", splitsThought(settings)];
  const [first = 1] = shape;
  if (sections.length === 1) {
    return [
      { branches: first, opening: isGuided ? guidedOpening(must(sections[0])) : undefined, limit: maxAnswerTokens },
    ];
  }
  const ends = settings.breaks ? breaksOf(settings).map(({ text }) => text) : [closing(must(sections[0]))];
  if (!isGuided && !splits) return [{ branches: first, limit: ends.length * maxThoughtTokens + maxAnswerTokens }];
  const levels = isGuided
    ? guidedStages(sections, ends, settings)
    : [...ends.map((end) => [{ end, limit: maxThoughtTokens }]), [{ limit: maxAnswerTokens }]];
  return levels.flatMap((stages, level) =>
    stages.map((stage, i) => (i === 0 && (splits || level === 0) ? { branches: shape[level] ?? 1, ...stage } : stage)),
  );
}

/** The stages of a whole response. An episode's later turns are like its first, but split only after a result. */
export function stagesOf(
  { sections, agent }: { sections: readonly string[]; agent?: unknown },
  settings: ShapeSettings & Pick<ResponseSettings, "tags" | "maxTurns" | "maxResultTokens">,
  shape: readonly number[] = [],
): Stage[] {
  const first = stagesFor(sections, settings, ...shape);
  if (!agent) return first;
  const depth = first.filter((stage) => stage.branches).length;
  const splits = settings.algorithm === "grpo-ma" ? resultSplits(settings) : 0;
  const later = range(settings.maxTurns - 1).flatMap((result) =>
    first.map(({ branches: _, ...stage }, i) => ({
      ...stage,
      ...(i === 0 && { reply: settings.maxResultTokens }),
      ...(i === 0 && result < splits && { branches: shape[depth + result] ?? 1 }),
    })),
  );
  return [...first, ...later];
}

/** The most sampled tokens of a node at each level, over so many turns. With no thought there is nothing to split. */
export function levelLimits(settings: ShapeSettings & Pick<ResponseSettings, "think">, turns = 1): number[] {
  const inner = settings.think ? Math.max(1, breaksOf(settings).length) : 0;
  const parts = [...range(inner).map(() => settings.maxThoughtTokens), settings.maxAnswerTokens];
  const splits = settings.algorithm === "grpo-ma" ? resultSplits(settings) : 0;
  const limits = [...(splitsThought(settings) ? parts : [sum(parts)]), ...range(splits).map(() => sum(parts))];
  // The leaves hold all the turns that are left.
  return limits.with(-1, must(limits.at(-1)) + Math.max(0, turns - 1 - splits) * sum(parts));
}

/** The `levelLimits` of one task's trees. In a mix, a task without tags or without an agent has fewer levels than others. */
export function limitsOf(
  { sections, agent }: { sections: readonly string[]; agent?: unknown },
  settings: ResponseSettings,
): number[] {
  const think = settings.think && sections.length > 1;
  const branchAfter = settings.branchAfter?.filter((place) => agent || place !== "result");
  return levelLimits({ ...settings, think, branchAfter }, agent ? settings.maxTurns : 1);
}

/** Upper bounds for one tree, without its prompt. A written tag is counted at a token for each character. */
export function treeSize(stages: readonly Stage[]): { leaves: number; tokens: number; pathTokens: number } {
  const length = (stage: Stage): number =>
    (stage.reply ?? 0) + stage.limit + (stage.opening?.length ?? 0) + (stage.closes ? must(stage.end).length : 0);
  let [leaves, tokens] = [1, 0];
  for (const stage of stages) {
    // A reply stands once, before the split that follows it.
    tokens += leaves * (stage.reply ?? 0);
    leaves *= stage.branches ?? 1;
    tokens += leaves * (length(stage) - (stage.reply ?? 0));
  }
  return { leaves, tokens, pathTokens: sum(stages.map(length)) };
}
