/** A response as a list of stages, which is all that the sampler knows of thoughts, answers and tags. */

import type { ObjectiveSettings, ResponseSettings } from "../config/schema.js";
import { closing, opening, PROSE } from "../tasks/sections.js";
import { must, UserError } from "../util/errors.js";
import { range, sum } from "../util/numbers.js";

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

type ShapeSettings = Pick<ResponseSettings, "algorithm" | "breaks" | "maxThoughtTokens" | "maxAnswerTokens">;

/** Of the answer's tokens, those kept back for the last section when guided sections come before it. */
const LAST_SECTION_TOKENS = 32;

const guidedOpening = (section: string): string | undefined => (section === PROSE ? undefined : opening(section));

/** Each is written as TEXT=N. */
function breaksOf({ breaks }: Pick<ShapeSettings, "breaks">): { text: string; branches: number }[] {
  return [breaks ?? []].flat().map((written) => {
    const at = written.lastIndexOf("=");
    return { text: written.slice(0, at), branches: Number(written.slice(at + 1)) };
  });
}

/** The nodes under each node of the level above, from the root down. With `auto`, the most that there can be. */
export function largestShape(settings: ObjectiveSettings & ShapeSettings): number[] {
  const { thoughts, answers, autoMaxAnswers, breaks } = settings;
  if (breaks) return [thoughts, ...breaksOf(settings).map(({ branches }) => branches)];
  return [thoughts, answers === "auto" ? autoMaxAnswers : answers];
}

/** A stage for each section. The sections of a level share its limit. */
function guidedStages(sections: readonly string[], ends: readonly string[], settings: ShapeSettings): Stage[][] {
  const cuts = ends.map((end) => sections.slice(0, -1).map(closing).indexOf(end) + 1);
  if (cuts.some((cut, i) => cut <= (cuts[i - 1] ?? 0))) {
    const allowed = sections.slice(0, -1).map(closing).join(", ");
    throw new UserError(`With --tags guided, --breaks must be among these, in order: ${allowed}.`);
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

/** A level that `shape` leaves out has one node. */
export function stagesFor(
  sections: readonly string[],
  settings: ShapeSettings & Pick<ResponseSettings, "tags">,
  ...shape: number[]
): Stage[] {
  const { maxThoughtTokens, maxAnswerTokens } = settings;
  const [isGuided, splits] = [settings.tags === "guided", settings.algorithm === "grpo-ma"];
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

/** The most sampled tokens of a node at each level. With no thought there is nothing to split. */
export function levelLimits(settings: ShapeSettings & Pick<ResponseSettings, "think">): number[] {
  const inner = settings.think ? Math.max(1, breaksOf(settings).length) : 0;
  const limits = [...range(inner).map(() => settings.maxThoughtTokens), settings.maxAnswerTokens];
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
